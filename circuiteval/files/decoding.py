"""Bytes to text, in the encodings that editors and spreadsheets save."""

import codecs
import re

from circuiteval.core.errors import InputError

WINDOWS = "cp1252"
# UTF-32's mark begins with UTF-16's, so it comes first.
MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")
# What Cyrillic, East Asian, Central European, DOS and old Mac text look like when read as Windows-1252.
NOT_WESTERN = re.compile(r"[À-ÿ]{4}|[^\x00-\x7f]{5}|[a-z][À-ÖØ-ÞŠŽŒŸ]|[A-Za-z][‚ƒ„†‡ˆ‰‹›¢£¤¥¹³¼½¾¿][a-z]")
UTF8_SEQUENCE = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")


def decode(data: bytes) -> tuple[str, str]:
    """The text, with every line ending in a line feed, and the encoding that it was in."""
    if data.startswith(ARCHIVES):
        raise InputError("This is a workbook or an archive, not text. Unpack it, or save it as CSV UTF-8.")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise _unknown_encoding() from None
    if "\0" in text:
        raise InputError("This holds NUL bytes, so it is binary or damaged. Save it as plain text in UTF-8.")
    if encoding == WINDOWS and (NOT_WESTERN.search(text) or UTF8_SEQUENCE.search(data)):
        raise _unknown_encoding()
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Joined files keep their marks at the start of a line, and DOS ends a file with Ctrl-Z.
    return text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a"), encoding


def _encoding(data: bytes) -> str:
    for mark, encoding in MARKS:
        if data.startswith(mark):
            return encoding
    if 0 in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return WINDOWS
    return "utf-8"


def _unknown_encoding() -> InputError:
    return InputError("This isn't text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
