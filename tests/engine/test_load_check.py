"""Each fast path is held against the plain one when it is first needed."""

from dataclasses import replace

import numpy as np
import pytest

from circuiteval.circuits import graph_of
from circuiteval.core import InputError
from circuiteval.core.caveats import gathered_notes
from circuiteval.engine.attribution.fast_edges import FastEdgeAttribution
from circuiteval.engine.attribution.fast_nodes import FastNodeAttribution
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.edges.shared import Changes, SharedEdgeState
from circuiteval.engine.executors.fast.base import BatchJob
from circuiteval.engine.executors.fast.live import LiveRun
from circuiteval.engine.generation import FastDecoder, generate
from circuiteval.engine.intervention import EMPTY, Objective
from circuiteval.engine.network import Block, Network
from circuiteval.engine.scoring import Completion
from circuiteval.engine.target import Target
from circuiteval.engine.tracing.trace import FastTracer, trace, with_noise
from circuiteval.models.families import RMS_NORM
from tests import tiny
from tests.engine.helpers import model_of, prompt_set, runner_of

pytestmark = pytest.mark.slow


def scale(monkeypatch, owner, method, factor):
    right = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments, **options: factor * right(*arguments, **options))


def flip_the_sign_of_changes(monkeypatch):
    sums = Changes.sums
    monkeypatch.setattr(Changes, "sums", lambda self, base, edges, sign, rows: sums(self, base, edges, -sign, rows))


def ignore_the_edges_positions(monkeypatch):
    selected = SharedEdgeState.selected
    monkeypatch.setattr(SharedEdgeState, "selected", lambda self, some: selected(self, some and some.everywhere()))


FAULTS = {
    "an MLP": ("heads", lambda patch: scale(patch, Block, "mlp", 1.1)),
    "the shortcut for LD": ("heads", lambda patch: scale(patch, Target, "ld_from_columns", -1)),
    "each token's loss": ("heads", lambda patch: scale(patch, BatchJob, "token_nll", 1.1)),
    "an edge": ("edges", flip_the_sign_of_changes),
    "an edge's positions": ("edges", ignore_the_edges_positions),
    "a kept neuron": ("neurons", lambda patch: scale(patch, LiveRun, "_ablated_mlp", 1.1)),
    "an ablated neuron": ("heads_and_neurons", lambda patch: scale(patch, LiveRun, "_mlp_without_neurons", 1.1)),
    "an answer's later tokens": ("heads", lambda patch: scale(patch, BatchJob, "_normalisers", 0)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_fast_executor_is_passed_over_or_refused(monkeypatch, fault):
    universe, break_it = FAULTS[fault]
    break_it(monkeypatch)
    model = model_of("gpt2")
    graph = graph_of(universe, model.info)
    choice = Engine(model).choice(graph)
    assert choice.executor.name == "hooks" and "fast and hooks differ" in choice.note
    with pytest.raises(InputError, match="engine=fast can't run this model"):
        Engine(model, "fast").choice(graph)


def test_neurons_are_checked_only_where_they_are_run(monkeypatch):
    monkeypatch.setattr(LiveRun, "_ablated_neurons", lambda *_: pytest.fail("A run of heads has checked neurons."))
    model = model_of("gpt2")
    assert Engine(model).choice(graph_of("heads", model.info)).executor.name == "fast"


def test_edges_are_refused_where_the_blocks_are_not_as_expected(monkeypatch):
    monkeypatch.setattr(Network, "rotations", lambda self, positions: [None] * tiny.LAYERS)
    model = model_of("llama")
    with pytest.raises(InputError, match=r"With every edge kept.*circuit\.level=nodes"):
        Engine(model, "hooks").choice(graph_of("edges", model.info))


def edge_runner(engine):
    return runner_of(engine, prompt_set(n=6), "counterfactual", graph_of("edges", engine.model.info))


def attributions(engine):
    return attribute(engine, edge_runner(engine), Objective(), np.arange(6))


def relevances(engine):
    runner = runner_of(engine, prompt_set(n=6), "counterfactual", graph_of("neurons", engine.model.info))
    return attribute(engine, runner, Objective(relp=True), np.arange(6))


def reply(engine):
    return generate(engine, [(0, 5, 9)], 3)[0].logprobs


def traced(engine):
    noised = with_noise(engine, Completion((7, 9, 11), (5,)), (1,), 1.0, 2, seed=0)
    return trace(engine, noised, 2, window=1).restored["mlp"]


def assert_caught(model, work, path):
    with gathered_notes() as notes:
        np.testing.assert_allclose(work(Engine(model)), work(Engine(model, "hooks")), rtol=1e-3, atol=1e-5)
    (caveat,) = notes.caveats
    assert f"in {path}, fast and hooks differ" in caveat
    with pytest.raises(InputError, match=f"engine=fast can't run this model: in {path}"):
        work(Engine(model, "fast"))


@pytest.mark.parametrize(
    ("path", "work", "owner", "method"),
    [
        ("EAP attributions of edges", attributions, FastEdgeAttribution, "sums"),
        ("RelP attributions of neurons", relevances, FastNodeAttribution, "sums"),
        ("generation", reply, FastDecoder, "logits"),
        ("causal traces", traced, FastTracer, "restore"),
    ],
)
def test_a_further_fast_path_that_is_wrong_is_passed_over_or_refused(monkeypatch, path, work, owner, method):
    scale(monkeypatch, owner, method, 1.1)
    assert_caught(model_of("gpt2"), work, path)


def test_a_family_with_the_wrong_kind_of_norm_runs_right_and_its_gradients_are_caught():
    model = model_of("gemma2")
    model = replace(model, info=replace(model.info, family=replace(model.info.family, norm=RMS_NORM)))
    assert edge_runner(Engine(model, "fast")).executor.name == "fast"
    assert_caught(model, attributions, "EAP attributions of edges")


def test_gradients_are_checked_once_and_only_where_they_are_taken(monkeypatch):
    calls = []
    sums = FastEdgeAttribution.sums
    monkeypatch.setattr(FastEdgeAttribution, "sums", lambda self: calls.append(self) or sums(self))
    engine = Engine(model_of("gpt2"), "fast")
    edge_runner(engine).run([EMPTY])
    assert not calls
    for expected in (2, 3):
        attributions(engine)
        assert len(calls) == expected
