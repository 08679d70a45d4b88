"""One view of a Hugging Face tokenizer that adds nothing unasked."""

import unicodedata
from functools import lru_cache, partial
from typing import Any

from jinja2 import TemplateError

from circuiteval.core import InputError, shown
from circuiteval.models.families import Family
from circuiteval.models.hub import ModelFiles, first_line

CACHED = 1 << 17
# SentencePiece puts a space before a text, so alone "L" would become " L" and " Ann" two tokens.
# An answer is therefore tokenised after other text, and more than one is tried in case they merge.
LEAD_INS = ("", "\n", "a", "1", "=")
CHATML_TURN = "<|im_start|>"


class Tokenizer:
    def __init__(self, hf: Any, bos: bool | None, n_ctx: int, vocab_size: int, family: Family | None = None) -> None:
        """Wrap a tokenizer. With `bos=None`, the checkpoint decides whether prompts begin with BOS."""
        if type(hf).__name__ == "MistralCommonBackend":
            raise InputError(
                "mistral-common's tokenizer gives no offsets. Load the tokenizer with mistral_format=False."
            )
        self.hf = hf
        if bos is None:
            bos = hf.bos_token_id is not None and (family is None or family.bos) and not self.bos_opens_turns
        self.bos = bos
        self.n_ctx = n_ctx
        self.vocab_size = vocab_size
        self.single_token = lru_cache(CACHED)(self._single_token)
        self.text_of = lru_cache(CACHED)(self._text_of)
        if bos and hf.bos_token_id is None:
            raise InputError("model.bos=true, but this tokenizer has no BOS token. Set model.bos=false.")
        self.prefix: tuple[int, ...] = (hf.bos_token_id,) if bos else ()

    @property
    def bos_opens_turns(self) -> bool:
        """Whether BOS is a chat's turn marker, which opens the model's own turn too."""
        bos = self.hf.bos_token
        if bos == CHATML_TURN:  # A copy of the checkpoint may have been saved without its template.
            return True
        if not (bos and getattr(self.hf, "chat_template", None)):
            return False
        render = partial(self.hf.apply_chat_template, [{"role": "user", "content": "a"}], tokenize=False)
        try:
            return bool(render().count(bos) < render(add_generation_prompt=True).count(bos))
        except TemplateError:  # It takes no plain question, so it shows no turn.
            return False

    def pieces(self, text: str) -> tuple[int, ...]:
        """Return the tokens of `text` alone, with no BOS."""
        return tuple(self.hf(text, add_special_tokens=False, verbose=False)["input_ids"])

    def encode(self, text: str) -> tuple[int, ...]:
        """Return the tokens that the model reads for the prompt `text`."""
        return self.prefix + self.pieces(text)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return the characters that each token of `encode(text)` holds. BOS holds none."""
        if not getattr(self.hf, "is_fast", False):
            return [(0, 0)] * len(self.prefix) + self._decoded_spans(text)
        encoded = self.hf(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [(0, 0)] * len(self.prefix) + [tuple(span) for span in encoded["offset_mapping"]]

    def token_at(self, text: str, offset: int) -> int:
        """Return the index, in `encode(text)`, of the token that holds a character."""
        return holder(self.spans(text), offset)

    def decode(self, *tokens: int) -> str:
        return str(self.hf.decode(list(tokens), clean_up_tokenization_spaces=False))

    def _decoded_spans(self, text: str) -> list[tuple[int, int]]:
        """Work out spans where the tokenizer gives no offsets: each token ends where the decoded text has come to."""
        tokens = self.pieces(text)
        if self.decode(*tokens) != text:
            raise InputError(
                f"This tokenizer doesn't say where its tokens lie in a text, and {shown(text)} decodes to "
                f"{shown(self.decode(*tokens))}, so that can't be worked out. Give the model a tokenizer.json."
            )
        spans = []
        start = 0
        for n in range(1, len(tokens) + 1):
            begun = self.decode(*tokens[:n])
            whole = start
            while whole < min(len(begun), len(text)) and begun[whole] == text[whole]:
                whole += 1
            # A token that completes no character holds some of the next one's bytes.
            spans.append((start, min(max(whole, start + 1), len(text))))
            start = whole
        return spans

    def _text_of(self, *tokens: int) -> str:
        """Decode tokens, with the leading space that some decoders drop at the start of a text."""
        lead_in = self.pieces("a")
        return self.decode(*lead_in, *tokens).removeprefix(self.decode(*lead_in))

    def _single_token(self, answer: str) -> int | None:
        """Return the one token that spells `answer`, if there is one."""
        for lead_in in LEAD_INS if answer else ():
            last = self.pieces(lead_in + answer)[-1:]
            if last and self.text_of(*last) in (answer, unicodedata.normalize("NFC", answer)):
                return last[0]
        return None


def read_tokenizer(source: ModelFiles) -> Any:
    """Load the Hugging Face tokenizer among a model's files."""
    from transformers import AutoTokenizer

    def load(name: str, commit: str | None) -> Any:
        try:
            # Where mistral-common is installed, the default is its tokenizer, which takes none of our arguments.
            hf = AutoTokenizer.from_pretrained(name, revision=commit, trust_remote_code=False, mistral_format=False)
        except (ValueError, TypeError, ImportError) as error:
            raise OSError(f"Its tokenizer can't be read: {first_line(error)}") from error
        # Without its files, transformers makes one that knows only special tokens.
        if len(hf) <= len(hf.added_tokens_decoder):
            raise FileNotFoundError("It has no tokenizer. Save one beside its config")
        return hf

    return source.read(load)


def holder(spans: list[tuple[int, int]], offset: int) -> int:
    """Return the index of the token that holds a character. A space that no span holds goes with the next token."""
    return next((i for i, (_, end) in enumerate(spans) if offset < end), len(spans) - 1)
