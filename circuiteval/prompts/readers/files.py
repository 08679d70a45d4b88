"""Prompts from JSON Lines, JSON and CSV, in our own columns and in those of EAP-IG and auto-circuit."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from circuiteval.core import InputError, located, row_list, shown
from circuiteval.files.columns import Row, column_name, is_absent, look_alike_notes, named_fields
from circuiteval.files.csv_text import parse_csv
from circuiteval.files.json_text import parse_json_lines
from circuiteval.files.limits import MAX_ROWS
from circuiteval.files.reading import NO_ALIASES, checked_rows, holds_json, json_rows, read_text
from circuiteval.prompts import Prompt
from circuiteval.prompts.readers import cells
from circuiteval.prompts.readers.tasks import read_task
from circuiteval.prompts.templates.task import Task

COLUMNS = {
    "prompt": ("clean", "clean_prompt", "prompts"),
    "answer": ("answers", "correct", "correct_answer"),
    "wrong": ("wrong_answer", "wrong_answers", "incorrect", "incorrect_answer"),
    "answer_id": ("answer_ids", "correct_idx"),
    "wrong_id": ("wrong_ids", "incorrect_idx"),
    "counterfactual": ("counterfactuals", "corrupt", "corrupted", "corrupt_prompt", "corrupted_prompt"),
    "template": (),
    "difficulty": (),
    "positions": (),
}
ALIASES = {alias: column for column, aliases in COLUMNS.items() for alias in (column, *aliases)}
OPTIONAL = ("counterfactual", "template", "difficulty", "positions")
ROW_LABELS = {"id", "index", "row"}
ANSWER_COLUMNS = {"answer", "wrong", "answer_id", "wrong_id"}
# A start year, and the same century left open at the end.
YEAR_SPAN = re.compile(r"(?<!\d)(\d\d)(\d\d)\D+\1 *$")
YEAR_NOTE = "`label` was read as EAP-IG's two-digit start year: later years are right, and the rest wrong."


def read_prompt_source(path: Path) -> Task | list[Prompt]:
    """A file of either kind: rows, or templates to draw from."""
    return read_task(path) if path.suffix.lower() in (".yaml", ".yml") else read_prompts(path)


def read_prompts(path: Path) -> list[Prompt]:
    text = read_text(path)
    with located(path):
        if not holds_json(path, text):
            return _prompts(parse_csv(text, ["prompt"], ALIASES))
        values = parse_json_lines(text)
        if len(values) == 1 and _lists_prompts(values[0][1]):
            return _listed_prompts(named_fields(values[0][1], NO_ALIASES))
        return _prompts(json_rows(values, ALIASES))


def prompts_from_rows(rows: Iterable[Mapping[str, Any]]) -> list[Prompt]:
    """Prompts from dicts with the fields of a file's rows. None and NaN mean that a field is absent."""
    return _prompts(json_rows([(1, list(islice(rows, MAX_ROWS + 1)))], ALIASES))


def _lists_prompts(data: object) -> bool:
    return isinstance(data, dict) and any(
        column_name(key, NO_ALIASES) == "prompts" and isinstance(value, list) for key, value in data.items()
    )


def _listed_prompts(data: dict[str, Any]) -> list[Prompt]:
    """auto-circuit's layout: `prompts`, with `word_idxs` beside it. Its numbers are token ids."""
    records = data["prompts"]
    rows = json_rows([(1, records)], ALIASES)
    unread = data.keys() - {"prompts", "word_idxs", "seq_labels"}
    notes: tuple[str, ...] = (_unread_note(unread),) if unread else ()
    indices = cells.position_field("word_idxs", data.get("word_idxs"))
    indices = {"END" if name.lower() == "end" else name: at for name, at in indices.items()}
    if indices and "END" not in indices:
        notes += ("`word_idxs` wasn't read: without `end`, nothing tells whether it counts BOS. Add `end`.",)
        indices = {}
    numbers_are_ids = all("clean" in record and "answers" in record for record in records)
    return [replace(prompt, token_positions=indices) for prompt in _prompts(rows, notes, numbers_are_ids)]


def _prompts(rows: list[Row], notes: tuple[str, ...] = (), numbers_are_ids: bool = False) -> list[Prompt]:
    rows = [(row, fields) for row, fields in rows if not all(map(is_absent, fields.values()))]
    checked_rows(rows, ["prompt"])
    columns = {column for _, fields in rows for column in fields}
    by_year = "label" in columns and not columns & ANSWER_COLUMNS
    unread = columns - set(COLUMNS) - ROW_LABELS - ({"label"} if by_year else set())
    _check_spelling(rows, unread)
    notes += (YEAR_NOTE,) if by_year else ()
    notes += (_unread_note(unread),) if unread else ()
    templates = (fields.get("template") for _, fields in rows)
    notes += look_alike_notes("templates", (name.strip() for name in templates if isinstance(name, str)))
    prompts = []
    for row, fields in rows:
        with located(f"Row {row}"):
            prompts.append(_prompt(row, fields, by_year, numbers_are_ids, notes))
    _check_levels(prompts)
    return prompts


def _prompt(
    row: int, fields: Mapping[str, Any], by_year: bool, numbers_are_ids: bool, notes: tuple[str, ...]
) -> Prompt:
    text = cells.text_field("prompt", fields["prompt"])
    if by_year:
        answer, wrong = _years(text, fields.get("label"))
    else:
        answer, wrong = (_answers(fields, name, numbers_are_ids) for name in ("answer", "wrong"))
    counterfactual = fields.get("counterfactual")
    return Prompt(
        text,
        answer,
        wrong,
        counterfactual=None if is_absent(counterfactual) else cells.text_field("counterfactual", counterfactual),
        template=cells.label_field("template", fields.get("template")),
        difficulty=cells.difficulty_field(fields.get("difficulty")),
        positions=cells.position_field("positions", fields.get("positions")),
        row=row,
        notes=notes,
    )


def _answers(fields: Mapping[str, Any], name: str, numbers_are_ids: bool) -> tuple[str | int, ...]:
    text, ids = fields.get(name), fields.get(f"{name}_id")
    if not is_absent(text):  # text means the same under every tokenizer, so it wins
        return cells.answer_field(name, text, numbers_are_ids)
    if not is_absent(ids):
        return cells.id_field(f"{name}_id", ids)
    raise InputError(f"The field {name!r} is missing or empty. Every row needs prompt, answer and wrong.")


def _years(text: str, label: object) -> tuple[tuple[str | int, ...], tuple[str | int, ...]]:
    span = YEAR_SPAN.search(text)
    if not span or cells.whole_number("`label`", label) != int(span[2]):
        raise InputError(
            f"`label` is read only as the start year of a prompt like '… 1745 to the year 17', and "
            f"{shown(label)} isn't that. Give the columns answer and wrong."
        )
    if span[2] == "99":
        raise InputError("No year of the century is later than 99. Remove the row.")
    years = tuple(f"{year:02d}" for year in range(100))
    return years[int(span[2]) + 1 :], years[: int(span[2]) + 1]


def _check_spelling(rows: list[Row], unread: set[str]) -> None:
    """A misspelt optional column would change the result without a sign."""
    spellings = [alias for alias, column in ALIASES.items() if column in (*OPTIONAL, "answer", "wrong")]
    for name in sorted(unread):
        for near in difflib.get_close_matches(name, spellings, n=1, cutoff=0.85):
            column = ALIASES[near]
            if any(name in fields and not fields.keys() & {column, f"{column}_id"} for _, fields in rows):
                raise InputError(f"Unknown field {shown(name)}. Did you mean {column!r}? Rename or remove it.")


def _check_levels(prompts: Sequence[Prompt]) -> None:
    without = [prompt.row for prompt in prompts if prompt.difficulty is None]
    if 0 < len(without) < len(prompts):
        raise InputError(f"There is no difficulty in {row_list(without)}. Give one in every row, or in none.")


def _unread_note(names: Iterable[str]) -> str:
    return f"These fields of the prompts weren't read: {', '.join(map(shown, sorted(names)[:8]))}."
