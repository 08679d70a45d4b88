"""One view of a Hugging Face tokenizer that adds nothing unasked."""

from typing import Any

from circuiteval.core.errors import InputError


class Tokenizer:
    def __init__(self, hf: Any, bos: bool, n_ctx: int, vocab_size: int) -> None:
        self.hf = hf
        self.bos = bos
        self.n_ctx = n_ctx
        self.vocab_size = vocab_size
        if bos and hf.bos_token_id is None:
            raise InputError("model.bos=true, but this tokenizer has no BOS token. Set model.bos=false.")
        self.prefix: tuple[int, ...] = (hf.bos_token_id,) if bos else ()

    def pieces(self, text: str) -> tuple[int, ...]:
        """The tokens of `text` alone, with no BOS."""
        return tuple(self.hf(text, add_special_tokens=False, verbose=False)["input_ids"])

    def encode(self, text: str) -> tuple[int, ...]:
        """The tokens that the model reads for the prompt `text`."""
        return self.prefix + self.pieces(text)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of `encode(text)` holds. BOS holds none."""
        encoded = self.hf(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [(0, 0)] * len(self.prefix) + [tuple(span) for span in encoded["offset_mapping"]]

    def token_at(self, text: str, offset: int) -> int:
        """The index, in `encode(text)`, of the token that holds a character."""
        spans = self.spans(text)
        # Some tokenizers leave a word's leading space out of its span: it belongs to the next token.
        return next((i for i, (_, end) in enumerate(spans) if offset < end), len(spans) - 1)

    def decode(self, *tokens: int) -> str:
        return str(self.hf.decode(list(tokens), clean_up_tokenization_spaces=False))
