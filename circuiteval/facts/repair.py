"""Finding mistakes in a table of facts that only a whole column shows. Each one gives a caveat."""

import difflib
import re
from dataclasses import replace

from circuiteval.core import name_list, note, row_list, shown
from circuiteval.facts.layouts import PARAPHRASE
from circuiteval.files.columns import is_absent
from circuiteval.files.tables import Table

NO_TEXT = re.compile(r"[-+]?[0-9.,]+|true|false|\[\]|\{\}", re.IGNORECASE)


def repaired(table: Table) -> Table:
    _note_misspelt_paraphrase_columns(table)
    return _without_counts(_with_integer_answers(table))


def _note_misspelt_paraphrase_columns(table: Table) -> None:
    for name in table.unread:
        is_near = difflib.get_close_matches(name.partition("_")[0], ["paraphrase"], 1, cutoff=0.8)
        if is_near and not name.startswith("paraphrase"):
            note(f"The field {shown(name)} looks like a misspelling of 'paraphrase'. Correct it to have it read.")


def _with_integer_answers(table: Table) -> Table:
    """Read 1066.0 as 1066 if all whole numbers are written so, as pandas writes them in a column with gaps."""
    answers = {row: str(fields.get("answer")).strip() for row, fields in table.rows}
    floats = {row: text[:-2] for row, text in answers.items() if re.fullmatch(r"-?[0-9]+\.0", text)}
    if not (floats and table.is_text) or any(text.isdecimal() for text in answers.values()):
        return table
    row = min(floats)
    note(f"The answer {answers[row]} was read as {floats[row]}: {row_list([*floats])}. JSON would keep its .0.")
    rows = [(row, fields | {"answer": floats[row]} if row in floats else fields) for row, fields in table.rows]
    return replace(table, rows=rows)


def _without_counts(table: Table) -> Table:
    """Drop columns such as `paraphrase_count`, which are named like paraphrases but hold no sentences."""
    holds_text: dict[str, bool] = {}
    for _, fields in table.rows:
        for name, value in fields.items():
            if re.fullmatch(PARAPHRASE, name) and not is_absent(value) and value not in ([], {}):
                holds_text[name] = holds_text.get(name, False) or not NO_TEXT.fullmatch(str(value).strip())
    if not (counts := [name for name, found in holds_text.items() if not found]):
        return table
    note(f"These fields of the facts hold no sentences, and weren't read as paraphrases: {name_list(counts)}.")
    rows = [(row, {name: fields[name] for name in fields if name not in counts}) for row, fields in table.rows]
    return replace(table, rows=rows)
