"""Protocols made of a user's functions: CUSTOM of those in `evaluate(metrics=...)`, and others of `Measure`s."""

import inspect
import math
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import ConfigDict
from pydantic_core import to_jsonable_python

from circuiteval.core import InputError, Schema, digest, listed, note, row_list, shown, unknown
from circuiteval.core.errors import raised
from circuiteval.protocols import Findings, ProtocolSpec, RunContext, RunKind, Runs, Threshold
from circuiteval.protocols.framework.runs import gap_sign, normalized
from circuiteval.protocols.own.measure import KINDS, Measure, Score, check_score, runs_read_by
from circuiteval.stats import Resample

if TYPE_CHECKING:
    from circuiteval.engine.own_scores import ScoreRunner

CUSTOM = "custom"
NO_NUMBER = "Its statistic gave NaN, or divided by 0."
# A config and a result use these keys themselves, so a value would never reach the function.
NOT_SETTINGS = ("name", "description", "only", "code_hash")


class OwnSettings(Schema):
    """What the result records of a user's protocol. The user's function has already taken them."""

    model_config = ConfigDict(extra="allow")


# A function may read any variable or file, so no hash can tell that it is unchanged, and `resume` never reuses it.
_own_spec = partial(ProtocolSpec, settings=OwnSettings, inputs=lambda settings: uuid.uuid4().hex)


def custom_metrics(metrics: Mapping[str, Score]) -> tuple[ProtocolSpec, OwnSettings]:
    """Return the protocol that reports these functions' means, and its settings."""
    for name, score in metrics.items():
        check_score(name, score)
    spec = _own_spec(
        id=CUSTOM,
        title="CUSTOM: own metrics",
        question="What do the circuit alone and the model without it score on these metrics?",
        method=f"We scored the logits with our own functions ({listed(list(metrics))}), and took the mean "
        "over prompts for the full model, the empty circuit, the circuit alone and the model with the circuit ablated. "
        "The normalised score is 0 for the empty circuit and 1 for the full model.",
        counted=False,
        run=partial(_run_custom, metrics),
        # It takes the weights, but a mistake in a function then shows before the other protocols have run.
        check=lambda context, settings: _score_runner(context, metrics).try_out(),
    )
    return spec, OwnSettings.model_validate({"code_hash": _code_hash(metrics.values())})


def own_protocol(
    name: str, function: Callable[..., Any], given: Mapping[str, Any], description: object, prefix: str
) -> tuple[ProtocolSpec, OwnSettings]:
    """Return the protocol that a user's function describes. `given` are its settings, under the config's `prefix`."""
    settings = _settings(function, given, prefix)
    measures = _measures(name, function, given)
    thresholds = {each.name: threshold for each in measures if (threshold := _threshold_of(each)).bounds}
    # A partial has the docstring of its class.
    words = (inspect.getdoc(function) or "") if inspect.isroutine(function) else ""
    spec = _own_spec(
        id=name,
        title=f"{name.upper()}: own protocol",
        question=str(description or ""),
        shows=listed([f"its {short} is {threshold}" for short, threshold in thresholds.items()]),
        does_not_show="anything beyond what its own code measures" if thresholds else "",
        method=" ".join(words.split("\n\n")[0].split()) or f"We ran {name.upper()}, a protocol of our own.",
        counted=bool(thresholds),
        run=partial(_run_measures, measures),
        gates=lambda _: {f"{name.upper()}.{short}": threshold for short, threshold in thresholds.items()},
    )
    code = _code_hash([function, *(part for each in measures for part in (each.score, each.statistic))])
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


def _run_custom(metrics: Mapping[str, Score], context: RunContext, settings: OwnSettings, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT, RunKind.KNOCKOUT, runner=_score_runner(context, metrics))
    runs = evidence.own
    columns = {}
    for name in metrics:
        why = partial(_why_no_value, context, runs, name)
        for run in ("full", "empty", "circuit", "knockout"):
            columns[f"{name}_{run}"] = scores = _scores_in(runs, run, name)
            metric_id = f"CUSTOM.{name}.{run}"
            if reason := why([run]):
                findings.undefined(metric_id, reason)
            elif run in ("full", "empty"):
                findings.mean(metric_id, scores, context.sample)
            else:
                findings.compare(metric_id, partial(_mean_score, run, name), evidence)
        no_share = why(["full", "empty", "circuit"])
        if not no_share and not gap_sign(runs, context.sample, context.seed, name):
            no_share = f"The full and the empty run don't clearly differ in {name}, so there is no scale between them."
        share = partial(normalized, name=name)
        findings.compare(f"CUSTOM.{name}.normalized", share, evidence, undefined_reason=no_share)
    _note_dropped_sets(findings)
    findings.tables["prompts"] = context.prompt_table(columns)


def _mean_score(run: str, name: str, runs: Runs, resample: Resample) -> np.ndarray:
    return resample.mean(_scores_in(runs, run, name))


def _run_measures(measures: Sequence[Measure], context: RunContext, settings: OwnSettings, findings: Findings) -> None:
    runner = _score_runner(context, {each.name: each.score for each in measures})
    runner.try_out()
    read = {each.name: runs_read_by(each) for each in measures}
    kinds = [kind for run, kind in KINDS.items() if any(run in runs for runs in read.values())]
    evidence = context.compare(*kinds, runner=runner)
    for each in measures:
        metric_id = f"{findings.protocol.upper()}.{each.name}"
        statistic = partial(_resampled, each, read[each.name])
        if reason := _why_no_value(context, evidence.own, each.name, read[each.name]):
            findings.undefined(metric_id, reason)
        else:
            _require_any_order(each, {run: _scores_in(evidence.own, run, each.name) for run in read[each.name]})
            findings.compare(metric_id, statistic, evidence, smooth=each.smooth, why_undefined=NO_NUMBER)
    _note_dropped_sets(findings)
    columns = {f"{name}_{run}": _scores_in(evidence.own, run, name) for name, runs in read.items() for run in runs}
    findings.tables["prompts"] = context.prompt_table(columns)


def _resampled(measure: Measure, read: Sequence[str], runs: Runs, resample: Resample) -> np.ndarray:
    """Call the user's statistic once for each resample, on the rows drawn, since it knows nothing of resampling."""
    scores = {run: _scores_in(runs, run, measure.name) for run in read}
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


def _threshold_of(measure: Measure) -> Threshold:
    return Threshold(*(None if bound is None else float(bound) for bound in (measure.at_least, measure.at_most)))


def _code_hash(functions: Iterable[Any]) -> str:
    """Hash the functions' source, or else their bytecode, so that `compare` tells two of one name apart."""

    def source(function: Any) -> object:
        if isinstance(function, partial):
            return [source(function.func), repr(function.args), repr(function.keywords)]
        try:
            return inspect.getsource(function if inspect.isroutine(function) else type(function))
        except (OSError, TypeError):
            code = getattr(function, "__code__", None)
            constants = code and [repr(each) for each in code.co_consts if not inspect.iscode(each)]
            return code and [code.co_code.hex(), code.co_names, constants]

    return digest([source(function) for function in functions])


def _score_runner(context: RunContext, scores: Mapping[str, Score]) -> "ScoreRunner":
    from circuiteval.engine.own_scores import ScoreRunner

    return ScoreRunner(context.runner, scores)


def _scores_in(runs: Runs, run: str, name: str) -> np.ndarray:
    """Return a metric's scores in the run that has this name in `RUNS`."""
    return (runs.by_kind[KINDS[run]] if run in KINDS else getattr(runs, run))[name]


def _why_no_value(context: RunContext, runs: Runs, name: str, read: Iterable[str]) -> str | None:
    """Return a reason if any prompt lacks a score. Leaving it out would give a figure of other prompts."""
    for run in read:
        if len(missing := np.flatnonzero(np.isnan(_scores_in(runs, run, name)))):
            rows = row_list(sorted(context.prompts.items[i].prompt.row for i in missing))
            return f"In the {run} run, the function of {name!r} gave NaN or an infinity for {rows}."
    return None


def _note_dropped_sets(findings: Findings) -> None:
    for metric in findings.metrics:
        if (random := metric.baseline) and random.dropped:
            some = f"{random.dropped} of {random.sets + random.dropped}"
            note(f"{metric.id} has no value for {some} random sets, which its baseline leaves out.")
