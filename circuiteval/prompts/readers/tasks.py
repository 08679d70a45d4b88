"""Read and check a YAML file of templates and word lists."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from circuiteval.core import DATA, YAML_FAULTS, InputError, Schema, located, unknown, validated_yaml
from circuiteval.files.reading import read_yaml
from circuiteval.prompts import END, LengthOptions
from circuiteval.prompts.templates.task import Counterfactual, Task
from circuiteval.prompts.templates.template import WORD, Answers, Each, Form, Marker, Slot, Template, Text, Vocabulary

BUILT_IN = DATA / "tasks"
MAX_RANGE = 10_000
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
BRACES = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")
SLOT = re.compile(rf"\{{({NAME})(?:\.({NAME}))?(?: as ({NAME}))?\}}")
MARKER = re.compile(rf"\{{@({NAME})\}}")

Name = Annotated[str, Field(pattern=f"^{NAME}$")]  # can stand between braces


class Defaults(Schema):
    """What the top of the file may give for all its templates. Each is checked where it is used."""

    answer: Any = None
    wrong: Any = None
    counterfactual: Any = None
    variants: Any = None
    difficulty: Any = None


class CounterfactualFields(Schema):
    description: str
    counterfactual: Any = None  # without one, each template keeps its own


class TaskFields(Defaults):
    description: str = ""
    version: str = ""
    lists: dict[Name, Any] = Field(default={})
    slots: dict[Name, str] = Field(default={})
    distinct: str = ""
    multi_token: bool = Field(default=True, strict=False)  # YAML's scalars are all text here
    align: bool = Field(default=True, strict=False)
    counterfactuals: dict[Name, Any] = Field(default={})
    templates: list[Any] = Field(min_length=1)


class TemplateFields(Defaults):
    name: str
    prompt: str
    answer: Any
    wrong: Any
    variants: dict[str, dict[Name, str]] = Field(default={})
    difficulty: Literal["easy", "medium", "hard"] | None = None


class EachFields(Schema):
    each: str
    after: str | None = None


def read_task(path: Path, encoding: str | None = None) -> Task:
    content = read_yaml(path, encoding)
    with located(path):
        top = validated_yaml(TaskFields, content)
        vocabulary = _vocabulary(top)
        templates = _templates(top, vocabulary)
        offered = tuple(_counterfactual(name, top, vocabulary, templates) for name in top.counterfactuals)
    built_in = path.resolve().parent == BUILT_IN
    options = LengthOptions(top.multi_token, top.align)
    task = Task(path.stem, top.description, top.version, vocabulary, templates, built_in, offered, options)
    return task.with_counterfactual(next(iter(top.counterfactuals), None))


def _counterfactual(name: str, top: TaskFields, vocabulary: Vocabulary, own: tuple[Template, ...]) -> Counterfactual:
    with located(f"counterfactual {name!r}"):
        fields = validated_yaml(CounterfactualFields, top.counterfactuals[name])
        if fields.counterfactual is None:
            if own[0].forms[0].counterfactual is None:
                raise InputError("Give it a `counterfactual`, as the templates have none of their own.")
            return Counterfactual(name, fields.description, own)
        others = _templates(top, vocabulary, counterfactual=fields.counterfactual)
    templates = []
    for template, other in zip(own, others, strict=True):
        forms = (replace(new, unused=old.counterfactual) for old, new in zip(template.forms, other.forms, strict=True))
        templates.append(replace(other, forms=tuple(forms)))
    return Counterfactual(name, fields.description, tuple(templates))


def _repeated(values: Iterable[Any]) -> list[Any]:
    return [value for value, count in Counter(values).items() if count > 1]


def _vocabulary(top: TaskFields) -> Vocabulary:
    lists = {}
    for name, value in top.lists.items():
        with located(f"list {name!r}"):
            lists[name] = _entries(value)
    for slot, name in top.slots.items():
        if slot in lists and name != slot:
            raise InputError(f"The slot {slot!r} has the name of another list than its own. Rename it.")
        if name not in lists:
            raise unknown("list", name, lists)
    if top.distinct and not any(top.distinct in entries[0] for entries in lists.values()):
        raise InputError(f"distinct names the field {top.distinct!r}, which no list has. Name one that does.")
    return Vocabulary(lists, {name: name for name in lists} | top.slots, top.distinct or None)


def _entries(value: object) -> tuple[dict[str, str], ...]:
    if isinstance(value, str) and (ends := re.fullmatch(r"([0-9]{1,18})\.\.([0-9]{1,18})", value)):
        numbers = range(int(ends[1]), int(ends[2]) + 1)
        if not 0 < len(numbers) <= MAX_RANGE:
            raise InputError(f"A range runs upwards, over {MAX_RANGE:,} numbers at most. Correct {value}.")
        return tuple({WORD: str(number).zfill(len(ends[1]))} for number in numbers)
    if not isinstance(value, list) or not value:
        raise InputError("Give words such as [cat, dog], records with fields, or a range such as 00..99.")
    entries = tuple(v if isinstance(v, dict) else {WORD: v} for v in value)
    if isinstance(value[0], dict) and not all(re.fullmatch(NAME, field) for field in value[0]):
        raise InputError("A field's name takes letters, digits and _, a letter first. Rename it.")
    for number, entry in enumerate(entries, 1):
        if not entry or entry.keys() != entries[0].keys():
            raise InputError(f"Entry {number} has no fields, or others than the first. Give all the same.")
        if not all(isinstance(word, str) and word and word == word.strip() for word in entry.values()):
            raise InputError(f"Entry {number} must be a word with no space around it. Spaces go in templates.")
    if twice := _repeated(tuple(sorted(entry.items())) for entry in entries):
        raise InputError(f"{'/'.join(word for _, word in twice[0])!r} is listed twice. Remove one.")
    return entries


def _templates(top: TaskFields, vocabulary: Vocabulary, **instead: Any) -> tuple[Template, ...]:
    defaults = top.model_dump(include=set(Defaults.model_fields), exclude_unset=True)
    families = []
    for number, value in enumerate(top.templates, 1):
        own = {"prompt": value} if isinstance(value, str) else value
        with located(f"template {number}"):
            fields = {"name": f"t{number}", **defaults, **own, **instead} if isinstance(own, dict) else own
            families.append(_family(validated_yaml(TemplateFields, fields), vocabulary))
    templates = tuple(template for family in families for template in family)
    if twice := _repeated(f[0].family for f in families) + _repeated(t.name for t in templates):
        raise InputError(f"Two templates are named {twice[0]!r}. Rename one.")
    if len({template.difficulty is None for template in templates}) > 1:
        raise InputError("Only some templates have a difficulty. Give one to all, or to none.")
    if len({template.forms[0].counterfactual is None for template in templates}) > 1:
        raise InputError("Only some templates have a counterfactual. Give one to all, or to none.")
    return templates


def _family(fields: TemplateFields, vocabulary: Vocabulary) -> list[Template]:
    """Expand one written template into a template for each order in which its positions come."""
    name = fields.name
    level = fields.difficulty
    by_order: dict[tuple[str, ...], dict[str, Form]] = {}
    for variant, shorthands in (fields.variants or {"": {}}).items():
        form = _form(fields, shorthands, vocabulary)
        by_order.setdefault(tuple(form.prompt.positions), {})[variant] = form
    return [
        Template(f"{name}/{'+'.join(forms)}" if len(by_order) > 1 else name, name, level, (*forms.values(),))
        for forms in by_order.values()
    ]


def _form(fields: TemplateFields, shorthands: Mapping[str, str], vocabulary: Vocabulary) -> Form:
    def parse(value: object, what: str) -> Text:
        if not isinstance(value, str):
            raise InputError(f"The {what} {YAML_FAULTS['string_type']}")
        text = _parse_text(BRACES.sub(lambda found: shorthands.get(found[0][1:-1], found[0]), value))
        if all(isinstance(part, Marker) for part in text.parts):
            raise InputError(f"The {what} is empty. Give it some text.")
        for slot in text.slots:
            _check_slot(slot, vocabulary)
        return text

    def answers(value: object, what: str) -> Answers:
        if isinstance(value, dict) and not (len(value) == 1 and not any(value.values())):
            rule = validated_yaml(EachFields, value)
            return _each(parse(rule.each, f"{what}'s `each`"), rule.after, prompt, vocabulary)
        return tuple(parse(one, what) for one in (value if isinstance(value, list) and value else [value]))

    prompt = _with_positions(parse(fields.prompt, "prompt"))
    other = fields.counterfactual
    counterfactual = None
    if isinstance(other, dict):
        counterfactual = _replaced(prompt, {at: parse(v, "counterfactual") for at, v in other.items()})
    elif other is not None:
        counterfactual = parse(other, "counterfactual")
    return Form(prompt, counterfactual, answers(fields.answer, "answer"), answers(fields.wrong, "wrong"))


def _parse_text(written: str) -> Text:
    pieces = BRACES.split(written)  # plain text and braces, by turns
    return Text(tuple(_parse_braces(piece) if i % 2 else piece for i, piece in enumerate(pieces) if piece))


def _parse_braces(braces: str) -> str | Slot | Marker:
    if braces in ("{{", "}}"):
        return braces[0]
    if slot := SLOT.fullmatch(braces):
        return Slot(slot[1], slot[2] or WORD, slot[3] or "")
    if marker := MARKER.fullmatch(braces):
        return Marker(marker[1])
    raise InputError(
        f"Can't read {braces[:40]!r}. Write {{slot}}, {{slot.field}}, {{slot as POSITION}} or "
        "{@POSITION}, and double a brace that is text."
    )


def _check_slot(slot: Slot, vocabulary: Vocabulary) -> None:
    if slot.name not in vocabulary.list_of:
        if not vocabulary.lists:
            raise InputError(f"The slot {slot.name!r} has no words. Add them under `lists`.")
        raise InputError(
            f"The slot {slot.name!r} has no words. Give it one of the lists "
            f"({', '.join(vocabulary.lists)}) under `slots`, or correct its name."
        )
    fields = vocabulary.lists[vocabulary.list_of[slot.name]][0]
    if slot.field not in fields:
        ways = " or ".join(f"{{{slot.name}{'.' if field else ''}{field}}}" for field in fields)
        raise InputError(f"The slot {slot.name!r} doesn't match the fields of its list. Write {ways}.")


def _with_positions(prompt: Text) -> Text:
    """Name the position of each slot that has no `as` after the slot, numbered from 1 if it repeats."""
    if isinstance(last := prompt.parts[-1], Marker):
        raise InputError(f"Nothing follows {{@{last.position}}}. Put it before the text that it names.")
    total = Counter(slot.name for slot in prompt.slots if not slot.position)
    so_far: Counter[str] = Counter()
    parts = []
    for part in prompt.parts:
        if isinstance(part, Slot) and not part.position:
            so_far[part.name] += 1
            number = so_far[part.name] if total[part.name] > 1 else ""
            part = replace(part, position=f"{part.name}{number}")
        parts.append(part)
    named = Text(tuple(parts))
    if twice := _repeated([*named.positions, END]):
        raise InputError(f"The position name {twice[0]!r} is taken. Give another with {{slot as NAME}}.")
    return named


def _replaced(prompt: Text, replacements: Mapping[str, Text]) -> Text:
    positions = [slot.position for slot in prompt.slots]
    for position in replacements:
        if position not in positions:
            raise InputError(
                f"The counterfactual replaces {position!r}, but the prompt's slots stand at: "
                f"{', '.join(positions)}. Name one of those."
            )
    parts: list[str | Slot | Marker] = []
    for part in prompt.parts:
        replacement = replacements.get(part.position) if isinstance(part, Slot) else None
        parts += replacement.parts if replacement else [part]
    return Text(tuple(parts))


def _each(text: Text, slot: str | None, prompt: Text, vocabulary: Vocabulary) -> Each:
    if len(text.slots) != 1 or text.slots[0].name not in vocabulary.lists:
        raise InputError('`each` needs exactly one list between braces, as in each: " {animal}".')
    if slot is None:
        return Each(text)
    list_name = text.slots[0].name
    if slot not in {used.name for used in prompt.slots}:
        raise InputError(f"`after` names {slot!r}, which isn't a slot of the prompt. Name one that is.")
    listed = {frozenset(entry.items()) for entry in vocabulary.lists[list_name]}
    if any(frozenset(entry.items()) not in listed for entry in vocabulary.lists[vocabulary.list_of[slot]]):
        raise InputError(f"`after` needs every word of slot {slot!r} to be in list {list_name!r}. Add the rest.")
    return Each(text, slot)
