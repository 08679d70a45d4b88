"""A workbook's sheets as CSV text, so that a sheet reads exactly as its export would."""

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from circuiteval.core import InputError
from circuiteval.files.columns import DATE_CELL
from circuiteval.files.reading import check_cell_count, check_unpacked_size

FIXED_DIGITS = re.compile(r"(0+)(?:\.(0+))?")  # a number format that shows 1 as 01, or 10.1 as 10.10


def sheets_of(data: bytes) -> dict[str, str]:
    """Return the sheets that aren't empty, by name. A formula gives the value that was saved with it."""
    import openpyxl

    try:
        check_unpacked_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it passes over
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            return {title: text for title, rows in _sheets(book) if (text := _as_csv(rows)).strip(', \n"')}
    except InputError:
        raise
    except Exception:  # damage can surface as an error of zip, zlib, XML or openpyxl itself
        raise InputError("This isn't a readable .xlsx workbook. Save it again, with no password.") from None


def _sheets(book: Any) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield each sheet's name and rows. The file holds a repeated text once, so its size is counted again here."""
    cells = 0
    characters = 0
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table
        rows = []
        for row in sheet.iter_rows():
            cells += len(row) or 1
            check_cell_count(cells)
            texts = []
            for cell in row:
                texts.append(_text(cell))
                characters += len(texts[-1])
                check_unpacked_size(characters)
            while texts and not texts[-1]:
                texts.pop()
            rows.append(texts)
        yield sheet.title, rows


def _as_csv(rows: list[list[str]]) -> str:
    text = io.StringIO()
    width = max(map(len, rows), default=0)
    check_cell_count(width * sum(map(bool, rows)))  # once the rows are padded
    csv.writer(text, lineterminator="\n").writerows(row and row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "").replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return DATE_CELL
    if fixed := FIXED_DIGITS.fullmatch(cell.number_format or ""):
        shown = f"{value:0{len(fixed[0])}.{len(fixed[2] or '')}f}"
        if float(shown) == value:
            return shown
    return repr(value).removesuffix(".0")
