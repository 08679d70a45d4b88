"""Holding a fast executor against the plain one, on selections with positions."""

import numpy as np

from circuiteval.engine.intervention import EMPTY, FULL, Intervention, ReadoutLevel, RunKind
from tests.engine.edge_helpers import FAMILIES
from tests.engine.helpers import UNFITTED, continued_set, prompt_set, runner_of

# X is at different places in prompts that begin alike, and is sometimes END or END-1.
PLACES = [(), ("END",), ("X",), ("X-1",), ("X", "END"), ("END-1",), ("OTHER(X/END)",)]
READOUTS = [ReadoutLevel.LD, ReadoutLevel.VOCAB | ReadoutLevel.LOGITS, ReadoutLevel.TOKENS]


def cases(family):
    """Yield one case with single tokens and one with whole answers. The families cover each ablation and readout."""
    for whole, make in enumerate([prompt_set, continued_set]):
        turn = list(FAMILIES).index(family) + 4 * whole
        prompts = make(n=7, seed=turn, lengths=(4, 4, 6) if turn % 2 else (4,))
        yield np.random.default_rng(turn), prompts, list(UNFITTED)[turn % len(UNFITTED)], READOUTS[turn % len(READOUTS)]


def assert_fast_equals_plain(built, prompts, method, selections, readout):
    graph = selections[0].graph
    kinds = [kind for kind in RunKind if not (kind is RunKind.RESTORED and ReadoutLevel.TOKENS in readout)]
    runs = [FULL, EMPTY, *(Intervention(kind, each) for kind in kinds for each in selections)]
    executors = built.choice(graph).executor, built.plain_executor(graph)
    assert [each.name for each in executors] == ["fast", "hooks"]
    fast, plain = (runner_of(built, prompts, method, graph, 0, each).run(runs, readout) for each in executors)
    for run, got, want in zip(runs, fast, plain, strict=True):
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=1e-4, err_msg=f"{name}, {run.kind}, {method}")
