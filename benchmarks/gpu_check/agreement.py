"""How far the fast executors and gradients lie from the plain ones, each as a share of what is being measured."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from circuiteval.circuits import Graph, Selection, graph_of
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.engine.attribution.gradients import attribute
from circuiteval.engine.engine import Engine
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, Objective, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.engine.masks.gradient import GatedRuns
from circuiteval.models.model import adopt_model
from circuiteval.prompts import END, MIN_GROUP, Prompt
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny

# On a CPU, rounding gives a model of 32 layers errors of up to 4e-6 in float32, and 0.09 in bfloat16.
LIMITS = {torch.float32: 1e-3, torch.bfloat16: 0.2}
# At 8B, autograd through the plain edge executor keeps a gigabyte for each token in float32.
GRADIENT_WORDS = 4
GRADIENT_PROMPTS = 2
MOST_PLACED = 1000  # members that get a position


def runs_difference(universe: str, engine: Engine) -> float:
    """Return the largest error of any kind of run, as a share of the distance from the empty run to the full one."""
    runners = _runners(engine, universe, tiny.continued_prompts(n=MIN_GROUP, lengths=(4, 6)))
    selections = _selections(runners[0].graph)
    runs = [FULL, EMPTY, *(Intervention(kind, each) for each in selections for kind in RunKind)]
    # LD comes first, since alone it takes a shortcut.
    fast_ld, plain_ld = (np.stack([run["ld"] for run in each.run(runs)]) for each in runners)
    fast, plain = ([run["logprobs"] for run in each.run(runs, ReadoutLevel.LOGPROBS)] for each in runners)
    errors = [_rms(fast_ld - plain_ld), *(_rms(ours - theirs) for ours, theirs in zip(fast, plain, strict=True))]
    return float(np.max(errors) / _rms(plain[0] - plain[1]))


def gradients_difference(universe: str, objective: Objective, engine: Engine) -> float:
    """Return the error of all components' attributions, as a share of their length."""
    fast, plain = _runners(engine, universe, tiny.prompts(n=MIN_GROUP, lengths=(GRADIENT_WORDS,)))
    on = np.arange(GRADIENT_PROMPTS)
    ours = attribute(engine, fast, objective, on)
    theirs = np.concatenate([attribute(engine, plain, objective, one) for one in on[:, None]])
    return float(_rms(ours - theirs) / _rms(theirs))


def masks_difference(engine: Engine) -> float:
    """Return the error of the gradient that trains the masks of edges, as a share of its length."""
    runners = _runners(engine, "edges", tiny.prompts(n=MIN_GROUP, lengths=(GRADIENT_WORDS,)))
    gates = np.random.default_rng(0).random(len(runners[0].graph))
    gated = (GatedRuns(engine, each, (), lambda run, full: run["ld"]) for each in runners)
    (_, ours), (_, theirs) = (each.gradient(np.arange(1), gates) for each in gated)
    return float(_rms(ours - theirs) / _rms(theirs))


class Comparison(NamedTuple):
    work: str
    of: str
    error: Callable[[Engine], float]


# The gradients are those that `discover` takes at each level.
COMPARISONS = [
    Comparison("runs", "nodes", partial(runs_difference, "heads_and_mlps")),
    Comparison("runs", "edges", partial(runs_difference, "edges")),
    Comparison("runs", "neurons", partial(runs_difference, "heads_and_neurons")),
    Comparison("gradient", "nodes", partial(gradients_difference, "heads_and_mlps", Objective(steps=2))),
    Comparison("gradient", "edges", partial(gradients_difference, "edges", Objective(steps=2))),
    Comparison("gradient", "neurons", partial(gradients_difference, "neurons", Objective(relp=True))),
    Comparison("gradient", "masks", masks_difference),
]


def errors_of(model: Any) -> dict[Comparison, float]:
    """Return each comparison's error on a Hugging Face model."""
    # Under `fast`, a path that fails its check at load is refused. Under `auto`, plain would be held against plain.
    engine = Engine(adopt_model(model, tiny.hf_tokenizer(), True), "fast")
    return {each: each.error(engine) for each in COMPARISONS}


def _runners(engine: Engine, universe: str, prompts: list[Prompt]) -> list[InterventionRunner]:
    """Return a fast runner and a plain one. Each makes its own ablated values."""
    info = engine.model.info
    graph = graph_of(universe, info)
    given = (tokenize_prompts(prompts, info.tokenizer), ablation_from({"name": "counterfactual"}), graph, 0)
    return [engine.runner(*given), engine.runner(*given, engine.plain_executor(graph))]


def _selections(graph: Graph) -> list[Selection]:
    """Return a large selection, some of it at the last position only, and a small one. They take different paths."""
    members = np.flatnonzero(np.random.default_rng(0).random(len(graph)) < 2 / 3)
    placed = members[:: max(3, len(members) // MOST_PLACED)].tolist()
    (small,) = graph.select(range(4 * graph.n_layers)).random_like(1, 0, "uniform")
    return [graph.select(members, dict.fromkeys(placed, (END,))), small]


def _rms(values: np.ndarray) -> np.floating:
    return np.sqrt(np.mean(np.square(values, dtype=float)))
