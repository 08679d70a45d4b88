"""Tables as spreadsheets save them: any usual delimiter, a title, empty rows. Cells stay text."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from circuiteval.core import InputError, counted
from circuiteval.files.columns import Row, column_name, column_names
from circuiteval.files.json_text import check_row_count
from circuiteval.files.limits import MAX_TITLE_ROWS, MEGABYTE

DELIMITERS = ",\t;|"


class Header(NamedTuple):
    delimiter: str
    row: int
    cells: list[str]


def find_header(text: str, required: Sequence[str], aliases: Mapping[str, str]) -> Header | None:
    """Find the row near the top, and the delimiter, that give the required columns and the most known ones."""
    known = {*required, *aliases.values()}
    by_rank: dict[tuple[int, int, int], Header] = {}
    for delimiter in DELIMITERS:
        # Another delimiter's quotes needn't parse.
        with suppress(InputError):
            records = _records(text[:MEGABYTE], delimiter, strict=False, padded=True)
            for row, cells in islice(records, MAX_TITLE_ROWS + 1):
                names = {column_name(cell, aliases) for cell in cells}
                if names >= set(required):
                    by_rank.setdefault((len(names & known), -row, len(cells)), Header(delimiter, row, cells))
    return by_rank[max(by_rank)] if by_rank else None


def widest_row(text: str) -> list[str]:
    """Return the row near the top with the most cells, which is most likely a header with unknown names."""
    rows = []
    for delimiter in DELIMITERS:
        with suppress(InputError):
            for row, cells in islice(_records(text[:MEGABYTE], delimiter, strict=False), MAX_TITLE_ROWS + 1):
                rows.append((row, [cell.strip() for cell in cells if cell.strip()]))
    return max(rows, key=lambda each: (len(each[1]), -each[0]), default=(0, []))[1]


def rows_below(text: str, header: Header, aliases: Mapping[str, str]) -> list[Row]:
    """Return the rows below the header, numbered as a spreadsheet shows them."""
    names = column_names(header.cells, aliases)
    while not names[-1] and len(names) > 1:
        names.pop()
    rows: list[Row] = []
    widths: dict[int, int] = {}  # the first row with each number of cells
    for row, cells in _records(_without_padding(text, header), header.delimiter):
        if row < header.row:
            if sum(bool(cell.strip()) for cell in cells) >= max(len(names), 2) and cells[0][:1] != "#":
                raise InputError(f"Row {row} looks like data, but lies above the header. Move or remove it.")
        elif not _repeats_header(cells, names, aliases) or (len(names) == 1 and row > header.row):
            if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
                raise _misfit(row, len(cells), len(names), header.delimiter)
            rows.append((row, {name: cell for name, cell in zip(names, cells, strict=False) if name}))
            check_row_count(len(rows))
            widths.setdefault(len(cells), row)
    # A stray delimiter shifts a row's cells, and leaves only an empty one over if its last column is empty.
    if len(widths) > 1 and max(widths) > len(header.cells):
        raise _misfit(widths[max(widths)], max(widths), len(names), header.delimiter)
    return rows


def _records(text: str, delimiter: str, strict: bool = True, padded: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each row that isn't empty."""
    row = 0
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=padded)
    try:
        for row, cells in enumerate(reader, 1):
            if any(cell.strip() for cell in cells):
                yield row, cells
    except csv.Error as error:
        if "limit" in str(error):
            raise InputError(
                f"Row {row + 1} has a cell of over {csv.field_size_limit():,} characters. "
                "Close its quote, or use JSON Lines."
            ) from None
        raise InputError(
            f"Row {row + 1} has a quote that doesn't end with its cell. Put the whole cell in "
            'double quotes, and write "" for a quote inside it.'
        ) from None


def _without_padding(text: str, header: Header) -> str:
    """Remove one space after each delimiter, if the header reads `a, b, c`. That space is then only layout."""
    cells = dict(islice(_records(text[:MEGABYTE], header.delimiter, strict=False), MAX_TITLE_ROWS + 1))
    first, *others = cells.get(header.row, [""])
    others = [cell for cell in others if cell]
    if not others or not all(cell.startswith(" ") for cell in others):
        return text
    if first != first.strip() or any(cell != " " + cell.strip() for cell in others[:-1]):
        raise InputError("The columns are padded with spaces, which would count as text. Remove the padding.")
    delimiter = re.escape(header.delimiter)
    cell = rf'("(?:[^"]|"")*+"|[^{delimiter}\n]*+)(?:({delimiter}) ?|(\n)|$)'
    return re.sub(cell, r"\1\2\3", text)


def _repeats_header(cells: list[str], names: list[str], aliases: Mapping[str, str]) -> bool:
    """Tell whether a row is the header, or a copy of it in files that were joined."""
    pairs = zip(cells, names, strict=False)
    return len(cells) >= len(names) and all(column_name(cell, aliases) == name for cell, name in pairs)


def _misfit(row: int, cells: int, columns: int, delimiter: str) -> InputError:
    return InputError(
        f"Row {row} has {counted(cells, 'cell')}, but the header has {columns}. Give "
        f"every column a cell, and put text that holds {delimiter!r} in double quotes."
    )
