"""The probability of whole answers, and how far next-token distributions lie apart."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.engine.batching import upload
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.hooks import Hook
from circuiteval.engine.target import checked
from circuiteval.models.hook_names import UNEMBED_IN
from circuiteval.prompts import Tokens

GROUPS_AT_ONCE = 128  # each keeps one whole distribution in memory
Logprobs = Float[Tensor, "token vocabulary"]


class Completion(NamedTuple):
    prompt: Tokens
    answer: Tokens

    @property
    def fed(self) -> Tokens:
        """All that the model must read to predict each of the answer's tokens."""
        return self.prompt + self.answer[:-1]

    @property
    def read(self) -> range:
        """The positions whose logits predict the answer's tokens."""
        return range(len(self.prompt) - 1, len(self.fed))


@dataclass(frozen=True)
class Score:
    probability: float  # of the whole answer
    greedy: bool  # whether each of the answer's tokens is the top one in its turn
    after: int  # the top token after the answer
    top: int  # the top token after the prompt
    top_probability: float
    entropy: float  # this and the KL are taken at the answer's first token that is more than a space
    kl: float  # KL(the group's first completion ‖ this one)
    # Yields the greedy tokens after the prompt, under the same hooks. Each but the first costs a forward pass.
    written: Callable[[], Iterator[int]] = field(compare=False, repr=False)


# A callback that is given a group's index, a completion, and the log-probabilities at and after its answer.
Reader = Callable[[int, Completion, np.ndarray], None]


def logprobs_at(
    engine: Engine, sequences: Sequence[Tokens], positions: Sequence[Sequence[int]], hooks: Sequence[Hook] = ()
) -> tuple[Float[Tensor, "_position vocabulary"], ...]:
    """Return, for each row that reaches the unembedding, the log-probabilities at its own positions alone."""
    counts = [len(each) for each in positions]
    rows = upload(np.repeat(np.arange(len(counts)), counts), engine.model.device)
    columns = upload(np.concatenate([np.array(each) for each in positions]), engine.model.device)

    def keep(stream: Tensor, hook: Any) -> Tensor:
        return stream[rows, columns][None]

    logits = engine.hooks.forward(sequences, [*hooks, (UNEMBED_IN, keep)])
    return checked(logits[0].float().log_softmax(-1)).split(counts)


def entropy(logprobs: Float[Tensor, "*rows vocabulary"]) -> Float[Tensor, "*rows"]:
    return torch.special.entr(logprobs.exp()).sum(-1)


@torch.no_grad()
def score(engine: Engine, groups: Sequence[Sequence[Completion]], reader: Reader | None = None) -> list[list[Score]]:
    """Score each completion. A group's first completion is the anchor of its KLs."""
    engine.batcher.progress.expect(sum(len(set(group)) for group in groups))
    starts = range(0, len(groups), GROUPS_AT_ONCE)
    blocks = (dict(enumerate(groups[start : start + GROUPS_AT_ONCE], start)) for start in starts)
    return [scores for block in blocks for scores in _block(engine, block, reader)]


@torch.no_grad()
def score_with(engine: Engine, completion: Completion, hooks: Sequence[Hook] = ()) -> Score:
    """Score one completion, in a run that the hooks may change."""
    positions = range(completion.read.start, completion.read.stop + 1)
    (logprobs,) = logprobs_at(engine, [completion.prompt + completion.answer], [positions], hooks)
    return _score(engine, completion, logprobs, logprobs[_first_said(engine, completion)], hooks)


def _block(engine: Engine, groups: Mapping[int, Sequence[Completion]], reader: Reader | None) -> list[list[Score]]:
    anchors: dict[int, Tensor] = {}
    scores: dict[tuple[int, Completion], Score] = {}

    def run(jobs: list[tuple[int, Completion]]) -> None:
        def work(part: slice) -> None:
            some = [each for _, each in jobs[part]]
            positions = [range(each.read.start, each.read.stop + 1) for each in some]
            read = logprobs_at(engine, [each.prompt + each.answer for each in some], positions)
            for (group, each), logprobs in zip(jobs[part], read, strict=True):
                if each == groups[group][0]:
                    anchors[group] = logprobs[_first_said(engine, each)].clone()
                scores[group, each] = _score(engine, each, logprobs, anchors[group], ())
                if reader:
                    reader(group, each, logprobs.cpu().numpy())
            engine.batcher.progress.advance(len(some))

        jobs.sort(key=lambda job: len(job[1].fed))
        engine.batcher.map([len(each.fed) + 1 for _, each in jobs], work)

    run([(i, group[0]) for i, group in groups.items()])
    run([(i, each) for i, group in groups.items() for each in dict.fromkeys(group) if each != group[0]])
    return [[scores[i, each] for each in group] for i, group in groups.items()]


def _first_said(engine: Engine, completion: Completion) -> int:
    """Return the index of the answer's first token that isn't a space. Some tokenizers open every number with one."""
    text_of = engine.model.info.tokenizer.text_of
    return next((i for i, token in enumerate(completion.answer) if text_of(token).strip(" ")), 0)


def _written(engine: Engine, prompt: Tokens, top: int, hooks: Sequence[Hook]) -> Iterator[int]:
    yield top
    while len(prompt := (*prompt, top)) <= engine.model.info.tokenizer.n_ctx:
        with torch.no_grad():
            top = int(logprobs_at(engine, [prompt], [[len(prompt) - 1]], hooks)[0].argmax())
        yield top


def _score(engine: Engine, completion: Completion, logprobs: Logprobs, anchor: Tensor, hooks: Sequence[Hook]) -> Score:
    *tops, after = logprobs.argmax(-1).tolist()
    first = logprobs[_first_said(engine, completion)]
    weights = anchor.exp()
    return Score(
        probability=float(logprobs[list(range(len(completion.answer))), list(completion.answer)].sum().exp()),
        greedy=tuple(tops) == completion.answer,
        after=after,
        top=tops[0],
        top_probability=float(logprobs[0].max().exp()),
        entropy=float(entropy(first)),
        kl=max(0.0, float(torch.where(weights > 0, weights * (anchor - first), 0).sum())),
        written=partial(_written, engine, completion.prompt, tops[0], hooks),
    )
