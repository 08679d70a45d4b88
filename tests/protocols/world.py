"""A stand-in for the engine, in which every figure can be worked out on paper.

LD is the sum of what the nodes that aren't ablated give, and the vocabulary is just the answer and the wrong one.
"""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from circuiteval import catalogue
from circuiteval.circuits import Node, circuit_of
from circuiteval.circuits.node_graph import NodeGraph
from circuiteval.core import gathered_notes
from circuiteval.engine.intervention import RunKind
from circuiteval.models.info import ModelInfo
from circuiteval.prompts.prompt_set import PromptSet
from circuiteval.protocols.framework.context import RunContext
from circuiteval.protocols.framework.inputs import BaselineSettings
from circuiteval.runner.selection import select
from tests.engine.helpers import ablation, prompt_set, tokenizer

UNIVERSE = NodeGraph("heads", 12, 12)
INSIDE = [Node(1, 0), Node(4, 4), Node(7, 2), Node(9, 9)]
OUTSIDE = Node(11, 11)


def shared(inside, outside):
    """Return a world in which the circuit's nodes give `inside` between them, and one other node gives `outside`."""

    def gives(item):
        own, other = (each(item) if callable(each) else each for each in (inside, outside))
        return {**dict.fromkeys(INSIDE, own / len(INSIDE)), OUTSIDE: other}

    return gives


def noise(item, *seed):
    return np.random.default_rng([item.prompt.row, *seed])


def two_way(ld, full):
    logprob = -np.logaddexp(0, -ld)
    other = -np.logaddexp(0, ld)
    right = -np.logaddexp(0, -full)
    wrong = -np.logaddexp(0, full)
    return {
        "ld": ld,
        "ld_centered": ld,
        "logprob": logprob,
        "prob": np.exp(logprob),
        "wrong_prob": np.exp(other),
        "top1": (ld > 0).astype(float),
        "kl": np.exp(right) * (right - logprob) + np.exp(wrong) * (wrong - other),
        "token_nll": np.stack([np.ones_like(ld), -logprob], axis=1),
    }


def nodes_of(intervention):
    return [UNIVERSE.nodes[i] for i in intervention.selection.indices] if intervention.selection else []


class InterventionRunner:
    def __init__(self, prompts, gives, edit):
        self.prompts = prompts
        self.edit = edit
        self.given = np.array([[each.get(node, 0) for node in UNIVERSE.nodes] for each in map(gives, prompts.items)])

    def run(self, interventions, readout=None, on=None):
        return [self._one(each, np.arange(len(self.prompts)) if on is None else on) for each in interventions]

    def _one(self, intervention, on):
        nodes = nodes_of(intervention)
        live = np.array([(node in nodes) != (intervention.kind is RunKind.KNOCKOUT) for node in UNIVERSE.nodes], float)
        read = two_way(self.given[on] @ live, self.given[on].sum(axis=1))
        return read | self.edit(read, intervention, [self.prompts.items[i] for i in on])


@cache
def prompts(n=40, levels=(None,)):
    items = prompt_set(n=n, lengths=(6, 7)).items
    return PromptSet(
        replace(item, prompt=replace(item.prompt, difficulty=levels[item.prompt.row % len(levels)])) for item in items
    )


def context(gives=None, edit=lambda *_: {}, nodes=INSIDE, sets=20, seed=0, given=None, match="uniform"):
    def runner(prompts, ablation, graph, seed):
        return InterventionRunner(prompts, gives, edit)

    selection = UNIVERSE.named(dict.fromkeys(map(str, nodes), ()))
    return RunContext(
        model_info=ModelInfo("world", "0", UNIVERSE.n_layers, UNIVERSE.n_heads, tokenizer()),
        load_engine=lambda: SimpleNamespace(runner=runner, hooks=None, model=SimpleNamespace(node_weights=(1, 1))),
        seed=seed,
        baseline=BaselineSettings(sets=sets, prompts=16, match=match),
        ablation=ablation("mean"),
        circuit=circuit_of(selection),
        selection=selection,
        prompts=given or prompts(),
    )


def run(name, context, **settings):
    """Run one protocol, and return its findings with the texts of its `caveats`."""
    chosen = select(catalogue.option("protocol", name) | settings)[-1]
    findings = context.done[name] = chosen.protocol.findings(chosen.settings, context.seed)
    chosen.protocol.check(context, chosen.settings)
    with gathered_notes() as notes:
        chosen.protocol.run(context, chosen.settings, findings)
    findings.caveats = notes.caveats
    return findings


def assert_gate(findings, gate, value, verdict):
    metric = findings.get(gate)
    assert (metric.value, metric.verdict) == (pytest.approx(value, abs=1e-9), verdict)
