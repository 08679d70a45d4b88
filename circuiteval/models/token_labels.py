"""How tokens are shown to a reader. Decoded alone, every token that is part of a character would be U+FFFD."""

import re
from collections.abc import Sequence
from functools import cache

from circuiteval.models.tokenizer import Tokenizer

REPLACEMENT = "\ufffd"
BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")  # SentencePiece's
STRAY = 0xDC00  # Python's `surrogateescape` decodes a byte of no whole character as this plus the byte


def token_labels(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[str]:
    """Label each token of a text. The first of three tokens that spell 東 is `東[1/3]`.

    Bytes that complete no character in this text are spelled out, as in `<0xE6>`.
    """
    pieces = [_bytes_of(tokenizer, token) for token in tokens]
    owners = [i for i, piece in enumerate(pieces) for _ in piece]
    labels = [""] * len(pieces)
    start = 0
    for character in b"".join(pieces).decode(errors="surrogateescape"):
        end = start + len(character.encode(errors="surrogateescape"))
        holders = list(dict.fromkeys(owners[start:end]))
        for part, i in enumerate(holders, 1):
            labels[i] += _spelled(character) + (f"[{part}/{len(holders)}]" if len(holders) > 1 else "")
        start = end
    return labels


def token_label(tokenizer: Tokenizer, *tokens: int) -> str:
    """Label a token whose text isn't known, such as a prediction, or several tokens together."""
    text = b"".join(_bytes_of(tokenizer, token) for token in tokens).decode(errors="surrogateescape")
    return "".join(map(_spelled, text))


def answer_label(tokenizer: Tokenizer, token: int, shared: Sequence[int], answers: Sequence[str | int]) -> str:
    """Label the token at which one of `answers` is scored, after the tokens `shared`."""
    if REPLACEMENT in tokenizer.text_of(token):
        for tokens in (tokenizer.pieces(answer) for answer in answers if isinstance(answer, str)):
            if tokens[: len(shared) + 1] == (*shared, token):
                return token_labels(tokenizer, tokens)[len(shared)]
    return token_label(tokenizer, token)


def _spelled(character: str) -> str:
    byte = ord(character) - STRAY
    return f"<0x{byte:02X}>" if 0x80 <= byte <= 0xFF else character


def _bytes_of(tokenizer: Tokenizer, token: int) -> bytes:
    text = tokenizer.text_of(token)
    if REPLACEMENT in text:
        name = tokenizer.hf.convert_ids_to_tokens(token)
        if byte := BYTE_TOKEN.fullmatch(name):
            return bytes.fromhex(byte[1])
        if _byte_alphabet().keys() >= set(name):
            return bytes(map(_byte_alphabet().__getitem__, name))
    return text.encode()


@cache
def _byte_alphabet() -> dict[str, int]:
    """Return the byte for each letter of a byte-level vocabulary, such as GPT-2's."""
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    return {letter: byte for byte, letter in bytes_to_unicode().items()}
