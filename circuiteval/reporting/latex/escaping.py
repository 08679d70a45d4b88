"""Any text as LaTeX that prints it: under pdfLaTeX, in any font encoding, and with no package."""

import unicodedata

from circuiteval.core import printable

# `\textquotedbl` and `\textasciigrave` aren't in LaTeX's default encoding. Braces stop a ligature.
SPECIAL = {
    **{char: rf"\{char}" for char in "&%#{}"},
    "$": r"\textup{\char36}",  # `\$` is from a font that may exist only as Type 3
    "_": r"\_\allowbreak{}",
    "/": r"/\allowbreak{}",
    "\\": r"\textbackslash{}",
    "\n": r"\textbackslash{}n",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "\u00a0": "~",
    **{"“": "{``}", "”": "{''}", "‘": "{`}", "’": "{'}", "–": "{--}", "—": "{---}", "…": r"\ldots{}"},
    **{"ß": r"{\ss}", "ø": r"{\o}", "Ø": r"{\O}", "ł": r"{\l}", "Ł": r"{\L}", "ı": r"{\i}"},
    **{"æ": r"{\ae}", "Æ": r"{\AE}", "œ": r"{\oe}", "Œ": r"{\OE}"},
}
SYMBOLS = {
    **{"≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "−": "-", "×": r"\times"},
    **{"·": r"\cdot", "•": r"\bullet", "‖": r"\|", "′": "'", "∞": r"\infty", "°": r"^\circ", "→": r"\rightarrow"},
    **{"†": r"^\dagger", "‡": r"^\ddagger", "↳": r"\hookrightarrow", "¹": "^1", "²": "^2", "³": "^3"},
    # The other Greek letters look like Latin ones, and have no command.
    **{char: "\\" + unicodedata.name(char).split()[-1].lower() for char in "αβγδεζηθικμνξπρστυφχψω"},
    **{char: "\\" + unicodedata.name(char).split()[-1].title() for char in "ΓΔΘΞΠΣΥΦΨΩ"},
    **{"λ": r"\lambda", "Λ": r"\Lambda"},
}
COMBINING_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
ACCENTS = dict(zip(COMBINING_MARKS, "`'^~=u.\"rHvc", strict=True))
LIGATURES = "-',"  # each joins with a second of its kind
LONGEST_WORD = 20  # characters, after which a line may break

# Text in another script is `\unicodetext{itself}{its code points}`. A paper with a font for it defines this as #1.
DEFINITION = r"\providecommand{\unicodetext}[2]{#2}"


def escaped(text: object) -> str:
    """Return LaTeX that prints this text. It is all ASCII, apart from the characters within `\\unicodetext`."""
    plain = unicodedata.normalize("NFC", printable(text))
    pieces = []
    unbroken = 0
    for char, following in zip(plain, [*plain[1:], ""], strict=False):
        pieces.append(_character(char) + ("{}" if char == following and char in LIGATURES else ""))
        unbroken = 0 if char in " _/-" else unbroken + 1
        if unbroken >= LONGEST_WORD and following not in ("", " "):
            pieces.append(r"\allowbreak{}")
            unbroken = 0
    return "".join(pieces)


def with_definitions(source: str) -> str:
    """Put the definitions that escaped text needs before a piece of LaTeX source."""
    return source if source.isascii() else f"{DEFINITION}\n{source}"


def _character(char: str) -> str:
    if char in SPECIAL:
        return SPECIAL[char]
    if char.isascii():
        return char
    if char in SYMBOLS:
        return rf"\ensuremath{{{{{SYMBOLS[char]}}}}}"
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return rf"\{ACCENTS[marks[0]]}{{{letter}}}"
    return rf"\unicodetext{{{char}}}{{[U+{ord(char):04X}]\allowbreak}}"
