"""A new family, the first Gemma, is declared by one row here and nowhere else."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from circuiteval import InputError, evaluate
from circuiteval.models import families
from tests import tiny
from tests.command_line import rows_of
from tests.models.families import Layout
from tests.models.oracle import EdgeOracle
from tests.models.test_families import EDGES, edge_runs, in_groups, lds

pytestmark = pytest.mark.slow

ROW = families.Family("Gemma", families.OFFSET_RMS_NORM)


def gemma(num_key_value_heads=2):
    shape = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 8, "vocab_size": len(tiny.hf_tokenizer())}
    heads = {"num_attention_heads": tiny.HEADS, "num_key_value_heads": num_key_value_heads}
    torch.manual_seed(0)
    config = transformers.GemmaConfig(num_hidden_layers=tiny.LAYERS, **shape, **heads)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model.config.architectures = [type(model).__name__]
    return tiny.scrambled(model)


def faith(circuit, prompts, engine):
    given = gemma(), circuit, rows_of(prompts), "faith", "counterfactual"
    return evaluate(*given, tokenizer=tiny.hf_tokenizer(), settings={"engine": engine, "baseline.sets": 0})


def test_without_its_row_edges_are_refused():
    with pytest.raises(InputError, match="doesn't know the gemma architecture"):
        faith(EDGES, tiny.prompts(n=6), "hooks")


@pytest.mark.parametrize("engine", ["hooks", "fast"])
def test_with_its_row_faith_equals_torchs_own_hooks_for_edges_and_for_nodes(monkeypatch, engine):
    monkeypatch.setitem(families.FAMILIES, "gemma", ROW)
    oracle = EdgeOracle(Layout(gemma))
    prompts = tiny.solved_prompts(lambda tokens: SimpleNamespace(logits=oracle.logprobs(tokens)), n=6)
    nodes = ["L0H1", "L1H2", "M1"]

    def node_runs(tokens, counterfactuals):
        ablated = oracle.outputs(counterfactuals)
        circuit = oracle.with_nodes(tokens, lambda name, live: live if name in ["input", *nodes] else ablated[name])
        return {"full": oracle.logprobs(tokens), "circuit": circuit}

    for circuit, runs in ((EDGES, partial(edge_runs, oracle)), (nodes, node_runs)):
        ld = {name: lds(run, prompts) for name, run in in_groups(prompts, runs).items()}
        assert np.abs(ld["circuit"] - ld["full"]).max() > 0.01
        result = faith(circuit, prompts, engine)
        assert result.setup.engine.name == engine
        table = result.tables["faith.prompts"].sort_values("row")
        np.testing.assert_allclose(table["ld_circuit"], ld["circuit"], atol=1e-4)
        want = ld["circuit"].mean() / ld["full"].mean()
        assert result.metric("FAITH.faithfulness").value == pytest.approx(want, abs=1e-4)
