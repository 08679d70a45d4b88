"""A protocol that is made of the `Measure`s that a user's function returns."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from circuiteval.core import InputError, listed, shown, unknown
from circuiteval.core.errors import raised
from circuiteval.protocols import Findings, ProtocolSpec, RunContext, Runs, Threshold
from circuiteval.protocols.own.measure import Measure, runs_read_by
from circuiteval.protocols.own.scores import (
    KINDS,
    OwnSettings,
    code_hash,
    note_dropped_sets,
    own_spec,
    score_runner,
    scores_in,
    why_no_value,
)
from circuiteval.stats import Resample

NO_NUMBER = "Its statistic gave NaN, or divided by 0."
# A config and a result use these keys themselves, so a value would never reach the function.
NOT_SETTINGS = ("name", "description", "only", "code_hash")


def own_protocol(
    name: str, function: Callable[..., Any], given: Mapping[str, Any], description: object, prefix: str
) -> tuple[ProtocolSpec, OwnSettings]:
    """Return the protocol that a user's function describes. `given` are its settings, under the config's `prefix`."""
    settings = _settings(function, given, prefix)
    measures = _measures(name, function, given)
    bounds = {each.name: [_float(each.at_least), _float(each.at_most)] for each in measures}
    thresholds = {short: Threshold(*pair) for short, pair in bounds.items() if pair != [None, None]}
    # A partial has the docstring of its class.
    words = (inspect.getdoc(function) or "") if inspect.isroutine(function) else ""
    spec = own_spec(
        id=name,
        title=f"{name.upper()}: own protocol",
        question=str(description or ""),
        shows=listed([f"its {short} is {threshold}" for short, threshold in thresholds.items()]),
        does_not_show="anything beyond what its own code measures" if thresholds else "",
        method=" ".join(words.split("\n\n")[0].split()) or f"We ran {name.upper()}, a protocol of our own.",
        counted=bool(thresholds),
        run=partial(_run, measures),
        gates=lambda _: {f"{name.upper()}.{short}": threshold for short, threshold in thresholds.items()},
    )
    code = code_hash([function, *(part for each in measures for part in (each.score, each.statistic))])
    return spec, OwnSettings.model_validate(settings | {"code_hash": code})


def declared_settings(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the function's named parameters, with their defaults."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise InputError(f"{shown(function)} can't be a protocol. Write a function that returns Measures.") from None
    named = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    if taken := [each.name for each in named if each.name in NOT_SETTINGS]:
        raise InputError(f"A protocol can't have a setting called {taken[0]!r}. Rename that parameter of its function.")
    return {each.name: each.default for each in named}


def _settings(function: Callable[..., Any], given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return the function's parameters with their values, in a form that a result can store."""
    named = declared_settings(function)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in inspect.signature(function).parameters.values())
    if (extra := given.keys() - named.keys()) and not takes_any:
        if not named:
            raise InputError(f"Unknown key '{prefix}{min(extra)}'. The protocol's function takes no settings.")
        raise unknown("key", prefix + min(extra), [prefix + key for key in named])
    values = named | dict(given)
    if missing := [key for key, value in values.items() if value is inspect.Parameter.empty]:
        raise InputError(f"{prefix}{missing[0]} needs a value. Set it, or give that parameter a default.")
    stored = to_jsonable_python(values, fallback=shown)
    return {
        key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in stored.items()
    }


def _measures(name: str, function: Callable[..., Any], given: Mapping[str, Any]) -> list[Measure]:
    try:
        returned = function(**deepcopy(dict(given)))
        measures = [returned] if isinstance(returned, Measure) else returned
        measures = list(measures) if inspect.isgenerator(measures) else measures
    except InputError as error:
        raise InputError(f"Protocol {name!r}: {error}") from error
    except Exception as error:
        raise InputError(f"Protocol {name!r} {raised(error)}.") from error
    if not (isinstance(measures, list | tuple) and measures and all(isinstance(each, Measure) for each in measures)):
        raise InputError(f"Protocol {name!r} must return a Measure or a list of them, not {shown(measures)}.")
    names = [each.name for each in measures]
    if twice := [each for each in names if names.count(each) > 1]:
        raise InputError(f"Protocol {name!r} has two Measures called {twice[0]!r}. Rename one.")
    return list(measures)


def _run(measures: Sequence[Measure], context: RunContext, settings: OwnSettings, findings: Findings) -> None:
    runner = score_runner(context, {each.name: each.score for each in measures})
    runner.try_out()
    read = {each.name: runs_read_by(each) for each in measures}
    kinds = [kind for run, kind in KINDS.items() if any(run in runs for runs in read.values())]
    evidence = context.compare(*kinds, runner=runner)
    for each in measures:
        metric_id = f"{findings.protocol.upper()}.{each.name}"
        statistic = partial(_resampled, each, read[each.name])
        if reason := why_no_value(context, evidence.own, each.name, read[each.name]):
            findings.undefined(metric_id, reason)
        else:
            _require_any_order(each, {run: scores_in(evidence.own, run, each.name) for run in read[each.name]})
            findings.compare(metric_id, statistic, evidence, smooth=each.smooth, why_undefined=NO_NUMBER)
    note_dropped_sets(findings)
    columns = {f"{name}_{run}": scores_in(evidence.own, run, name) for name, runs in read.items() for run in runs}
    findings.tables["prompts"] = context.prompt_table(columns)


def _resampled(measure: Measure, read: Sequence[str], runs: Runs, resample: Resample) -> np.ndarray:
    """Call the user's statistic once for each resample, on the rows drawn, since it knows nothing of resampling."""
    scores = {run: scores_in(runs, run, measure.name) for run in read}
    # A comparison, such as `circuit > 0`, would hide a NaN.
    if any(np.isnan(each).any() for each in scores.values()):
        return np.full(len(resample.counts), np.nan)
    every = np.arange(resample.counts.shape[1])
    return np.array([_value(measure, scores, every.repeat(counts.astype(int))) for counts in resample.counts])


def _require_any_order(measure: Measure, scores: Mapping[str, np.ndarray]) -> None:
    rows = np.arange(len(next(iter(scores.values()))))
    first, *others = (_value(measure, scores, order) for order in (rows, rows[::-1], np.roll(rows, 1)))
    if not np.allclose(others, first, equal_nan=True):
        raise InputError(
            f"The statistic of {measure.name!r} changes with the order of the prompts, so resampling would mislead. "
            "Compute it from its arguments alone, and put whatever is known of each prompt into the score."
        )


def _value(measure: Measure, scores: Mapping[str, np.ndarray], rows: np.ndarray) -> float:
    try:
        with np.errstate(all="ignore"):
            value = measure.statistic(**{run: each[rows] for run, each in scores.items()})
    except ZeroDivisionError:
        return math.nan
    except Exception as error:
        raise InputError(f"The statistic of {measure.name!r} {raised(error)}.") from error
    number = value.item() if getattr(value, "ndim", None) == 0 and not np.ma.is_masked(value) else value
    if not isinstance(number, Real):
        raise InputError(f"The statistic of {measure.name!r} must return one number, not {shown(value)}.")
    return float(number)


def _float(bound: float | None) -> float | None:
    return None if bound is None else float(bound)
