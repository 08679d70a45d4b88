"""Pretrained models, against an independent implementation's figures and the published ones."""

import json
import os
from pathlib import Path

import pytest

from circuiteval import evaluate

pytestmark = pytest.mark.real

GOLDEN = Path(__file__).parent / "golden"
# One case for each model and for MLPs, and the two means that are easiest to get wrong. GOLDEN_ALL=1 runs every one.
USUAL = ["ioi_positions mean", "ioi_positions mean_clean", "years_with_mlps counterfactual"]
USUAL += ["smollm_arbitrary mean", "pythia_arbitrary mean", "pythia_arbitrary zero"]
USUAL += ["gpt2_found counterfactual", "pythia_found mean"]  # edges
CASES = {
    f"{Path(case['circuit']).stem} {case['ablation']}": case
    | {key: folder / case[key] for key in ("circuit", "prompts")}
    for folder in (GOLDEN, GOLDEN / "edges")
    for case in json.loads((folder / "expected.json").read_text())
}


@pytest.mark.parametrize("name", CASES if os.environ.get("GOLDEN_ALL") else USUAL)
def test_golden_figures(name):
    case = CASES[name]
    protocols = sorted({metric.partition(".")[0].lower() for metric in case["expect"]})
    settings = {"model.bos": case["bos"], "baseline.sets": 0, "engine": "fast"}
    result = evaluate(
        case["model"],
        case["circuit"],
        case["prompts"],
        protocols,
        case["ablation"],
        settings=settings,
    )
    # Pythia's float32 attention differs between implementations.
    tolerance = 2e-2 if "pythia" in case["model"] else 2e-3
    for metric, expected in case["expect"].items():
        near = None if expected is None else pytest.approx(expected, rel=tolerance, abs=tolerance)
        assert result.metric(metric).value == near, metric


def test_the_name_movers_pass_c20_with_the_caveat_and_fail_faith():
    result = evaluate("gpt2", "ioi_name_movers", settings={"prompts.n": 40, "baseline.sets": 0})
    assert result.verdicts == {"faith": "fail", "c20": "pass"}
    assert any("can't compute them itself" in caveat.text for caveat in result.caveats)


def test_a_model_that_cant_do_the_task_gets_no_ratio():
    result = evaluate(
        "pythia-70m", GOLDEN / "pythia_arbitrary.yaml", GOLDEN / "ioi.jsonl", settings={"baseline.sets": 0}
    )
    assert result.verdicts == {"faith": "undefined", "c20": "undefined"}
    assert result.metric("FAITH.ld_full").value == pytest.approx(-0.16, abs=0.02)
