"""Stored results to report on, and reading what was made of them."""

import re
from copy import deepcopy
from dataclasses import replace
from functools import cache
from html import unescape
from pathlib import Path

from circuiteval.results import ProtocolInfo, verdict_of
from circuiteval.results.setup import Setup
from circuiteval.results.store import load_result, save_result

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "result_v1"
VERSION_1_PLOTS = [
    *("categories", "circuit", "epistemic_gradient", "gates_1", "gates_2"),
    *("layer_by_head", "nll_profile", "reliability", "restoration"),
]
HOSTILE = ("<script>alert(1)</script>", "=1+1", "${oc.env:HOME}", r"$\nope{$ [red]")


@cache
def _version_1():
    return load_result(VERSION_1)


def stored(*protocols):
    """Return the version 1 result, with only these protocols where any are named."""
    result = deepcopy(_version_1())
    kept = protocols or list(result.verdicts)
    return replace(
        result,
        verdicts={name: result.verdicts[name] for name in kept},
        protocols={name: result.protocols[name] for name in kept},
        metrics=[metric for metric in result.metrics if metric.protocol in kept],
        caveats=[caveat for caveat in result.caveats if caveat.protocol in kept],
        tables={name: table for name, table in result.tables.items() if name.partition(".")[0] in kept},
        folder=None,
    )


def recorded(result, **provenance):
    """Change the result's set-up to what these keys of a stored `provenance` say, and return the result."""
    universe = provenance.pop("universe", result.universe)
    result.setup = Setup.from_provenance(result.provenance | provenance, universe)
    return result


def with_own(result, custom=("margin",)):
    """Return the result with a user's own metrics, and a protocol of theirs that has no gate."""
    like = replace(result.metrics[0], passes_at=None, verdict="info", borderline=False)
    parts = ("full", "empty", "circuit", "knockout", "normalized")
    ids = {"custom": [f"CUSTOM.{name}.{part}" for name in custom for part in parts], "mine": ["MINE.score"]}
    for protocol, own in ids.items():
        result.metrics += [replace(like, id=each, protocol=protocol) for each in own]
        result.verdicts[protocol] = "info"
        result.protocols[protocol] = ProtocolInfo(protocol.title(), settings={"top_k": 7})
    return result


def saved(result, folder):
    save_result(result, folder)
    return folder


def job(ablation, faithfulness, **overrides):
    """Return a FAITH job of a sweep, whose completeness is 0.9."""
    result = stored("faith")
    values = {"FAITH.faithfulness": faithfulness, "FAITH.completeness": 0.9}
    for i, metric in enumerate(result.metrics):
        if (value := values.get(metric.id)) is not None:
            verdict = "pass" if metric.passes_at.passes(value) else "fail"
            ci = (value - 0.01, value + 0.01)
            result.metrics[i] = replace(metric, value=value, ci=ci, verdict=verdict, borderline=False)
    result.verdicts["faith"] = verdict_of(result.metrics)
    result.config["ablation"] = {"name": ablation}
    result.choices |= {"ablation": ablation, "protocol": "faith"}
    return recorded(
        result,
        sweep="sweep-1",
        overrides={"ablation": ablation, **overrides},
        ablation=ablation,
        reference="none" if ablation == "zero" else "counterfactuals",
    )


def saved_sweep(folder, jobs=None):
    for number, result in enumerate(jobs or [job("mean", 0.9), job("zero", -0.125)]):
        save_result(result, folder / str(number))
    return folder


def page_text(folder):
    body = (folder / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())
