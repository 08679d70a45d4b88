"""D08: minimum description length."""

from functools import partial

import numpy as np

from circuiteval.circuits import NodeGraph
from circuiteval.protocols import Findings, ProtocolSpec, ReadoutLevel, RunContext, RunKind, Schema, Threshold
from circuiteval.protocols.framework.runs import Runs, ld_ratio, normalized
from circuiteval.stats import Resample


class Settings(Schema):
    compression: float
    kl: float


def parsimony(share: float, runs: Runs, resample: Resample) -> np.ndarray:
    """Faithfulness for each unit of size. What overshoots the model is taken off again."""
    faithfulness = normalized(runs, resample)
    return np.minimum(faithfulness, 2 - faithfulness) / (share or 1)


def weight_share(context: RunContext) -> float | None:
    """The circuit's share of the universe's weights, where that mixes heads with MLPs, which are far larger."""
    graph = context.graph
    if not (isinstance(graph, NodeGraph) and graph.mlps):
        return None
    of_head, of_mlp = context.engine.model.node_weights
    weights = np.array([of_mlp if node.is_mlp else of_head for node in graph.nodes])
    return float(weights[context.selection.mask].sum() / weights.sum())


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    evidence, share = context.compare(RunKind.CIRCUIT), context.selection.share
    blocked = context.blocked or (None if share else "The circuit has no nodes.")
    compare = partial(findings.compare, evidence=evidence, blocked=blocked)
    compare("D08.mdl_compression", lambda runs, resample: ld_ratio(runs, resample) / (share or 1))
    compare("D08.kl_coding_cost", lambda runs, resample: resample.mean(runs.circuit["kl"]), blocked=context.blocked)
    findings.exact("D08.share", share, note=f"It is {context.selection.size}.")
    compare("D08.efficiency", lambda runs, resample: normalized(runs, resample) / (share or 1))
    if (of_weights := weight_share(context)) is not None:
        findings.exact("D08.weight_share", of_weights)
    compare("D08.parsimony", partial(parsimony, of_weights or share), blocked=context.no_scale)
    compare("D08.normalized", normalized, blocked=context.no_scale)
    findings.mean("D08.kl_circuit", evidence.own.circuit["kl"], context.sample)
    findings.mean("D08.kl_empty", evidence.own.empty["kl"], context.sample)


PROTOCOL = ProtocolSpec(
    id="d08",
    title="D08: description length",
    question="Does the circuit explain much for its size?",
    shows="the circuit is parsimonious: it explains much for its size",
    does_not_show="that it is minimal",
    method="Compression is the circuit-only LD over the full LD, divided by the circuit's share of the universe, and "
    "the coding cost is KL(full ‖ circuit-only) at the last token, in nats. Parsimony is min(f, 2 − f), for the "
    "faithfulness f, divided by that share; where the universe has both heads and MLPs, the share is of their weights.",
    validity="construct",
    criterion="C4 minimality",
    evidence="intervention",
    run=run,
    settings=Settings,
    gates=lambda s: {"D08.mdl_compression": Threshold(s.compression), "D08.kl_coding_cost": Threshold(high=s.kl)},
    reads={RunKind.CIRCUIT: ReadoutLevel.VOCAB},
    bundles=("all", "ablated"),
    order=8,
)
