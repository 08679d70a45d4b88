"""Which members are superfluous: their removal changes no more than that of a part which was added at random.

1. A reference adds a random node or path to the circuit, and removes one added member. It is the distance D
   between those two runs.
2. A member's own distance is between the circuit with it and without it.
3. Under the null a member is needed, and beats `quantile` of such references. It is refuted if it beats too few, at a
   level that is divided among the members.
"""

import numpy as np
import pandas as pd

from circuiteval.circuits import Selection
from circuiteval.core import counted
from circuiteval.core.seeds import Stream, generator
from circuiteval.protocols import Findings, RunKind
from circuiteval.protocols.hypotheses.p_values import distance, further, lower_tail
from circuiteval.protocols.hypotheses.settings import Scores, Settings

ID = "HYP.superfluous"


def superfluous(scores: Scores, settings: Settings, findings: Findings) -> None:
    context = scores.context
    circuit = scores.context.selection
    members = circuit.indices
    noun = context.graph.noun
    if len(members) > settings.members:
        rng = generator(context.seed, Stream.TESTED_MEMBERS)
        members = sorted(rng.choice(members, settings.members, replace=False).tolist())
    level = settings.alpha / max(1, len(members))
    if lower_tail(0, settings.references, settings.quantile) >= level:
        findings.undefined(
            ID, f"With {settings.references} references, no {noun} could be refuted. Raise protocol.references."
        )
        return
    pairs = _references(circuit, settings.references, context.seed)
    if not (members and pairs):
        findings.undefined(ID, f"It needs {context.graph.level} in the circuit, and others to add to it.")
        return

    larger, smaller = (scores.of(RunKind.CIRCUIT, each) for each in zip(*pairs, strict=True))
    references = np.array(list(map(distance, larger, smaller)))
    whole, *without = scores.of(RunKind.CIRCUIT, [circuit, *(circuit.without(each).pruned() for each in members)])
    distances = [distance(whole, each) for each in without]
    beaten = [further(each, references) for each in distances]
    p = np.array([lower_tail(count, len(references), settings.quantile) for count in beaten])

    tested = counted(len(members), noun)
    among = (
        f"a seeded sample of {tested} of the {len(circuit):,}"
        if len(members) < len(circuit)
        else f"the circuit's {tested}"
    )
    findings.exact(ID, (p < level).sum(), n=len(members), note=f"It counts among {among}.")
    columns = {"distance": distances, "references_beaten": beaten, "p": p, "refuted": p < level}
    findings.tables["members"] = context.member_table(members)[[noun, "role"]].join(pd.DataFrame(columns))


def _references(circuit: Selection, count: int, seed: int) -> list[tuple[Selection, Selection]]:
    """Draw independent pairs of an enlarged circuit with and without one added member. Empty if none can be added."""
    rng = generator(seed, Stream.REFERENCES)
    pairs = []
    for _ in range(count):
        if (larger := circuit.graph.inflated(circuit, rng)) is None:
            return []
        added = int(rng.choice(np.flatnonzero(larger.mask & ~circuit.mask)))
        pairs.append((larger, larger.without(added).pruned()))
    return pairs
