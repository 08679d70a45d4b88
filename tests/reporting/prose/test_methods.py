from dataclasses import replace

import pytest

from circuiteval import Metric, evaluate
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.framework.registry import defaults_of, protocols
from circuiteval.reporting.prose.methods import methods_of
from circuiteval.reporting.prose.protocol_prose import settings_in_words
from circuiteval.results.sweep import Sweep
from tests import tiny
from tests.command_line import rows_of
from tests.engine.helpers import UNFITTED, ablation
from tests.protocols.evals.helpers import facts_it_knows
from tests.reporting.helpers import job, recorded, stored, with_own


def test_every_choice_is_stated():
    result = stored()
    made = result.provenance
    text = methods_of(result)
    expected = [
        "tiny, which has 3 layers of 4 heads. It ran in float32",
        f"the model's revision is {made['revision']}",
        "with a beginning-of-sequence token",
        f"the circuit's hash is {made['circuit_hash']}",
        "L0H1, L1H2 and L2H0 at every position",
        "3 of 12 heads. Under ablation, all MLPs still run",
        "24 prompts from prompts.jsonl.",
        f"the prompts' hash is {made['prompts_hash']}",
        "mean at the same position over the counterfactual prompts",
        "logsumexp of the answer logits",
        "95% percentile bootstrap intervals from 2000 resamples",
        "drawn uniformly",
        "the circuit was compared with 20 sets.",
        "passes if faithfulness is at least 0.8 and completeness is at least 0.8",
        "We used 10 bins",
        "from the seed 0",
        "on cpu, with the fast engine",
        *(f"{name} {version}" for name, version in made["versions"].items()),
        *(info.method for info in result.protocols.values()),
    ]
    assert [phrase for phrase in expected if phrase not in text] == []


def test_other_choices_are_stated_as_they_were():
    result = stored("faith")
    nodes = {"L0H1": ["S2", "END"], "M1": []}
    recorded(result, universe="heads_and_mlps", bos=False, circuit_nodes=nodes, prompts_dropped=1)
    recorded(result, reference="prompts", engine="hooks", match="layer")
    result.config["circuit"] |= {"top_k": 2, "positions": False}
    expected = [
        "without a beginning-of-sequence token",
        "consists of L0H1 at S2 and END; M1 at every position, counting from 0.",
        "top 2 nodes of a ranking",
        "were ignored",
        "out of 12 heads and 3 MLPs",
        "after dropping 1 invalid row",
        "over the other prompts",
        "from the same layers",
        "with the hooks engine.",
    ]
    assert [phrase for phrase in expected if phrase not in methods_of(result)] == []


@pytest.mark.slow
def test_dropped_rows_are_stated_with_their_reason(tiny_model):
    rows = rows_of(tiny.solved_prompts())
    rows[3]["counterfactual"] = rows[5]["counterfactual"] = None
    settings = {"prompts.on_invalid": "drop", "baseline.sets": 0, "ablation.steps": 1}
    text = methods_of(evaluate(tiny_model, ["L0H1"], rows, "c22", "optimal", settings=settings))
    assert "11 prompts of our own, after dropping 2 invalid rows (there is no counterfactual)." in text
    assert "The constants were fitted on 11 of the rows, and every figure is of the other 11." in text
    assert "inline" not in text


@pytest.mark.slow
def test_facts_that_no_figure_is_of_are_stated_without_the_examples(tiny_model):
    facts = facts_it_knows(6)
    facts[0] = facts[0] | {"answer": "ba ba ba"}
    text = methods_of(evaluate(tiny_model, protocols="boundary", settings={"protocol.facts": facts}))
    assert "1 of 6 facts are unknown to the model, and kept out of the means." in text
    assert facts[0]["prompt"] not in text


@pytest.mark.parametrize("spec", protocols().values(), ids=protocols())
def test_each_default_of_a_built_in_protocol_has_words_of_its_own(spec):
    settings = spec.settings.model_construct(**defaults_of(spec.id))
    thresholds = [
        *spec.gates(settings).items(),
        *((id, each.threshold) for id, each in spec.companions(settings).items()),
    ]
    judged = [Metric(id, 0.0, passes_at=passes_at, protocol=spec.id) for id, passes_at in thresholds]
    assert "We set its" not in settings_in_words(spec.id, defaults_of(spec.id), judged, "edges")


def test_a_users_protocol_has_its_settings_by_name():
    assert "We set its top k to 7." in methods_of(with_own(stored("faith")))


def test_a_protocol_that_crashed_is_not_described():
    result = stored("faith", "c20")
    result.protocols["c20"] = replace(result.protocols["c20"], error="It crashed.")
    assert result.protocols["c20"].method not in methods_of(result)
    assert result.protocols["faith"].method in methods_of(result)


@pytest.mark.parametrize("counterfactuals", [True, False])
def test_every_ablation_has_words_for_each_reference(counterfactuals):
    prompts = tokenize_prompts(tiny.prompts(counterfactuals=counterfactuals), tiny.tokenizer())
    usable = [method for method in UNFITTED if counterfactuals or method != "counterfactual"]
    assert all(ablation(method).reference(prompts) in UNFITTED[method].becomes for method in usable)


def test_a_sweep_says_what_is_shared_once_and_where_the_rest_holds():
    text = methods_of(Sweep([job(name, 0.9, seed=seed) for name in ("mean", "zero") for seed in "01"]))
    assert text.startswith("We varied the ablation (mean and zero) and the seed (0 and 1). We evaluated")
    assert text.count("We evaluated") == 1
    assert "Where the ablation was zero, an ablated node's output was replaced by zero." in text
    assert "Where the ablation was mean, an ablated node's output was replaced by its mean" in text
