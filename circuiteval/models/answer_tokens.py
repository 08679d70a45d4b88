"""The token of an answer, as it follows other text."""

import unicodedata
from functools import lru_cache

from circuiteval.models.tokenizer import Tokenizer

# SentencePiece puts a space before a text, so alone "L" would become " L" and " Ann" two tokens.
# An answer is therefore tokenised after other text, and more than one is tried in case they merge.
LEAD_INS = ("", "\n", "a", "1", "=")


@lru_cache(maxsize=1 << 17)
def single_token(tokenizer: Tokenizer, answer: str) -> int | None:
    """The one token that spells `answer`, if there is one."""
    spellings = (answer, unicodedata.normalize("NFC", answer))
    for lead_in in LEAD_INS if answer else ():
        last = tokenizer.pieces(lead_in + answer)[-1:]
        if last and token_text(tokenizer, last[0]) in spellings:
            return last[0]
    return None


@lru_cache(maxsize=1 << 17)
def token_text(tokenizer: Tokenizer, token: int) -> str:
    """A token's text with its leading space, which some decoders drop at the start of a text."""
    lead_in = tokenizer.pieces("a")
    return tokenizer.decode(*lead_in, token).removeprefix(tokenizer.decode(*lead_in))


def adds_leading_space(tokenizer: Tokenizer) -> bool:
    return token_text(tokenizer, tokenizer.pieces("a")[0]).startswith(" ")
