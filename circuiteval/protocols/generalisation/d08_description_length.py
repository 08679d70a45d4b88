from functools import partial

import numpy as np

from circuiteval.circuits import HEADS, MLPS, NEURONS
from circuiteval.protocols import Findings, ReadoutLevel, RunContext, RunKind, Schema, SettingsWords, ablated_spec
from circuiteval.protocols.framework.runs import Runs, ld_ratio, normalized
from circuiteval.results.claims import Checks, Defines
from circuiteval.results.metric import FAITHFUL, NON_NEGATIVE, Threshold
from circuiteval.stats import Resample

METHOD = (
    "Compression is the circuit-only LD over the full LD, divided by the circuit's share of the universe, and the "
    "coding cost is KL(full ‖ circuit-only) where the answer is due, in nats. Parsimony is min(f, 2 − f), for the "
    "faithfulness f, divided by that share"
)


class Settings(Schema):
    compression: float
    kl: float


def parsimony(share: float, runs: Runs, resample: Resample) -> np.ndarray:
    """Return the faithfulness for each unit of size. Whatever overshoots the model is subtracted again."""
    faithfulness = normalized(runs, resample)
    return np.minimum(faithfulness, 2 - faithfulness) / (share or 1)


def weight_share(context: RunContext) -> float | None:
    """Return the circuit's share of the universe's weights, or None where all its components count alike."""
    of_head, of_mlp = context.engine.model.node_weights
    weights = {HEADS: of_head, MLPS: of_mlp, NEURONS: of_mlp / (context.graph.d_mlp or 1)}
    return context.graph.weight_share(context.selection, weights)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    evidence = context.compare(RunKind.CIRCUIT)
    of_weights = weight_share(context)
    # A head has the weights of a hundred neurons, so by their count any circuit of heads would be tiny.
    share = of_weights if of_weights and context.graph.sized_by_weights else context.selection.share
    no_size = None if share else "The circuit has no nodes."
    compare = partial(findings.compare, evidence=evidence, undefined_reason=context.undefined_reason)
    compare_per_size = partial(compare, undefined_reason=context.undefined_reason or no_size)
    compare_per_size("D08.mdl_compression", lambda runs, resample: ld_ratio(runs, resample) / (share or 1))
    compare("D08.kl_coding_cost", lambda runs, resample: resample.mean(runs.circuit["kl"]))
    findings.exact("D08.share", context.selection.share, note=f"It is {context.selection.size}.")
    compare_per_size("D08.efficiency", lambda runs, resample: normalized(runs, resample) / (share or 1))
    if of_weights is not None:
        findings.exact("D08.weight_share", of_weights)
    compare("D08.parsimony", partial(parsimony, of_weights or share), undefined_reason=context.no_scale)
    compare("D08.normalized", normalized, undefined_reason=context.no_scale)
    findings.mean("D08.kl_circuit", evidence.own.circuit["kl"], context.sample)
    findings.mean("D08.kl_empty", evidence.own.empty["kl"], context.sample)


PROTOCOL = ablated_spec(
    id="d08",
    title="D08: description length",
    question="Does the circuit explain much for its size?",
    shows="the circuit is parsimonious: it explains much for its size",
    does_not_show="that it is minimal",
    method=f"{METHOD}; where the universe has both heads and MLPs, the share is of their weights.",
    by_level={"neurons": {"method": f"{METHOD}. In both, the share is of the universe's weights."}},
    validity="construct",
    criterion="C4 minimality",
    run=run,
    settings=Settings,
    gates=lambda s: {"D08.mdl_compression": Threshold(s.compression), "D08.kl_coding_cost": Threshold(high=s.kl)},
    reads={RunKind.CIRCUIT: ReadoutLevel.VOCAB},
    order=8,
    claims={
        "D08.parsimony": Defines("parsimonious", judged_like="D08.mdl_compression"),
        "D08.kl_coding_cost": Checks("parsimonious", "alone, it predicts tokens unlike the model's (D08's KL)"),
        "D08.normalized": Checks(
            "parsimonious", "it isn't sufficient", judged_like="FAITH.normalized", threshold=FAITHFUL
        ),
    },
    ranges={"D08.kl_*": NON_NEGATIVE},
    nouns={"D08.kl_coding_cost": "the coding cost", "D08.mdl_compression": "compression"},
    settings_words=SettingsWords(told=["compression", "kl"]),
)
