"""Scores that a user's function computes from a run's logits.

1. Each call gets its own copy of one run's logits for one batch, and rows that are made from the same batch.
2. What it returns is checked, and only that is kept, so memory doesn't grow with the vocabulary.
3. Before any of that, a trial shows whether a prompt's score depends on the rest of its batch.

Its `logits` predict the first token at which a prompt's answers differ. A function with a parameter `answers` also
gets those of every other token of the answers.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from circuiteval.core import InputError, counted, name_list, note, row_list, shown
from circuiteval.core.errors import raised
from circuiteval.engine.batching import is_out_of_memory
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel
from circuiteval.engine.intervention_runner import Indices, InterventionRunner, Readouts
from circuiteval.engine.target import Target, log_softmax
from circuiteval.prompts import TokenizedPrompt, Tokens
from circuiteval.prompts.tokenized import tokens_at

TRIAL_PROMPTS = 8
ROUNDING = 1e-3  # of the largest score, or of 0.1: how far a batch of another size may move a score

ScoredLogits = Float[Tensor, "scored vocabulary"]


class ScoreRunner:
    """Runs interventions as its `runner` does, and scores them with users' functions. An infinite score is NaN."""

    def __init__(self, runner: InterventionRunner, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.runner = runner
        self.functions = functions
        self.items = runner.prompts.items
        self._takes_answers = {name: _takes_answers(function) for name, function in functions.items()}
        self._scores: dict[Intervention, Readouts] = {}
        self._known: dict[Intervention, np.ndarray] = {}

    def run(
        self, interventions: Sequence[Intervention], readout: ReadoutLevel = ReadoutLevel.LD, on: Indices | None = None
    ) -> list[Readouts]:
        """Return the scores by name, whatever the `readout`, on the prompts `on` (by default all)."""
        on = np.arange(len(self.items)) if on is None else on
        asked = [intervention.simplest() for intervention in interventions]
        for each in set(asked) - self._scores.keys():
            self._scores[each] = {name: np.full(len(self.items), np.nan) for name in self.functions}
            self._known[each] = np.zeros(len(self.items), bool)
        pending = [each for each in dict.fromkeys(asked) if not self._known[each][on].all()]
        self.runner.stream_logits(pending, on, self._remember)
        return [{name: scores[on] for name, scores in self._scores[each].items()} for each in asked]

    def try_out(self) -> None:
        """Refuse a function whose scores change when a few prompts come in a smaller, reversed batch."""
        self._check_one_token_functions()
        on = np.unique(np.linspace(0, len(self.items) - 1, TRIAL_PROMPTS).astype(int))
        batches: list[Tensor] = []
        self.runner.stream_logits([FULL], on, lambda intervention, indices, logits: batches.append(logits))
        logits = torch.cat(batches)
        by_prompt = logits.split([len(self.items[i].steps) for i in on])
        others = np.arange(len(on) - 1, 0, -1)
        for name in self.functions:
            first = self._score(name, logits, on)[others]
            again = self._score(name, torch.cat([by_prompt[i] for i in others]), on[others])
            slack = ROUNDING * np.nanmax([0.1, *np.abs(first)])
            if not np.allclose(first, again, rtol=0, atol=slack, equal_nan=True):
                raise InputError(
                    f"The function of {name!r} gave a prompt another score in another batch. Batches come in any size "
                    "and order, so make score i from logits[i] and rows[i] alone, with no sorting or randomness."
                )

    def _check_one_token_functions(self) -> None:
        """Say which functions see only one token of longer answers. Refuse them if no token tells those apart."""
        names = [name for name, takes in self._takes_answers.items() if not takes]
        continued = [item for item in self.items if item.is_continued]
        if not (names and continued):
            return
        remedy = "Give it a parameter `answers`, which holds the whole answers' log-probabilities and logits."
        if tied := [row["row"] for row in map(_row, continued) if set(row["answer_ids"]) & set(row["wrong_ids"])]:
            raise InputError(
                f"The function of {names[0]!r} sees the logits of one token, and in {row_list(sorted(tied))} no one "
                f"token tells the answers from the wrong answers. {remedy}"
            )
        for name in names:
            note(
                f"The function of {name!r} sees only the first token at which the answers differ, though "
                f"{len(continued)} of the {len(self.items)} prompts have longer ones. {remedy}"
            )

    def _remember(self, intervention: Intervention, indices: Indices, logits: ScoredLogits) -> None:
        for name, scores in self._scores[intervention].items():
            scores[indices] = self._score(name, logits, indices)
        self._known[intervention][indices] = True

    @torch.no_grad()
    def _score(self, name: str, logits: ScoredLogits, indices: Indices) -> Float[np.ndarray, " prompt"]:
        target = Target([self.items[i] for i in indices], logits.device)
        rows = [_row(item) for item in target.items]
        whole = {"answers": _answers(target, logits)} if self._takes_answers[name] else {}
        try:
            returned = self.functions[name](logits[target.deciding].float(), rows, **whole)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            fields = f" A row has {name_list(list(_row(self.items[indices[0]])))}." * isinstance(error, KeyError)
            raise InputError(f"The function of {name!r} {raised(error)}.{fields}") from error
        scores = as_numbers(returned)
        # A `squeeze()` makes one number of a batch of one.
        if scores is None or not (scores.shape == (len(indices),) or (scores.ndim, len(indices)) == (0, 1)):
            found = shown(returned) if scores is None or not scores.ndim else f"the shape {scores.shape}"
            raise InputError(
                f"The function of {name!r} must return one number for each row, and for "
                f"{counted(len(indices), 'row')} it returned {found}."
            )
        return np.where(np.isfinite(scores), scores, np.nan).reshape(-1)


def _takes_answers(function: Callable[..., Any]) -> bool:
    """Tell whether a function has a parameter `answers` that needs a value."""
    try:
        parameter = inspect.signature(function).parameters.get("answers")
    except (TypeError, ValueError):  # a built-in may have no signature
        return False
    return parameter is not None and parameter.default is parameter.empty


def as_numbers(value: Any) -> np.ndarray | None:
    """Convert a tensor, an array or a list to floats. Return None if it holds anything but real numbers."""

    def plain(part: Any) -> Any:
        return part.tolist() if isinstance(part, Tensor) else part

    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray([plain(part) for part in value] if isinstance(value, list | tuple) else plain(value))
    except (ValueError, TypeError, RuntimeError):
        return None
    return array.astype(float) if array.dtype.kind in "biuf" else None


def _row(item: TokenizedPrompt) -> dict[str, Any]:
    """Return the row that a user's function sees. Its prompt and answers are those that were run, after any repair."""
    prompt = item.prompt
    return {
        "row": prompt.row,
        **_copied(prompt.given),
        "prompt": prompt.text,
        "answer": prompt.answer[0] if len(prompt.answer) == 1 else list(prompt.answer),
        "wrong": prompt.wrong[0] if len(prompt.wrong) == 1 else list(prompt.wrong),
        "counterfactual": prompt.counterfactual,
        "template": prompt.template,
        "prompt_ids": list(item.tokens + item.common_beginning),
        "answer_ids": list(tokens_at(item.answers, len(item.common_beginning))),
        "wrong_ids": list(tokens_at(item.wrongs, len(item.common_beginning))),
    }


def _answers(target: Target, logits: ScoredLogits) -> list[dict[str, Any]]:
    """Return what a user's function sees of each prompt's whole answers."""
    logprobs = log_softmax(logits)
    right, wrong = (side.logprob(logprobs).tolist() for side in (target.answer, target.wrong))

    # Answers that differ only in their last token share their logits, of which a long list would hold many copies.
    @cache
    def along(prompt: int, forced: Tokens) -> Tensor:
        return logits[[target.cells[prompt][forced[:i]] for i in range(len(forced) + 1)]].float()

    return [
        {
            "answer_logprob": right[prompt],
            "answer_tokens": [list(answer) for answer in item.answers],
            "answer_logits": [along(prompt, answer[:-1]) for answer in item.answers],
            "wrong_logprob": wrong[prompt],
            "wrong_tokens": [list(answer) for answer in item.wrongs],
            "wrong_logits": [along(prompt, answer[:-1]) for answer in item.wrongs],
        }
        for prompt, item in enumerate(target.items)
    ]


def _copied(value: Any) -> Any:
    """Copy only dicts and lists, since a caller's row may hold any object."""
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
