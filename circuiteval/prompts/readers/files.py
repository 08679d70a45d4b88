"""Prompts from a table's rows, in our own columns or in another tool's."""

import difflib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, located, note_method, row_list, shown, unknown
from circuiteval.files.columns import is_absent, look_alike_notes, plain_name
from circuiteval.files.layouts import Layout, TableKind
from circuiteval.files.reading import suffix_of
from circuiteval.files.records import Records
from circuiteval.files.tables import AS_IT_IS, Table, TableSettings, file_of, own_columns, records_of, table_of
from circuiteval.prompts import Prompt
from circuiteval.prompts.readers import cells
from circuiteval.prompts.readers.layouts import ARITHMETIC, PROMPTS, YEAR_SPAN
from circuiteval.prompts.readers.tasks import read_task
from circuiteval.prompts.templates.task import Task

MISSPELT = ("answer", "wrong", "counterfactual", "template", "family", "difficulty", "positions")
YEAR_NOTE = "Of the years of a prompt's century, those after its start year are right, and the rest wrong."
AUTO_CIRCUIT_NOTE = "The prompts were read in the layout of auto-circuit, where a number is a token id."
NO_CHOICE = "prompts.counterfactual chooses among several counterfactuals, and these prompts offer no choice."
ONLY_NUMBERS = re.compile(r"[0-9\[\],. ]+")
OFFERED = "_counterfactual"  # ends the name of each of MIB's


def read_prompt_source(
    path: Path, settings: TableSettings = AS_IT_IS, counterfactual: str | None = None, preferred: str | None = None
) -> Task | list[Prompt]:
    """Read a file of templates to draw from if it is YAML, and otherwise a file of rows."""
    if suffix_of(path) in (".yaml", ".yml"):
        return read_task(path, settings.encoding)
    return read_prompts(path, settings, counterfactual, preferred)


def read_prompts(
    source: Any, settings: TableSettings = AS_IT_IS, counterfactual: str | None = None, preferred: str | None = None
) -> list[Prompt]:
    """Read prompts from a file, or from rows that are held in Python. None and NaN mean that a field is absent.

    `preferred` is the counterfactual to take if the user chose none, and the rows offer it.
    """
    records = records_of(source, PROMPTS, settings)
    own = own_columns(PROMPTS, settings)
    with located(file_of(source)):
        may_prefer = counterfactual is None and "counterfactual" not in own
        if may_prefer and preferred and plain_name(preferred).removesuffix(OFFERED) in _offered(records):
            counterfactual = preferred
        if counterfactual is not None:
            settings = _choosing(counterfactual, records, settings)
        # This comes before any mapping is suggested, since none would help.
        for name in () if "prompt" in own else ("prompt", *PROMPTS.columns["prompt"]):
            cells.check_is_text(name, [fields.get(name) for _, fields in records.rows])
        if records.listed_under == "prompts":
            return _auto_circuit(records, settings)
        table = table_of(records, _kind_for(settings), settings)
        return _prompts(table, numbers=str if table.layout and table.layout.name == ARITHMETIC else None)


def _kind_for(settings: TableSettings) -> TableKind:
    """Return the kind of table to read. MIB's layouts take the wrong answer from the chosen counterfactual."""
    chosen = str(own_columns(PROMPTS, settings).get("counterfactual")).partition(".")[0]
    if not plain_name(chosen).endswith(OFFERED):
        return PROMPTS

    def following(layout: Layout) -> Layout:
        root, _, rest = str(layout.columns.get("wrong")).partition(".")
        wrong = {"wrong": f"{chosen}.{rest}"} if root.endswith(OFFERED) else {}
        return replace(layout, columns={**layout.columns, **wrong})

    return replace(PROMPTS, layouts=[following(layout) for layout in PROMPTS.layouts])


def _offered(records: Records) -> set[str]:
    """Return the names of the counterfactuals that the rows offer, as MIB's do."""
    fields = {field.partition(".")[0] for _, fields in records.rows for field in fields}
    return {field.removesuffix(OFFERED) for field in fields if field.endswith(OFFERED)}


def _choosing(name: str, records: Records, settings: TableSettings) -> TableSettings:
    """Return the settings that read the counterfactual of this name."""
    if not (offered := _offered(records)):
        raise InputError(f"{NO_CHOICE} To read another field, set 'prompts.columns={{counterfactual:FIELD}}'.")
    if (name := plain_name(name).removesuffix(OFFERED)) not in offered:
        raise unknown("prompts.counterfactual", name, offered)
    if "counterfactual" in (columns := own_columns(PROMPTS, settings)):
        raise InputError("prompts.counterfactual and prompts.columns both name the counterfactual. Keep one.")
    return settings.model_copy(update={"columns": columns | {"counterfactual": f"{name}{OFFERED}.prompt"}})


def _auto_circuit(records: Records, settings: TableSettings) -> list[Prompt]:
    """Read auto-circuit's layout, which has `prompts` with `word_idxs` beside it."""
    table = table_of(records, PROMPTS, settings, also_read=("word_idxs", "seq_labels"))
    numbers = int if all("clean" in fields and "answers" in fields for _, fields in records.rows) else None
    notes: tuple[str, ...] = (AUTO_CIRCUIT_NOTE,) if numbers else ()
    indices = cells.position_field("word_idxs", records.beside.get("word_idxs"))
    indices = {"END" if name.lower() == "end" else name: at for name, at in indices.items()}
    if indices and "END" not in indices:
        notes += ("`word_idxs` wasn't read: without `end`, nothing tells whether it counts BOS. Add `end`.",)
        indices = {}
    return [replace(prompt, token_positions=indices) for prompt in _prompts(table, notes, numbers)]


def _prompts(table: Table, notes: tuple[str, ...] = (), numbers: cells.Numbers = None) -> list[Prompt]:
    _check_spelling(table)
    _check_mapped(table)
    by_year = "start_year" in table.mapped
    notes += (*table.notes, YEAR_NOTE) if by_year else table.notes
    templates = (fields.get("template") for _, fields in table.rows)
    notes += look_alike_notes("templates", (name.strip() for name in templates if isinstance(name, str)))
    prompts = []
    for (row, fields), given in zip(table.rows, table.given, strict=True):
        with located(f"Row {row}"):
            prompts.append(replace(_prompt(fields, by_year, numbers), row=row, notes=notes, given=given))
    without = [prompt.row for prompt in prompts if prompt.difficulty is None]
    if 0 < len(without) < len(prompts):
        raise InputError(f"There is no difficulty in {row_list(without)}. Give one in every row, or in none.")
    composed = [_composed(prompt) for prompt in prompts]
    if rows := [prompt.row for prompt, other in zip(prompts, composed, strict=True) if prompt != other]:
        note_method(f"Accents that were stored apart from their letters were joined to them (NFC): {row_list(rows)}.")
    return composed


def _prompt(fields: Mapping[str, Any], by_year: bool, numbers: cells.Numbers) -> Prompt:
    text = cells.prompt_field("prompt", fields["prompt"])
    if by_year:
        answer, wrong = _years(text, fields.get("start_year"))
    else:
        answer, wrong = (cells.answer_field(fields, name, numbers) for name in ("answer", "wrong"))
    counterfactual = fields.get("counterfactual")
    return Prompt(
        text,
        answer,
        wrong,
        counterfactual=None if is_absent(counterfactual) else cells.prompt_field("counterfactual", counterfactual),
        template=cells.label_field("template", fields.get("template")),
        difficulty=cells.difficulty_field(fields.get("difficulty")),
        positions=cells.position_field("positions", fields.get("positions")),
        family=cells.label_field("family", fields.get("family")) or None,
        fact=cells.label_field("fact", fields.get("fact")) or None,
    )


def _composed(prompt: Prompt) -> Prompt:
    """Join accents to their letters. macOS may store them apart, which gives other tokens for the same text."""
    nfc = partial(unicodedata.normalize, "NFC")
    # An offset moves up by the accents that were joined until there.
    positions = {
        name: at - len(before := prompt.text[: max(at + 1, 0)]) + len(nfc(before))
        for name, at in prompt.positions.items()
    }
    other = prompt.counterfactual and nfc(prompt.counterfactual)
    return replace(prompt.with_answers(nfc), text=nfc(prompt.text), counterfactual=other, positions=positions)


def _years(text: str, year: object) -> tuple[tuple[str | int, ...], tuple[str | int, ...]]:
    """Return the right and the wrong years for a greater-than prompt."""
    span = YEAR_SPAN.search(text)
    if not span or cells.whole_number("The start year", year) != int(span[2]):
        raise InputError(
            f"{shown(year)} isn't the start year of a prompt like '… 1745 to the year 17', which would be 45. "
            "Give the columns answer and wrong."
        )
    if span[2] == "99":
        raise InputError("No year of the century is later than 99. Remove the row.")
    years = tuple(f"{year:02d}" for year in range(100))
    return years[int(span[2]) + 1 :], years[: int(span[2]) + 1]


def _check_mapped(table: Table) -> None:
    """Refuse token ids and chat messages that were mapped to a column of text."""
    for column in ("prompt", "counterfactual"):
        cells.check_is_text(column, [fields.get(column) for _, fields in table.rows])
    for column in ("answer", "wrong"):
        for path in table.mapped.get(column, ()):
            values = (str(fields.get(column)) for _, fields in table.rows)
            if re.search(r"_(idxs?|ids?)$", path[-1]) and len(path) == 1 and all(map(ONLY_NUMBERS.fullmatch, values)):
                raise InputError(
                    f"{shown(path[0])} holds token ids, whose digits would be scored as text. "
                    f"In prompts.columns, write {column}_id for {column}."
                )


def _check_spelling(table: Table) -> None:
    """Refuse a field whose name is misspelt in some rows, which would change the result without a sign."""
    unmapped = set(MISSPELT) - PROMPTS.displaced_by(table.mapped)
    spellings = [alias for alias, column in PROMPTS.aliases.items() if column in unmapped]
    for name in sorted(table.unread):
        for near in difflib.get_close_matches(name, spellings, n=1, cutoff=0.85):
            column = PROMPTS.aliases[near]
            if any(name in fields and not fields.keys() & {column, f"{column}_id"} for _, fields in table.rows):
                raise InputError(f"Unknown field {shown(name)}. Did you mean {column!r}? Rename or remove it.")
