"""What a run is scored on, and how its logits become figures: in float32, whatever the weights are."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from circuiteval.core import InputError
from circuiteval.engine.batching import padded, upload
from circuiteval.engine.intervention import ReadoutLevel
from circuiteval.prompts import Answers, TokenizedPrompt, Tokens

UNEMBEDDED_AT_ONCE = 128

Readouts = dict[str, Float[Tensor, "_prompt ..."]]  # by name; only `logits` has a row for each scored cell
NAMES = {
    ReadoutLevel.VOCAB: ("logprob", "prob", "wrong_prob", "top1", "kl", "agrees"),
    ReadoutLevel.LOGITS: ("ld_centered", "top_logits"),
    ReadoutLevel.TOKENS: ("token_nll",),
    ReadoutLevel.RAW: ("logits",),
    ReadoutLevel.LOGPROBS: ("logprobs",),
}
TOP_LOGITS = 100

Logits = Float[Tensor, "*runs scored column"]  # of the whole vocabulary, or of some tokens
PerCell = Float[Tensor, "*runs scored"]
PerPrompt = Float[Tensor, "*runs prompt"]


class NotFinite(InputError, FloatingPointError):
    """Overflow, after which an argmax would still name a token. It is bad input: another dtype is the remedy."""

    def __str__(self) -> str:
        return (
            f"The model's {self.args[0]} isn't finite, as happens when it overflows. "
            "Use model.dtype=float32, or bfloat16 in place of float16, or check the checkpoint's weights."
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


def log_normaliser(logits: Tensor) -> Tensor:
    """Return what `log_softmax` subtracts from each row of logits."""
    return logits.float().logsumexp(-1)


class AnswerTokens:
    """Each prompt's answers, or its wrong ones, as arrays of the shape [prompt, answer, token]."""

    def __init__(self, sides: Sequence[Answers], cells: Sequence[Mapping[Tokens, int]], device: torch.device) -> None:
        longest = max(len(answer) for answers in sides for answer in answers)
        table = np.zeros((len(sides), max(map(len, sides)), longest, 3), dtype=int)
        for of_prompt, answers, cell_after in zip(table, sides, cells, strict=True):
            of_prompt[..., :2] = cell_after[()], answers[0][0]  # padding must point somewhere
            for row, answer in zip(of_prompt, answers, strict=False):
                row[: len(answer)] = [(cell_after[answer[:i]], token, 1) for i, token in enumerate(answer)]
        self.cells, self.tokens, used = upload(table, device).unbind(-1)
        self.padding = used == 0

    def logprob(self, logits: Logits, normalisers: PerCell | None = None, columns: Tensor | None = None) -> PerPrompt:
        """Sum the logits along each answer, less their cells' normalisers, and add up the answers' probabilities."""
        index = self.tokens if columns is None else torch.searchsorted(columns, self.tokens.contiguous())
        chosen = logits[..., self.cells, index].float()
        if normalisers is not None:
            chosen = chosen - normalisers[..., self.cells]
        summed = chosen.masked_fill(self.padding, 0).sum(-1)
        return summed.masked_fill(self.padding[..., 0], -torch.inf).logsumexp(-1)

    def is_greedy(self, logits: Logits) -> PerPrompt:
        """Mark the prompts at which each token of some answer is the top one."""
        top = logits.argmax(-1)[..., self.cells] == self.tokens
        return ((top | self.padding).all(-1) & ~self.padding[..., 0]).any(-1).float()


class Target:
    """Each prompt's answers against its wrong ones.

    A prompt is run as one sequence for each of its continuations. A scored cell is a (sequence, position) from which a
    token of an answer is predicted. Executors give the logits at those cells, and know nothing more of the answers.
    """

    def __init__(self, items: Sequence[TokenizedPrompt], device: torch.device) -> None:
        self.items = items
        self.device = device
        counts = [len(item.continuations) for item in items]
        self.owner = np.repeat(np.arange(len(items)), counts)  # each sequence's prompt
        self.first_sequence = np.cumsum(counts) - counts  # of each prompt
        self._steps = [(p, forced) for p, item in enumerate(items) for forced in item.steps]
        self.sequences = np.array([self.first_sequence[p] + items[p].steps[forced] for p, forced in self._steps])
        self.positions = np.array([len(items[p].tokens) + len(forced) - 1 for p, forced in self._steps])
        self.cells: list[dict[Tokens, int]] = [{} for _ in items]  # for each prompt, the cell after some forced tokens
        for cell, (p, forced) in enumerate(self._steps):
            self.cells[p][forced] = cell
        # Up to the first token at which answers differ, all have the same normalisers, which cancel in LD.
        self.branched = np.flatnonzero([len(forced) > len(items[p].common_beginning) for p, forced in self._steps])

    @cached_property
    def answer(self) -> AnswerTokens:
        return AnswerTokens([item.answers for item in self.items], self.cells, self.device)

    @cached_property
    def wrong(self) -> AnswerTokens:
        return AnswerTokens([item.wrongs for item in self.items], self.cells, self.device)

    @property
    def key(self) -> tuple[Tokens, ...]:
        """What the logits of the full run depend on, for each scored cell."""
        return tuple(self.items[p].tokens + forced for p, forced in self._steps)

    def pick(self, grid: Shaped[np.ndarray, "sequence position"]) -> Shaped[np.ndarray, " scored"]:
        """Return the entry of each scored cell."""
        return grid[self.sequences, self.positions]

    @cached_property
    def deciding(self) -> Int[Tensor, " prompt"]:
        """Each prompt's cell that predicts the first token at which its answers differ."""
        pairs = zip(self.cells, self.items, strict=True)
        return upload(np.array([cells[item.common_beginning] for cells, item in pairs]), self.device)

    @cached_property
    def columns(self) -> Int[Tensor, " column"]:
        """The only tokens whose logits LD needs, but for the normalisers of the `branched` cells."""
        tokens = [token for item in self.items for answer in item.answers + item.wrongs for token in answer]
        return upload(np.unique(tokens), self.device)

    def ld_from_columns(self, logits: Logits, normalisers: Float[Tensor, "*runs branched"] | None) -> PerPrompt:
        """Return LD from the logits of `columns`, and the `log_normaliser` of the `branched` cells if there are any."""
        return self._ld(logits, normalisers, self.columns)

    def ld(self, logits: Logits) -> PerPrompt:
        """Return the answers' log-probability minus the wrong answers'."""
        if not len(self.branched):
            return self._ld(logits, None)
        return self._ld(logits, log_normaliser(logits[..., upload(self.branched, self.device), :]))

    def _ld(self, logits: Logits, of_branched: Tensor | None, columns: Tensor | None = None) -> PerPrompt:
        normalisers = None
        if of_branched is not None:
            zeros = of_branched.new_zeros(logits.shape[:-1])
            normalisers = zeros.index_copy(-1, upload(self.branched, self.device), of_branched)
        return self.answer.logprob(logits, normalisers, columns) - self.wrong.logprob(logits, normalisers, columns)

    def kl(self, full: Logits, logprobs: Logits) -> PerPrompt:
        """Return KL(full ‖ run), summed along the answer. Of a list of answers, it is the mean."""
        cells, shares = self._along_answers
        return ((full.exp() * (full - logprobs)).sum(-1)[..., cells] * shares).sum(-1)

    def agrees(self, full: Logits, logprobs: Logits) -> PerPrompt:
        """Mark the prompts at which the top token is the full run's, at every step along the answers."""
        cells, shares = self._along_answers
        same = full.argmax(-1) == logprobs.argmax(-1)
        return (same[..., cells] | (shares == 0)).all(-1).float()

    @cached_property
    def _along_answers(self) -> tuple[Int[Tensor, "prompt step"], Float[Tensor, "prompt step"]]:
        """Each prompt's cells, and the share of its answers that has a token predicted at each."""
        cells = padded([list(each.values()) for each in self.cells])
        shares = np.zeros(cells.shape, dtype=np.float32)
        for row, item in zip(shares, self.items, strict=True):
            passing = Counter(answer[:i] for answer in item.answers for i in range(len(answer)))
            row[: len(item.steps)] = [passing[forced] / len(item.answers) for forced in item.steps]
        return upload(cells, self.device), upload(shares, self.device)

    def score(self, logits: Logits, readout: ReadoutLevel, full_logprobs: Callable[[], Tensor]) -> Readouts:
        """Return one run's readouts, from its logits at the scored cells. `full_logprobs` gives the full run's."""
        read = {"ld": self.ld(logits)}
        if ReadoutLevel.VOCAB in readout:
            logprobs = log_softmax(logits)
            read["logprob"] = self.answer.logprob(logprobs)
            read["prob"] = read["logprob"].exp()
            read["wrong_prob"] = self.wrong.logprob(logprobs).exp()
            read["top1"] = self.answer.is_greedy(logits)
            full = full_logprobs()
            read["kl"] = self.kl(full, logprobs)
            read["agrees"] = self.agrees(full, logprobs)
        if ReadoutLevel.LOGITS in readout:
            read["ld_centered"] = self.ld(logits - logits.mean(-1, keepdim=True))
            deciding = logits[self.deciding].float()
            centered = deciding - deciding.mean(-1, keepdim=True)
            read["top_logits"] = centered.abs().topk(min(TOP_LOGITS, logits.shape[-1])).values
        if ReadoutLevel.RAW in readout:
            read["logits"] = logits
        if ReadoutLevel.LOGPROBS in readout:
            by_prompt = log_softmax(logits).split([len(cells) for cells in self.cells])
            read["logprobs"] = torch.stack([each.mean(0) for each in by_prompt])
        return read

    def token_nll(
        self, logits_of: Callable[[slice], Tensor], rows: np.ndarray, scored_logits: Logits, known: Tensor | None
    ) -> Float[Tensor, "prompt position"]:
        """Return the NLL of each next token of the prompt, and at its last position that of the whole answer.

        `rows` gives the row of logits of each sequence and position, or -1 where `known` already holds its NLL.
        """
        tokens = padded([item.tokens for item in self.items])
        rows = rows[self.first_sequence, : tokens.shape[1]]
        last = np.array([[len(item.tokens) - 1] for item in self.items])
        nll = torch.zeros(tokens.shape, device=self.device) if known is None else known.clone()
        prompt, position = np.nonzero((rows >= 0) & (np.arange(tokens.shape[1]) < last))
        row = rows[prompt, position]
        wanted = np.stack([prompt, position, row % UNEMBEDDED_AT_ONCE, tokens[prompt, position + 1]])
        for block in np.unique(row // UNEMBEDDED_AT_ONCE).tolist():
            logprobs = log_softmax(logits_of(slice(block * UNEMBEDDED_AT_ONCE, (block + 1) * UNEMBEDDED_AT_ONCE)))
            p, t, r, following = upload(wanted[:, row // UNEMBEDDED_AT_ONCE == block], self.device)
            nll[p, t] = -logprobs[r, following]
        answer = -self.answer.logprob(log_softmax(scored_logits))
        return nll.scatter_(1, upload(last, self.device), answer[:, None])
