"""Pretrained models, against an independent implementation's figures and the published ones."""

import json
import os
from pathlib import Path

import pytest

from circuiteval import catalogue, compare, evaluate

pytestmark = pytest.mark.real

GOLDEN = Path(__file__).parent / "golden"
# One case for each model and for MLPs, and the two means that are easiest to get wrong. GOLDEN_ALL=1 runs every one.
USUAL = ["ioi_positions mean", "ioi_positions mean_clean", "years_with_mlps counterfactual"]
USUAL += ["smollm_arbitrary mean", "pythia_arbitrary mean", "pythia_arbitrary zero"]
USUAL += ["gpt2_found counterfactual", "pythia_found mean"]  # edges
USUAL += ["mixed_pythia mean", "edges_at mean", "heads_smollm mean"]  # neurons, positions and whole answers
CASES = {
    f"{Path(case['circuit']).stem} {case['ablation']}": case
    | {key: folder / case[key] for key in ("circuit", "prompts")}
    for folder in (GOLDEN, GOLDEN / "edges", GOLDEN / "units")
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


def test_prompts_of_ten_lengths_give_the_faithfulness_of_prompts_of_one():
    one, ten = (
        evaluate("gpt2", GOLDEN / "ioi_heads.yaml", file, "faith", settings={"baseline.sets": 0})
        for file in (GOLDEN / "lengths" / "lengths_one.csv", GOLDEN / "lengths" / "lengths_ten.csv")
    )
    assert one.metric("FAITH.normalized").value == pytest.approx(0.750, abs=2e-3)
    assert ten.metric("FAITH.normalized").value == pytest.approx(0.748, abs=2e-3)


def test_the_name_movers_pass_c20_and_are_neither_sufficient_nor_necessary():
    result = evaluate("gpt2", "ioi_name_movers", settings={"prompts.n": 40, "baseline.sets": 0})
    assert result.verdicts == {"faith": "fail", "c20": "pass"}
    assert [claim.outcome for claim in result.claims] == ["not_supported"] * 2 + ["not_tested"] * 3


def test_gpt2_by_its_alias_and_as_a_bridge_takes_the_ioi_circuit_with_its_bos():
    from transformer_lens.model_bridge import TransformerBridge

    settings = {"prompts.n": 10, "baseline.sets": 0}
    models = ("GPT2-small", TransformerBridge.boot_transformers("openai-community/gpt2", device="cpu"))
    named, booted = (evaluate(model, "ioi", protocols="faith", settings=settings) for model in models)
    assert named.provenance["bos"] and booted.provenance["bos"]
    assert booted.metric("FAITH.ld_circuit").value == pytest.approx(named.metric("FAITH.ld_circuit").value, abs=1e-4)


def test_a_model_that_cant_do_the_task_gets_no_ratio():
    result = evaluate(
        "pythia-70m", GOLDEN / "pythia_arbitrary.yaml", GOLDEN / "ioi.jsonl", settings={"baseline.sets": 0}
    )
    assert result.verdicts == {"faith": "undefined", "c20": "undefined"}
    assert result.metric("FAITH.ld_full").value == pytest.approx(-0.16, abs=0.02)


def test_on_ioi_d07_says_nothing_and_its_companion_decides():
    result = evaluate("gpt2", "ioi", protocols="d07", settings={"prompts.n": 40, "baseline.sets": 0})
    assert "The empty circuit passes too" in result.metric("D07.generalization_gap").why_uninformative
    companion = result.metric("D07.normalized_padded")
    assert companion.ci[0] > 0.6 and result.verdicts["d07"] == companion.verdict


@pytest.mark.parametrize(
    ("protocol", "heads", "metric", "value"),
    [
        ("a5", ["L2H1", "L1H11", "L5H5"], "A5.epistemic_gradient", 0.93),
        ("cm1", ["L9H10"], "CM1.normative_account", 5.1),
        ("ri3b", ["L9H9", "L5H1", "L7H2"], "RI3b.off_first_ratio", 2.43),
    ],
)
def test_the_positive_controls_pass(protocol, heads, metric, value):
    result = evaluate("gpt2", heads, protocols=protocol, settings={"baseline.sets": 1})
    found = result.metric(metric)
    assert (found.value, found.verdict, found.informative) == (pytest.approx(value, rel=0.01), "pass", True)
    if protocol == "ri3b":
        assert result.metric("RI3b.boundary_sweep").controls.ceiling == pytest.approx(1.62, abs=0.01)


def test_compare_finds_what_the_backup_name_movers_do_to_the_damage():
    roles = catalogue.option("circuit", "ioi")["roles"]
    without = {"roles": {role: members for role, members in roles.items() if role != "backup_name_mover"}}
    settings = {"prompts.n": 60, "baseline.sets": 0}
    a, b = (evaluate("gpt2", each, "ioi", "faith", settings=settings) for each in ("ioi", without))
    found = compare(a, b).difference("FAITH.damage")
    assert (found.method, found.holds_zero, bool(found.ci_templates)) == ("paired", False, True)


def test_optimal_ablation_lowers_the_held_out_kl():
    settings = {"prompts.n": 16, "circuit.positions": False, "ablation.steps": 8, "ablation.batch": 4}
    fits = evaluate("gpt2", "ioi", protocols="d08", ablation="optimal", settings=settings).tables["d08.fits"]
    assert (fits["kl_high"] < fits["kl_start_low"]).tolist() == [True, True]


@pytest.mark.slow
def test_the_circuit_for_sums_keeps_most_of_the_whole_answer_on_prompts_that_didnt_find_it():
    result = evaluate("smollm2", "sums", protocols="faith", settings={"prompts.n": 25, "baseline.sets": 0})
    assert (result.setup.prompts.seen, result.setup.prompts.multi_token) == (0, 25)
    assert result.metric("FAITH.normalized").value > 0.8
