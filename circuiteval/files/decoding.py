"""Bytes to text, in the encodings that editors and spreadsheets save."""

import json

import charset_normalizer

from circuiteval.core.errors import InputError

MOST_MESS = 1.0  # the library's default of 0.2 refuses short Western files that have many accents
NOT_TEXT = "This isn't text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8, and a workbook as CSV UTF-8."


def decode(data: bytes) -> tuple[str, bool]:
    """The text, with every line ending in a line feed, and whether Windows-1252 had to be guessed."""
    try:
        # Valid Unicode is never put to a guess: charset_normalizer takes some UTF-8 files for other encodings.
        text, guessed = data.decode(json.detect_encoding(data)), False
    except UnicodeDecodeError:
        match = charset_normalizer.from_bytes(data, threshold=MOST_MESS, cp_isolation=["cp1252"]).best()
        if match is None:
            raise InputError(NOT_TEXT) from None
        text, guessed = str(match), True
    if "\0" in text:
        raise InputError(NOT_TEXT)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joined files keep their marks at the start of a line, and DOS ends a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a"), guessed
