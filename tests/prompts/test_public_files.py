"""Real tokenizers on the golden prompts, and on other tools' files where those are at hand."""

from pathlib import Path

import pytest
import torch

from circuiteval.circuits import Node, choose, place
from circuiteval.circuits.readers.files import read_circuit
from circuiteval.core.errors import InputError
from circuiteval.models.info import ModelInfo
from circuiteval.prompts.readers.files import read_prompts
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests.prompts.templates.measure import GPT2, last_logits, tokenizer_of

GOLDEN = Path(__file__).parents[1] / "golden"
PUBLIC = Path(__file__).parents[3] / "shared" / "public"
needs_public = pytest.mark.skipif(not PUBLIC.is_dir(), reason="other tools' files aren't part of the project")


@pytest.mark.real
@pytest.mark.parametrize(("name", "rows"), [("ioi", 48), ("lists", 32), ("years", 24)])
def test_golden_prompts_need_no_repair(name, rows):
    made = tokenize_prompts(read_prompts(GOLDEN / f"{name}.jsonl"), tokenizer_of(GPT2))
    assert (len(made), made.notes) == (rows, ())


@pytest.mark.slow
@needs_public
def test_the_ioi_graph():
    stated = read_circuit(PUBLIC / "ioi-eap-ig.json")
    circuit = choose(stated, level="nodes")
    mlps = sum(node.is_mlp for node in circuit.nodes)
    assert (len(circuit.nodes) - mlps, mlps, stated.architecture[:2]) == (67, 12, (12, 12))
    assert "756 of 32,491" in circuit.caveats[0]
    assert "score negative" in circuit.ranking.convention
    ranked = circuit.ranking.best_first()
    assert Node(9, 9) in ranked[:5]
    assert ranked[-2:] == [Node(11, 10), Node(10, 7)]  # the negative name movers


@pytest.mark.slow
@needs_public
def test_the_ioi_graphs_edges():
    circuit, info = (
        read_circuit(PUBLIC / "ioi-eap-ig.json"),
        ModelInfo(GPT2, "", 12, 12, None, d_model=768, parallel=False),
    )

    def chosen(**choice):
        return place(choose(circuit, **choice), info).selection

    assert len(chosen()) == 756 and chosen(top_edges=800) == chosen()
    assert [len(chosen(top_edges=n)) for n in (32, 162, 649)] == [21, 145, 608]
    assert [len(chosen(top_edges=n, select="greedy")) for n in (32, 162, 649)] == [22, 152, 626]


@needs_public
@pytest.mark.real
@pytest.mark.parametrize("on_invalid", ["error", "drop"])
def test_llama_ids_are_refused_on_gpt2(on_invalid):
    tokenizer = tokenizer_of(GPT2)
    prompts = read_prompts(PUBLIC / "ioi_llama.csv")
    in_range = [prompt for prompt in prompts if max(prompt.answer + prompt.wrong) < tokenizer.vocab_size]
    for rows in (prompts, in_range):
        with pytest.raises(InputError, match="another tokenizer"):
            tokenize_prompts(rows, tokenizer, on_invalid)


@pytest.mark.slow
@needs_public
@pytest.mark.real
def test_greater_than_gives_the_published_probability_difference():
    made = tokenize_prompts(read_prompts(PUBLIC / "greater_than_data.csv"), tokenizer_of(GPT2))
    rows = ((item, logits.softmax(-1)) for item, logits in last_logits(made.items, at_once=100))
    gaps = [
        p[[token for (token,) in item.answers]].sum() - p[[token for (token,) in item.wrongs]].sum() for item, p in rows
    ]
    assert len(gaps) == 1000
    assert torch.stack(gaps).mean().item() == pytest.approx(0.8143, abs=1e-4)
