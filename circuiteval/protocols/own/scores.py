"""What users' metrics and users' protocols share: running their functions, and telling those apart."""

import inspect
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ConfigDict

from circuiteval.core import InputError, Schema, digest, note, row_list, shown
from circuiteval.protocols import Findings, ProtocolSpec, RunContext, RunKind, Runs

if TYPE_CHECKING:
    from circuiteval.engine.own_scores import ScoreRunner

KINDS = {"circuit": RunKind.CIRCUIT, "knockout": RunKind.KNOCKOUT, "restored": RunKind.RESTORED}
RUNS = ("full", "empty", *KINDS)
METRIC_NAME = re.compile(r"\w[\w-]{0,59}")

Score = Callable[[Any, list[dict[str, Any]]], Any]  # from a batch's logits and rows to a number for each row


class OwnSettings(Schema):
    """What the result records of a user's protocol. The user's function has already taken them."""

    model_config = ConfigDict(extra="allow")


# A function may read any variable or file, so no hash can tell that it is unchanged, and `resume` never reuses it.
own_spec = partial(ProtocolSpec, settings=OwnSettings, inputs=lambda settings: uuid.uuid4().hex)


def check_score(name: object, score: Any) -> None:
    if not (isinstance(name, str) and METRIC_NAME.fullmatch(name)):
        raise InputError(f"{shown(name)} can't be a metric's name. Use up to 60 letters, digits, _ and -.")
    if not callable(score):
        raise InputError(f"The metric {name!r} needs a function of (logits, rows), not {shown(score)}.")


def code_hash(functions: Iterable[Any]) -> str:
    """Hash the functions' source, or else their bytecode, so that `compare` tells two of one name apart."""

    def source(function: Any) -> object:
        if isinstance(function, partial):
            return [source(function.func), repr(function.args), repr(function.keywords)]
        try:
            return inspect.getsource(function if inspect.isroutine(function) else type(function))
        except (OSError, TypeError):
            code = getattr(function, "__code__", None)
            return code and [
                code.co_code.hex(),
                code.co_names,
                [repr(c) for c in code.co_consts if not inspect.iscode(c)],
            ]

    return digest([source(function) for function in functions])


def score_runner(context: RunContext, scores: Mapping[str, Score]) -> "ScoreRunner":
    from circuiteval.engine.own_scores import ScoreRunner

    return ScoreRunner(context.runner, scores)


def scores_in(runs: Runs, run: str, name: str) -> np.ndarray:
    """Return a metric's scores in the run that has this name in `RUNS`."""
    return (runs.by_kind[KINDS[run]] if run in KINDS else getattr(runs, run))[name]


def why_no_value(context: RunContext, runs: Runs, name: str, read: Iterable[str]) -> str | None:
    """Return a reason if any prompt lacks a score. Leaving it out would give a figure of other prompts."""
    for run in read:
        if len(missing := np.flatnonzero(np.isnan(scores_in(runs, run, name)))):
            rows = row_list(sorted(context.prompts.items[i].prompt.row for i in missing))
            return f"In the {run} run, the function of {name!r} gave NaN or an infinity for {rows}."
    return None


def note_dropped_sets(findings: Findings) -> None:
    for metric in findings.metrics:
        if (random := metric.baseline) and random.dropped:
            note(
                f"{metric.id} has no value for {random.dropped} of {random.sets + random.dropped} random sets, "
                "which its baseline leaves out."
            )
