"""What a run is scored on, and how its logits become figures: in float32, whatever the weights are."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.engine.batching import padded, upload
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.prompts import TokenizedPrompt, Tokens

UNEMBEDDED_AT_ONCE = 128

Readouts = dict[str, Float[Tensor, "prompt ..."]]  # by name
NAMES = {
    ReadoutLevel.VOCAB: ("logprob", "prob", "wrong_prob", "top1", "kl"),
    ReadoutLevel.LOGITS: ("ld_centered", "top_logits"),
    ReadoutLevel.TOKENS: ("token_nll",),
    ReadoutLevel.RAW: ("logits",),
    ReadoutLevel.LOGPROBS: ("logprobs",),
}
TOP_LOGITS = 100

Logits = Float[Tensor, "*runs prompt column"]  # of the whole vocabulary, or of some tokens
PerPrompt = Float[Tensor, "*runs prompt"]


class NotFinite(InputError, FloatingPointError):
    """Overflow, after which an argmax would still name a token. It is bad input: another dtype is the remedy."""

    def __str__(self) -> str:
        return (
            f"The model's {self.args[0]} isn't finite, as happens when it overflows. "
            "Use model.dtype=float32, or check the checkpoint's weights."
        )


def checked(values: Tensor, what: str = "output") -> Tensor:
    """Return the values, and refuse NaN and infinity. Minus infinity passes: it is an impossible token's."""
    if not (values < float("inf")).all():
        raise NotFinite(what)
    return values


def readout_names(readout: ReadoutLevel) -> list[str]:
    return ["ld", *(name for flag in readout for name in NAMES[flag])]


def log_softmax(logits: Tensor) -> Tensor:
    return logits.float().log_softmax(-1)


class TokenSets:
    """A set of tokens for each prompt, as columns of some logits."""

    def __init__(self, sets: Sequence[Tokens], device: torch.device, columns: np.ndarray | None = None) -> None:
        tokens = padded(sets)
        self.index = upload(tokens if columns is None else np.searchsorted(columns, tokens), device)
        sizes = np.array([len(tokens) for tokens in sets])
        self.padding = upload(np.arange(tokens.shape[1]) >= sizes[:, None], device)

    def logsumexp(self, logits: Logits) -> PerPrompt:
        chosen = logits.gather(-1, self.index.expand(*logits.shape[:-1], -1)).float()
        return chosen.masked_fill(self.padding, -torch.inf).logsumexp(-1)


class Target:
    """Each prompt's answer tokens against its wrong ones, at its last position.

    The executors take the scored position from `positions`, and assume only that each prompt has one.
    """

    def __init__(self, items: Sequence[TokenizedPrompt], device: torch.device) -> None:
        self.items = items
        self.device = device
        self.answer = TokenSets([item.answer for item in items], device)
        self.wrong = TokenSets([item.wrong for item in items], device)

    @property
    def positions(self) -> Int[np.ndarray, " prompt"]:
        """The position in each prompt whose logits are scored."""
        return np.array([len(item.tokens) - 1 for item in self.items])

    @property
    def key(self) -> tuple[tuple[Tokens, int], ...]:
        """What the scored logits of the full run depend on, for each prompt."""
        return tuple(zip((item.tokens for item in self.items), self.positions.tolist(), strict=True))

    def pick(self, grid: Shaped[np.ndarray, "prompt position"]) -> Shaped[np.ndarray, " prompt"]:
        """Return each prompt's entry at its scored position."""
        return grid[np.arange(len(grid)), self.positions]

    @cached_property
    def columns(self) -> np.ndarray:
        """The only tokens whose logits LD needs."""
        return np.unique([token for item in self.items for token in item.answer + item.wrong])

    @cached_property
    def _in_columns(self) -> tuple[TokenSets, TokenSets]:
        answer = TokenSets([item.answer for item in self.items], self.device, self.columns)
        return answer, TokenSets([item.wrong for item in self.items], self.device, self.columns)

    def ld_from_columns(self, logits: Logits) -> PerPrompt:
        """Return the logit difference, from the logits of `columns` alone."""
        answer, wrong = self._in_columns
        return answer.logsumexp(logits) - wrong.logsumexp(logits)

    def ld(self, logits: Logits) -> PerPrompt:
        return self.answer.logsumexp(logits) - self.wrong.logsumexp(logits)

    def score(self, logits: Logits, readout: ReadoutLevel, full_logprobs: Callable[[], Tensor]) -> Readouts:
        """Return the readouts of the logits at `positions`. `full_logprobs` gives the full run's, for the KL."""
        read = {"ld": self.ld(logits)}
        if ReadoutLevel.VOCAB in readout:
            logprobs = log_softmax(logits)
            full = full_logprobs()
            read["logprob"] = self.answer.logsumexp(logprobs)
            read["prob"] = read["logprob"].exp()
            read["wrong_prob"] = self.wrong.logsumexp(logprobs).exp()
            read["top1"] = (self.answer.index == logits.argmax(-1, keepdim=True)).any(-1).float()
            read["kl"] = (full.exp() * (full - logprobs)).sum(-1)
        if ReadoutLevel.LOGITS in readout:
            # C22 checks the pipeline, so it centres in the run's own dtype.
            read["ld_centered"] = self.ld(logits - logits.mean(-1, keepdim=True))
            centered = logits.float() - logits.float().mean(-1, keepdim=True)
            read["top_logits"] = centered.abs().topk(min(TOP_LOGITS, logits.shape[-1])).values
        if ReadoutLevel.RAW in readout:
            read["logits"] = logits
        if ReadoutLevel.LOGPROBS in readout:
            read["logprobs"] = log_softmax(logits)
        return read

    def token_nll(
        self, logits_of: Callable[[slice], Tensor], rows: np.ndarray, scored_logits: Logits, known: Tensor | None
    ) -> Float[Tensor, "prompt position"]:
        """Return the NLL of each next token up to the scored position, and there that of the answer.

        `rows` gives each position's row of logits, or -1 where `known` already holds its NLL.
        """
        tokens = padded([item.tokens for item in self.items])
        scored = self.positions[:, None]
        nll = torch.zeros(tokens.shape, device=self.device) if known is None else known.clone()
        prompt, position = np.nonzero((rows >= 0) & (np.arange(tokens.shape[1]) < scored))
        row = rows[prompt, position]
        wanted = np.stack([prompt, position, row % UNEMBEDDED_AT_ONCE, tokens[prompt, position + 1]])
        for block in np.unique(row // UNEMBEDDED_AT_ONCE).tolist():
            logprobs = log_softmax(logits_of(slice(block * UNEMBEDDED_AT_ONCE, (block + 1) * UNEMBEDDED_AT_ONCE)))
            p, t, r, following = upload(wanted[:, row // UNEMBEDDED_AT_ONCE == block], self.device)
            nll[p, t] = -logprobs[r, following]
        answer = -self.answer.logsumexp(log_softmax(scored_logits))
        return nll.scatter_(1, upload(scored, self.device), answer[:, None])
