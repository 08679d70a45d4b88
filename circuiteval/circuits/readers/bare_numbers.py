"""Files of numbers alone, in which a header or a matrix of scores could pass for heads."""

import re
from collections.abc import Sequence

from circuiteval.circuits.readers.builder import LAYER_LABEL
from circuiteval.core import InputError

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|nan", re.IGNORECASE)
LIKE_A_HEAD = re.compile(r"[0-9]{1,3}\.(0|[1-9][0-9]?|1[0-9][0-9])")
SEPARATORS = re.compile(r"""[\s,;|"'\[\]]+""")
PANDAS_HEADER = re.compile(r"""[,;\t]?"?0"?[,;\t]"?1"?[,;\t]*""")
MATRIX = (
    "This looks like a matrix of scores, with a row for each layer and a column for each head, and not like a list of "
    "heads. Give a table with the columns layer, head and score, and choose among them with circuit.top_k."
)


def check_bare_numbers(lines: Sequence[str]) -> list[str]:
    """Refuse a matrix, and pandas' nameless header. Return a caveat if a list of heads could be a matrix."""
    lines = [part for line in lines for part in re.split(r"\],? ?\[", line)]
    lines = [line for line in lines if SEPARATORS.sub("", line) and not line.startswith("sep=")]
    if len(lines) > 1 and PANDAS_HEADER.fullmatch(lines[0]):
        raise InputError(
            "The first line could be the head L0H1, or the header that pandas gives to columns with no names. "
            "Replace it with the header `layer,head`, or put that above it."
        )
    rows = [[entry for entry in SEPARATORS.split(line) if entry] for line in lines]
    # A header and an index may name the layers and the heads.
    body = [row[1:] if LAYER_LABEL.fullmatch(row[0]) else row for row in rows]
    body = body[1:] if body and not all(map(NUMBER.fullmatch, body[0])) else body
    entries = [entry for row in body for entry in row]
    if len(body) < 2 or not all(map(NUMBER.fullmatch, entries)) or len({len(row) for row in body[1:]}) > 1:
        return []
    width = len(body[-1])
    if width < 3 or len(body[0]) not in (width, width - 1) or not any("." in entry for entry in entries):
        return []
    one_layer = len({entry.partition(".")[0] for entry in entries}) == 1
    if len(set(entries)) < len(entries) or not all(map(LIKE_A_HEAD.fullmatch, entries)) or one_layer:
        raise InputError(MATRIX)
    return [f"The file's {len(body)} lines of {width} numbers were read as heads, and not as a matrix of scores."]
