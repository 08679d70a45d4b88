"""Prints a sweep's claims, and its verdicts with the share of random sets that pass, as docs/findings.md has them."""

import argparse
from pathlib import Path

from circuiteval import Result
from circuiteval.reporting.prose import run_view
from circuiteval.results import Claim
from circuiteval.results.store import load_results
from circuiteval.results.sweep import Sweep


def cell(result: Result, protocol: str) -> str:
    verdict = result.verdicts.get(protocol, "not run")
    share = run_view.random_pass_rate(result, protocol)
    shown = "**pass**" if verdict == "pass" else verdict
    return shown + ("" if share is None else f" {share:.0%}")


def claim_cell(claim: Claim) -> str:
    shown = claim.outcome.replace("_", " ")
    marks = "\\*" * claim.on_these_templates + ", overshoots" * claim.overshoots
    return (f"**{shown}**" if claim.outcome == "supported" else shown) + marks


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("folder", type=Path)
    results, skipped = load_results(parser.parse_args().folder)
    sweep = Sweep(results)
    if skipped or sweep.failed:
        raise SystemExit("Some of the sweep's jobs are damaged or unfinished. Repeat it with resume=true.")
    print("| | " + " | ".join(f"`{' '.join(sweep.setting(result))}`" for result in results) + " |")
    print("|---" * (len(results) + 1) + "|")
    for claims in zip(*(result.claims for result in results), strict=True):
        print(f"| {claims[0].name.capitalize()} | {' | '.join(map(claim_cell, claims))} |")
    for protocol in (survival.name for survival in sweep.protocols):
        label = next(result.protocols[protocol].label for result in results if protocol in result.protocols)
        cells = [label, *(cell(result, protocol) for result in results)]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
