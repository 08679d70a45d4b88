"""Read and check a YAML file of templates and word lists."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from circuiteval.core.errors import InputError, unknown
from circuiteval.core.messages import located
from circuiteval.core.paths import DATA
from circuiteval.files.reading import read_yaml
from circuiteval.prompts.prompt import LEVELS
from circuiteval.prompts.prompt_set import END
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.templates.template import (
    NAME,
    WORD,
    Answers,
    Each,
    Entry,
    Form,
    Marker,
    Slot,
    Template,
    Text,
    Vocabulary,
    expand,
    name_positions,
    parse_text,
)

BUILT_IN = DATA / "tasks"
MAX_RANGE = 10_000
SHARED_KEYS = ("answer", "wrong", "counterfactual", "variants", "difficulty")  # defaults, at the top
TEMPLATE_KEYS = ("name", "prompt", *SHARED_KEYS)
TASK_KEYS = ("description", "version", "lists", "slots", "distinct", "templates", *SHARED_KEYS)


def read_task(path: Path) -> Task:
    content = read_yaml(path)
    with located(path):
        top = _mapping(content, "The file", TASK_KEYS)
        vocabulary = _vocabulary(top)
        return Task(
            name=path.stem,
            description=_text(top.get("description", ""), "description"),
            version=_text(top.get("version", ""), "version"),
            vocabulary=vocabulary,
            templates=_templates(top, vocabulary),
            quiet=path.resolve().parent == BUILT_IN,
        )


def _mapping(value: object, what: str, keys: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a mapping" + (f" with keys from: {', '.join(keys)}." if keys else "."))
    for key in value:
        if keys and key not in keys:
            raise unknown("key", str(key), keys)
    return value


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be text. Put it in quotes if it begins with a brace.")
    return value


def _named(value: object, what: str) -> dict[str, Any]:
    """A mapping whose keys can stand between braces."""
    mapping = _mapping(value, what)
    for key in mapping:
        if not re.fullmatch(NAME, str(key)):
            raise InputError(f"{key!r} can't be a name in {what}. Use letters, digits and _, a letter first.")
    return mapping


def _repeated(values: Iterable[Any]) -> list[Any]:
    return [value for value, count in Counter(values).items() if count > 1]


def _vocabulary(top: Mapping[str, Any]) -> Vocabulary:
    lists = {}
    for name, value in _named(top.get("lists", {}), "lists").items():
        with located(f"list {name!r}"):
            lists[name] = _entries(value)
    slots = _named(top.get("slots", {}), "slots")
    for slot, name in slots.items():
        if slot in lists and name != slot:
            raise InputError(f"The slot {slot!r} has the name of another list than its own. Rename it.")
        if _text(name, f"The list of slot {slot!r}") not in lists:
            raise unknown("list", name, lists)
    distinct = _text(top.get("distinct", ""), "distinct")
    if distinct and not any(distinct in entries[0] for entries in lists.values()):
        raise InputError(f"distinct names the field {distinct!r}, which no list has. Name one that does.")
    return Vocabulary(lists, {name: name for name in lists} | slots, distinct or None)


def _entries(value: object) -> tuple[Entry, ...]:
    if isinstance(value, str) and (ends := re.fullmatch(r"([0-9]{1,18})\.\.([0-9]{1,18})", value)):
        numbers = range(int(ends[1]), int(ends[2]) + 1)
        if not 0 < len(numbers) <= MAX_RANGE:
            raise InputError(f"A range runs upwards, over {MAX_RANGE:,} numbers at most. Correct {value}.")
        return tuple({WORD: str(number).zfill(len(ends[1]))} for number in numbers)
    if not isinstance(value, list) or not value:
        raise InputError("Give words such as [cat, dog], records with fields, or a range such as 00..99.")
    entries = tuple(_named(v, "a record") if isinstance(v, dict) else {WORD: v} for v in value)
    for number, entry in enumerate(entries, 1):
        if not entry or entry.keys() != entries[0].keys():
            raise InputError(f"Entry {number} has no fields, or others than the first. Give all the same.")
        if not all(isinstance(word, str) and word and word == word.strip() for word in entry.values()):
            raise InputError(f"Entry {number} must be a word with no space around it. Spaces go in templates.")
    if twice := _repeated(tuple(sorted(entry.items())) for entry in entries):
        raise InputError(f"{'/'.join(word for _, word in twice[0])!r} is listed twice. Remove one.")
    return entries


def _templates(top: Mapping[str, Any], vocabulary: Vocabulary) -> tuple[Template, ...]:
    written = top.get("templates")
    if not isinstance(written, list) or not written:
        raise InputError("The file needs `templates`: a list in which each has a prompt.")
    defaults = {key: top[key] for key in SHARED_KEYS if key in top}
    families = []
    for number, value in enumerate(written, 1):
        with located(f"template {number}"):
            own = {"prompt": value} if isinstance(value, str) else _mapping(value, "It", TEMPLATE_KEYS)
            families.append(_family({"name": f"t{number}", **defaults, **own}, vocabulary))
    templates = tuple(template for family in families for template in family)
    if twice := _repeated(f[0].family for f in families) + _repeated(t.name for t in templates):
        raise InputError(f"Two templates are named {twice[0]!r}. Rename one.")
    for key, given in {
        "difficulty": {template.difficulty is not None for template in templates},
        "counterfactual": {template.forms[0].counterfactual is not None for template in templates},
    }.items():
        if len(given) > 1:
            raise InputError(f"Only some templates have a {key}. Give one to all, or to none.")
    return templates


def _family(fields: Mapping[str, Any], vocabulary: Vocabulary) -> list[Template]:
    """What one written template stands for: a template for each order in which its positions come."""
    for key in ("prompt", "answer", "wrong"):
        if key not in fields:
            raise InputError(f"It has no `{key}`. Add one.")
    name = _text(fields["name"], "name")
    level = fields.get("difficulty")
    if level is not None and _text(level, "difficulty") not in LEVELS:
        raise unknown("difficulty", level, LEVELS)
    by_order: dict[tuple[str, ...], dict[str, Form]] = {}
    for variant, value in (_mapping(fields.get("variants", {}), "variants") or {"": {}}).items():
        shorthands = {key: _text(v, key) for key, v in _named(value, f"variant {variant!r}").items()}
        form = _form(fields, shorthands, vocabulary)
        by_order.setdefault(tuple(form.prompt.positions), {})[variant] = form
    return [
        Template(f"{name}/{'+'.join(forms)}" if len(by_order) > 1 else name, name, level, (*forms.values(),))
        for forms in by_order.values()
    ]


def _form(fields: Mapping[str, Any], shorthands: Mapping[str, str], vocabulary: Vocabulary) -> Form:
    def parse(value: object, what: str) -> Text:
        text = parse_text(expand(_text(value, what), shorthands))
        if all(isinstance(part, Marker) for part in text.parts):
            raise InputError(f"The {what} is empty. Give it some text.")
        for slot in text.slots:
            _check_slot(slot, vocabulary)
        return text

    def answers(what: str) -> Answers:
        value = fields[what]
        if isinstance(value, dict) and not (len(value) == 1 and not any(value.values())):
            rule = _mapping(value, what, ("each", "after"))
            return _each(parse(rule.get("each", ""), f"{what}'s `each`"), rule.get("after"), prompt, vocabulary)
        return tuple(parse(one, what) for one in (value if isinstance(value, list) and value else [value]))

    prompt = name_positions(parse(fields["prompt"], "prompt"))
    _check_prompt(prompt)
    other, counterfactual = fields.get("counterfactual"), None
    if isinstance(other, dict):
        counterfactual = _replaced(prompt, {at: parse(v, "counterfactual") for at, v in other.items()})
    elif other is not None:
        counterfactual = parse(other, "counterfactual")
    return Form(prompt, counterfactual, answers("answer"), answers("wrong"))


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


def _check_prompt(prompt: Text) -> None:
    last = prompt.parts[-1]
    if isinstance(last, Marker):
        raise InputError(f"Nothing follows {{@{last.position}}}. Put it before the text that it names.")
    if twice := _repeated([*prompt.positions, END]):
        raise InputError(f"The position name {twice[0]!r} is taken. Give another with {{slot as NAME}}.")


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


def _each(text: Text, after: object, prompt: Text, vocabulary: Vocabulary) -> Each:
    if len(text.slots) != 1 or text.slots[0].name not in vocabulary.lists:
        raise InputError('`each` needs exactly one list between braces, as in each: " {animal}".')
    if after is None:
        return Each(text)
    slot, source = _text(after, "after"), text.slots[0].name
    if slot not in {used.name for used in prompt.slots}:
        raise InputError(f"`after` names {slot!r}, which isn't a slot of the prompt. Name one that is.")
    listed = {frozenset(entry.items()) for entry in vocabulary.lists[source]}
    if any(frozenset(entry.items()) not in listed for entry in vocabulary.lists[vocabulary.list_of[slot]]):
        raise InputError(f"`after` needs every word of slot {slot!r} to be in list {source!r}. Add the rest.")
    return Each(text, slot)
