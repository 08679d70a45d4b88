"""Wang et al.'s incompleteness: how far the circuit and the model come apart when the same part K leaves both.

If the model has a backup for K that the circuit lacks, the circuit loses more than the model does. K is tried as each
role, as random halves of the circuit, and in a greedy search that adds the best of a few random nodes at each step.
In an edge circuit, a node stands for its edges out.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import counted, listed
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols import Findings, RunKind
from circuiteval.protocols.hypotheses.settings import Scores, Settings
from circuiteval.stats import Resample, observed, ratio, with_interval

ID = "HYP.incompleteness"
MOST_NAMED = 8  # members of K that a note spells out


def incompleteness(scores: Scores, settings: Settings, findings: Findings) -> None:
    context = scores.context
    circuit = scores.context.selection
    if context.undefined_reason or not circuit:
        findings.undefined(ID, context.undefined_reason or f"The circuit has no {context.graph.level}.")
        return
    members = np.array(circuit.indices)
    nodes = np.array(context.graph.owners(circuit.indices))

    def of_nodes(names: Iterable[str]) -> Selection:
        return circuit.among(members[np.isin(nodes, list(names))])

    rng = generator(context.seed, Stream.REMOVED_SETS)
    tried = {f"the role {role}": of_nodes(names) for role, names in context.circuit.members_by_role.items()}
    for number in range(1, settings.halves + 1):
        tried[f"random half {number}"] = circuit.among(rng.permutation(members)[: max(1, len(members) // 2)])
    chosen: list[str] = []
    for step in range(1, min(settings.greedy_steps, len(set(nodes))) + 1):
        candidates = rng.permutation(np.setdiff1d(nodes, chosen))[: settings.greedy_candidates].tolist()
        chosen.append(max(candidates, key=lambda node: _size(scores, of_nodes([*chosen, node]))))
        tried[f"step {step} of the greedy search"] = of_nodes(chosen)
    if not (tried := {name: removed for name, removed in tried.items() if removed}):
        findings.undefined(ID, "No part of the circuit was tried. Raise protocol.halves or protocol.greedy_steps.")
        return

    sample = context.sample.only(scores.on)
    worst = max(tried, key=lambda name: _size(scores, tried[name]))
    names = list(tried[worst].members)
    which = listed(names) if len(names) <= MOST_NAMED else counted(len(names), context.graph.noun)
    note = (
        f"K is {worst}: {which}. It is the worst of {len(tried)} on these prompts, which the intervals don't allow for."
    )
    findings.estimate(ID, lambda resample: abs(_gap(scores, tried[worst], resample)), sample, note=note)
    findings.tables["incompleteness"] = pd.DataFrame(
        {"k": name, "size": len(removed)}
        | with_interval("gap", partial(_gap, scores, removed), sample, context.seed)
        | {"members": " ".join(removed.members)}
        for name, removed in tried.items()
    )


def _gap(scores: Scores, removed: Selection, resample: Resample) -> np.ndarray:
    """Return LD of the circuit without K minus LD of the model without K, over the full LD."""
    circuit = scores.context.selection
    (rest,) = scores.of(RunKind.CIRCUIT, [circuit.among(np.flatnonzero(circuit.mask & ~removed.mask)).pruned()])
    (knocked,) = scores.of(RunKind.KNOCKOUT, [removed])
    return ratio(resample.mean(rest - knocked), resample.mean(scores.full))


def _size(scores: Scores, removed: Selection) -> float:
    return abs(observed(partial(_gap, scores, removed), len(scores.on)))
