"""The gradient in the gates, against autograd through the plain executor and against the runs of circuits."""

import numpy as np
import pytest
import torch

from circuiteval.circuits import graph_of
from circuiteval.core import InputError, gathered_notes
from circuiteval.engine.intervention import FULL, Intervention, Objective, ReadoutLevel, RunKind
from circuiteval.engine.masks.fast_edges import FastEdgeMasks
from circuiteval.engine.masks.gradient import GatedRuns
from circuiteval.protocols.discovery.discover.candidates import Candidates
from circuiteval.protocols.discovery.discover.learned import Loss
from tests.engine.edge_helpers import FAMILIES, engine, hf_model
from tests.engine.helpers import DEVICES, UNFITTED, continued_set, engine_for, prompt_set, runner_of

pytestmark = pytest.mark.slow

# With these as the empty and the full run, it is KL / 2 + 0.3 * |LD - full LD| / 4.
LOSS = Loss(Objective(), {"kl": np.array([2]), "ld": np.array([-1])}, {"ld": np.array([3])})
POSITIONS = ("X", "X+1", "END", "OTHER(X/END)")  # X+1 is END in some of the prompts
ON = np.array([0, 3, 3, 8])  # a resample may hold a prompt twice
UNIVERSES = ("edges", "heads_and_mlps", "heads_and_neurons")


def gated(built, universe, prompts, method, positions=()):
    runner = runner_of(built, prompts, method, graph_of(universe, built.model.info))
    return GatedRuns(built, runner, [(name,) for name in positions], LOSS)


def by_autograd(runs, gates):
    """Return the mean loss and its gradient, with a mask for every token of every sequence."""
    batch = runs.runner.batch(ON)
    device = runs.engine.model.device
    plain = runs.engine.plain_executor(batch.graph)
    with torch.no_grad():
        _ = batch.replacements
        full = plain.batch_logits(batch).log_softmax(-1)
    gates = torch.tensor(gates, dtype=torch.float32, device=device, requires_grad=True)
    ablated = torch.ones(*batch.shape, len(batch.graph), device=device)
    for place, own in zip(runs.places or [None], gates.view(-1, len(batch.graph)), strict=True):
        here = torch.from_numpy(batch.is_named(place))[..., None].to(device) if place else 1
        ablated = ablated * (1 - here * own)
    logits = plain.masked_logits(batch, 1 - ablated)
    target = batch.target
    loss = (target.kl(full, logits.log_softmax(-1)) / 2 + 0.075 * (target.ld(logits) - target.ld(full)).abs()).mean()
    return loss.item(), torch.autograd.grad(loss, gates)[0].cpu().numpy()


def assert_equals_autograd(runs):
    gates = np.random.default_rng(0).random(max(1, len(runs.places)) * len(runs.runner.graph))
    loss, gradient = runs.gradient(ON, gates)
    want_loss, want = by_autograd(runs, gates)
    assert loss == pytest.approx(want_loss, rel=1e-4) and np.abs(want).max() > 1e-3
    np.testing.assert_allclose(gradient, want, atol=3e-4 * np.abs(want).max())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("positions", [(), POSITIONS])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_of_edges_is_autograds_in_every_family(family, positions, device):
    runs = gated(engine(family, device), "edges", continued_set(n=10, lengths=(5, 7)), "counterfactual", positions)
    assert runs.fast == (not family.startswith("gemma"))
    assert_equals_autograd(runs)


@pytest.mark.parametrize("method", UNFITTED)
@pytest.mark.parametrize("universe", UNIVERSES)
def test_the_gradient_is_autograds_under_every_ablation(universe, method):
    assert_equals_autograd(gated(engine("llama"), universe, prompt_set(n=10, lengths=(5, 7)), method, POSITIONS[::2]))


@pytest.mark.parametrize("positions", [(), POSITIONS])
@pytest.mark.parametrize("universe", UNIVERSES)
def test_gates_of_0_and_1_give_the_loss_of_that_circuit(universe, positions):
    runs = gated(engine("gpt2"), universe, continued_set(n=10, lengths=(5, 7)), "mean", positions)
    candidates = Candidates(runs.runner.graph, positions)
    kept = np.random.default_rng(0).random(len(candidates)) < 0.4
    circuit = Intervention(RunKind.CIRCUIT, candidates.select(np.flatnonzero(kept)))
    want = LOSS(*runs.runner.run([circuit, FULL], ReadoutLevel.VOCAB, ON)).mean()
    assert runs.gradient(ON, kept)[0] == pytest.approx(want, rel=1e-4)


def test_a_wrong_fast_gradient_is_caught_before_it_trains_anything(monkeypatch):
    right = FastEdgeMasks.gradient

    def wrong(*arguments):
        loss, gradient = right(*arguments)
        return loss, gradient.flip(0)

    monkeypatch.setattr(FastEdgeMasks, "gradient", wrong)
    with pytest.raises(InputError, match="in the gradients of edges' masks, fast and hooks differ"):
        gated(engine_for(hf_model("gpt2"), "fast"), "edges", prompt_set(n=10), "mean")
    with gathered_notes() as notes:
        runs = gated(engine_for(hf_model("gpt2")), "edges", prompt_set(n=10), "mean", POSITIONS)
    assert "slower hooks engine" in notes.caveats[0]
    assert_equals_autograd(runs)
