"""Brings the record of an earlier release up to today's format. The file itself is never changed."""

import re
import shlex
from typing import Any

THRESHOLD = re.compile(r">= (?P<least>.+)|<= (?P<most>.+)|in \[(?P<low>.+), (?P<high>.+)\]")
FLAG = re.compile(
    r"(?:(?P<kind>Breaks|Brittle|Confidently wrong|Refused|Suppressed): )?(?P<text>.*)(?:\n(?P<command>(?s:.*)))?"
)
SET_ASIDE = re.compile(
    r".*?\b(dropped from|left out|kept out|became prompts|figure is of the other)\b.*?(?=: |\.( |$))"
)
# Metrics whose meaning changed with their protocol's version, so that two versions of them can't be compared.
REDEFINED_METRICS = ("A5.gradient_slope", "boundary.flagged")


def from_version_2(record: dict[str, Any]) -> None:
    """Give caveats their kind, which version 2 told by their wording."""
    for caveat in record["caveats"]:
        if found := SET_ASIDE.match(caveat["text"]):
            caveat["set_aside"] = f"{found[0].replace('prompts.fresh', 'We')}."


def from_version_1(record: dict[str, Any]) -> None:
    """Version 1 held thresholds, flags and the command as text alone, and the universe as a number."""
    made = record["provenance"]
    if "circuit_nodes" in made:
        record["universe"] = "heads_and_mlps" if made["universe"] > made["n_layers"] * made["n_heads"] else "heads"
    if made.get("command"):
        record["arguments"] = shlex.split(made["command"])[3:]
    for metric in record["metrics"]:
        if text := metric.get("threshold"):
            if not (found := THRESHOLD.fullmatch(text)):
                raise ValueError(f"{text!r} is no threshold")
            metric["passes_at"] = {"low": found["least"] or found["low"], "high": found["most"] or found["high"]}
    for name, info in record["protocols"].items():
        info["flagged"] = [parts.groupdict() for parts in map(FLAG.match, info.get("flags", [])) if parts]
        if name == "patching" and info["settings"].get("mlps"):
            info["universe"] = "heads_and_mlps"
