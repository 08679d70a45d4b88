"""Brings the record of an earlier release up to today's format. The file itself is never changed."""

import re
import shlex
from typing import Any

Record = dict[str, Any]

# Metrics whose meaning changed with their protocol's version, so that two versions of them can't be compared.
REDEFINED_METRICS = ("A5.gradient_slope", "boundary.flagged")

# What earlier versions stored only as words.
THRESHOLD = re.compile(r">= (?P<least>.+)|<= (?P<most>.+)|in \[(?P<low>.+), (?P<high>.+)\]")
FLAG = re.compile(
    r"(?:(?P<kind>Breaks|Brittle|Confidently wrong|Refused|Suppressed): )?(?P<text>.*)(?:\n(?P<command>(?s:.*)))?"
)
SET_ASIDE = re.compile(
    r".*?\b(dropped from|left out|kept out|became prompts|figure is of the other)\b.*?(?=: |\.( |$))"
)
ROW_FAULT = re.compile(r"\. ([A-Z][^.:]*) in prompt rows? \d")

# How these ablations treated a small group up to version 2, which the methods of such a result must still tell.
GROUPED_ABLATIONS = ("mean", "mean_clean", "resample")
SMALL_GROUPS = (
    "Where fewer than five prompts had the same template and length, the ablation drew on the whole set instead, "
    "aligned from the end."
)

# Keys of the provenance that may be absent, by a key of the part that they belong to. Version 2 can lack even its
# own, since its D01 copied the provenance and config of the results that it read.
ADDED_KEYS = {
    "model": ("d_model", "d_mlp", "parallel", "edit", "edit_description"),
    "prompts_hash": (
        *("prompts_multi_token", "prompts_aligned", "prompts_seen", "prompt_families"),
        *("excluded_hash", "fitted_hash", "fitted_n", "ablation_hash", "most_peers"),
    ),
}


def migrate(record: Record) -> None:
    """Apply every step from the record's version on, in place."""
    for step in (from_version_1, from_version_2)[record["schema_version"] - 1 :]:
        step(record)


def from_version_1(record: Record) -> None:
    """Type the thresholds, flags and command, which were text alone, and name the universe, which was a number."""
    provenance = record["provenance"]
    record["universe"] = None
    if "circuit_nodes" in provenance:
        has_mlps = provenance["universe"] > provenance["n_layers"] * provenance["n_heads"]
        record["universe"] = "heads_and_mlps" if has_mlps else "heads"
    record["arguments"] = shlex.split(provenance["command"])[3:] if provenance.get("command") else None
    record["claims"] = []
    for metric in record["metrics"]:
        metric["passes_at"] = None
        if text := metric["threshold"]:
            if not (found := THRESHOLD.fullmatch(text)):
                raise ValueError(f"{text!r} is no threshold")
            metric["passes_at"] = {"low": found["least"] or found["low"], "high": found["most"] or found["high"]}
    for name, info in record["protocols"].items():
        info["flagged"] = [parts.groupdict() for parts in map(FLAG.match, info.get("flags", [])) if parts]
        if name == "patching" and info["settings"].get("mlps"):
            info["universe"] = "heads_and_mlps"
    for table in record["tables"].values():
        _fill(table, rows=None, hash=None)


def from_version_2(record: Record) -> None:
    """List each metric's baselines, type what only the wording of caveats told, and fill in what wasn't recorded."""
    provenance = record["provenance"]
    _fill(record, method_notes=[])
    tests = [claim["test"] for claim in record["claims"] if claim.get("test")]
    for metric in (*record["metrics"], *tests):
        metric["baselines"] = [each for each in (metric["baseline"], metric.get("second_baseline")) if each]
    for caveat in record["caveats"]:
        if found := SET_ASIDE.match(caveat["text"]):
            caveat["set_aside"] = f"{found[0].replace('prompts.fresh', 'We')}."
    if "prompts_hash" in provenance:
        of_run = [caveat["text"] for caveat in record["caveats"] if caveat["protocol"] is None]
        faults = [fault for text in of_run for fault in ROW_FAULT.findall(text)]
        _fill(provenance, prompts_dropped_because=faults if provenance["prompts_dropped"] else [])
        _fill(provenance, prompts_scoring="first_token")
        if provenance["ablation"] in GROUPED_ABLATIONS:
            record["method_notes"].append({"protocol": None, "text": SMALL_GROUPS})
    for part, keys in ADDED_KEYS.items():
        if part in provenance:
            _fill(provenance, **dict.fromkeys(keys))
    if record["universe"]:
        _fill(provenance, match=record["config"]["baseline"]["match"])
    if config := record["config"]:
        _fill(config["circuit"], top_edges=None, select=None)
        _fill(config["prompts"], domain=None, counterfactual=None)
        _fill(config["wandb"], text=False)
    else:  # a sweep's job whose config was refused
        _fill(provenance, created="", command=None, versions={}, seed=None, resamples=None)


def _fill(stored: Record, **missing: Any) -> None:
    for key, value in missing.items():
        stored.setdefault(key, value)
