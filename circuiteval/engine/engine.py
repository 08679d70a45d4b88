"""A loaded model, its cache, and its executors. Each fast path is checked against the plain one when first needed.

The checks compute in float32 whatever the weights are, since half precision's rounding would hide a wrong block.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from circuiteval.circuits import HEADS, MLPS, EdgeGraph, Graph, Selection, edge_graph_of, graph_of
from circuiteval.core import InputError, Progress, note
from circuiteval.engine.ablations.constants import Fitter
from circuiteval.engine.ablations.methods import Ablation, MeanAblation, OptimalAblation
from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.affine import PackedWeights
from circuiteval.engine.batch import Executor
from circuiteval.engine.batching import Batcher
from circuiteval.engine.budget import Budget
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.executors.fast.executor import FastExecutor
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import FittedRunner, InterventionRunner
from circuiteval.engine.network import Network, why_unsupported
from circuiteval.engine.target import checked, log_softmax
from circuiteval.models.families import no_edges
from circuiteval.models.model import HALF, TOLERANCE, Model, in_float32
from circuiteval.prompts import END, Prompt, PromptSet, TokenizedPrompt, Tokens

CHECK_TEXTS = ("The cat sat on the", "The dog ran to a", "The rain fell", "A bird can", "We went home and ate")
CONTINUED_CHECKS = 2  # how many of those get answers of unequal lengths, whose normalisers can't cancel


@dataclass(frozen=True)
class Choice:
    executor: Executor
    discrepancy: float | None = None  # between the fast and the plain executor, in the check
    note: str | None = None  # why `auto` didn't take `fast`


class Engine:
    """Runs a model. `executor` is `hooks`, `fast` or `auto`, which takes `fast` where that agrees with `hooks`.

    Without a `batch_size` or a `cache_mb`, they are sized from the free memory.
    """

    def __init__(
        self, model: Model, executor: str = "auto", batch_size: int | None = None, cache_mb: int | None = None
    ) -> None:
        self.model = model
        self.asked = executor
        self.budget = Budget(model)
        self._batch_size = batch_size
        self._cache_bytes = self.budget.cache_bytes if cache_mb is None else cache_mb << 20
        self.cache = ByteCache(self._cache_bytes)
        self._packed = PackedWeights()
        self.begin_job(Progress())
        self.hooks = HooksExecutor(model, self.cache)
        self._checked: dict[Graph, tuple[Executor, float]] = {}  # each fast executor, with its discrepancy
        self._faults: dict[str, str | None] = {}

    def begin_job(self, progress: Progress) -> None:
        """Go back to the first sizes of the batches and the cache, which an earlier job may have halved."""
        self.cache.limit = self._cache_bytes
        self.batcher = Batcher(self._batch_size or self.budget.batch_size, self.cache, self._batch_size is not None)
        self.batcher.progress = progress
        self._packed.reset(self.budget.packed_bytes)

    def end_job(self) -> None:
        """Free all but the model."""
        self.cache.clear()
        self._packed.reset(room=0)

    def choice(self, graph: Graph) -> Choice:
        """Choose the executor for a graph. Under `engine=fast`, refuse where that would be the plain one."""
        plain = self.plain_executor(graph)
        if self.asked == "hooks":
            return Choice(plain)
        if problem := why_unsupported(self.model):
            return Choice(plain, None, self._fall_back(problem))
        kind = FastEdgeExecutor if isinstance(graph, EdgeGraph) else FastExecutor
        candidate = kind(self.network, self.cache)
        if not candidate.supports(graph):
            return Choice(plain, None, self._fall_back(f"fast can't ablate the universe {graph.universe}", "circuit"))
        if graph.kinds == (HEADS,):
            graph = graph_of("heads_and_mlps", self.model.info)  # one check serves both
        if graph not in self._checked:
            with self._checking():
                self._checked[graph] = (candidate, self._discrepancy(candidate, plain, graph))
        fast, gap = self._checked[graph]
        if not gap <= TOLERANCE:
            return Choice(plain, gap, self._fall_back(f"fast and hooks differ by {gap:.3g} in a log-probability"))
        return Choice(fast, gap)

    def plain_executor(self, graph: Graph) -> HooksExecutor:
        """Return the executor that defines what a graph's interventions compute."""
        return self._plain_edges if isinstance(graph, EdgeGraph) else self.hooks

    @property
    def computes_blocks(self) -> bool:
        """Whether `fast` runs this model's heads, so that other fast paths may use `network`."""
        return self.choice(graph_of("heads", self.model.info)).executor is not self.hooks

    def passes_check(self, path: str, find_fault: Callable[[], str | None]) -> bool:
        """Tell whether a further fast path, such as "generation", may be used. If not, note why, or refuse.

        `find_fault` is called once for each engine. It says how far the path differs from the plain one, if it does.
        """
        if path not in self._faults:
            with self._checking():
                self._faults[path] = find_fault()
        if fault := self._faults[path]:
            note(self._fall_back(f"in {path}, fast and hooks differ by {fault}"))
        return not fault

    def logprob_fault(self, fast: torch.Tensor, plain: torch.Tensor) -> str | None:
        """Say how far two paths' log-probabilities differ, if it is more than rounding explains."""
        gap = float((fast - checked(plain)).abs().max())
        return None if gap <= TOLERANCE else f"{gap:.3g} in a log-probability"

    @cached_property
    def network(self) -> Network:
        return Network(self.model, self._packed)

    @cached_property
    def check_sequences(self) -> list[Tokens]:
        return [self.model.info.tokenizer.encode(text) for text in CHECK_TEXTS]

    def runner(
        self, prompts: PromptSet, ablation: Ablation, graph: Graph, seed: int, executor: Executor | None = None
    ) -> InterventionRunner:
        """Return a runner of interventions on these prompts, by default with the executor that `choice` gives."""
        self.model.info.require_nodes(mlps=MLPS in graph.kinds)
        pools = Pools(prompts, ablation.reference(prompts) != "counterfactuals", ablation.pool)
        executor = executor or self.choice(graph).executor
        shrink = self.budget.shrink(graph, self.batcher.size)
        reference = ReferenceRuns(pools, seed, executor, self.batcher, self.hooks.zeros(graph.sites), shrink)
        return InterventionRunner(prompts, graph, ablation, reference, shrink)

    def check_runner(self, graph: Graph, executor: Executor) -> InterventionRunner:
        """Return a runner on the check's prompts, with arbitrary answers. The progress bar doesn't show its work."""
        texts = zip(CHECK_TEXTS, self.check_sequences, strict=True)
        items = [TokenizedPrompt(Prompt(text, (0,), (1,)), ids, ((0,),), ((1,),), None, {}) for text, ids in texts]
        for i, item in enumerate(items[:CONTINUED_CHECKS]):
            items[i] = replace(item, answers=((item.tokens[-1], 0),), wrongs=((item.tokens[-2], item.tokens[-1], 1),))
        runner = self.runner(PromptSet(items), MeanAblation(name="mean"), graph, 0, executor)
        runner.batcher = Batcher(self.batcher.size, self.cache)
        return runner

    def fitter(self, prompts: PromptSet, ablation: OptimalAblation, graph: Graph, seed: int) -> Fitter:
        """Return what fits optimal ablation's constants on these prompts."""
        reference = self.runner(prompts, ablation, graph, seed).reference
        return Fitter(prompts, ablation, graph, reference, self.plain_executor(graph).logits)

    def fitted_runner(self, prompts: PromptSet, fitter: Fitter) -> FittedRunner:
        """Return a runner that ablates these prompts with the fitter's constants."""
        unfitted = self.runner(prompts, fitter.ablation, fitter.graph, fitter.reference.seed)
        return FittedRunner(prompts, fitter.graph, fitter.ablation, unfitted.reference, unfitted.shrink, fitter)

    @cached_property
    @torch.no_grad()
    def _plain_edges(self) -> PlainEdgeExecutor:
        """The plain edge executor. It computes the blocks itself, so it is first held against the model."""
        info = self.model.info
        graph = edge_graph_of(info)
        if problem := why_unsupported(self.model):
            raise no_edges(info.name, f"The engine computes the blocks itself, but {problem}")
        plain = PlainEdgeExecutor(self.model, self.cache, self.network)
        with self._checking():
            batch = self.check_runner(graph, plain).batch(np.arange(len(CHECK_TEXTS)))
            own = checked(log_softmax(self.hooks.batch_logits(batch)))
            ours = plain.masked_logits(batch, torch.ones(1, 1, len(graph), device=self.model.device))
        gap = float((log_softmax(ours) - own).abs().max())
        if not gap <= TOLERANCE:
            raise no_edges(info.name, f"With every edge kept, a log-probability differs from the model's by {gap:.3g}")
        return plain

    @contextmanager
    def _checking(self) -> Iterator[None]:
        """Compute in float32 inside the block, and let no cached value of one precision serve the other."""
        if self.model.dtype not in HALF:
            yield
            return
        self.cache.clear()
        try:
            with in_float32(self.model.dtype):
                yield
        finally:
            self.cache.clear()

    def _discrepancy(self, fast: Executor, plain: Executor, graph: Graph) -> float:
        """Return the largest difference between two executors, over every kind of run and every way to read one."""
        some = _checked_selection(graph)

        def figures(executor: Executor) -> np.ndarray:
            runner = self.check_runner(graph, executor)
            (full,) = runner.run([FULL])  # before any other readout, so that it takes the shortcut for LD alone
            runs = runner.run([FULL, *(Intervention(kind, some) for kind in RunKind)], ReadoutLevel.LOGPROBS)
            (knockout,) = runner.run([Intervention(RunKind.KNOCKOUT, some)], ReadoutLevel.TOKENS)
            arrays = [full["ld"], *(run["logprobs"] for run in runs), np.nan_to_num(knockout["token_nll"])]
            return np.concatenate([array.ravel() for array in arrays])

        gap = float(np.abs(figures(fast) - figures(plain)).max())
        self.cache.clear()
        return gap

    def _fall_back(self, problem: str, subject: str = "model") -> str:
        """Return the note that says why the plain path is taken. Under `engine=fast`, refuse."""
        if self.asked == "fast":
            raise InputError(f"engine=fast can't run this {subject}: {problem}. Use engine=auto or engine=hooks.")
        return f"Using the slower hooks engine: {problem}."


def _checked_selection(graph: Graph) -> Selection:
    """Return the components on which a fast executor is checked. Some of them have positions."""
    if not isinstance(graph, EdgeGraph):
        return graph.select(range(1, len(graph), 3), dict.fromkeys(range(4, len(graph), 6), (END,)))
    # Whole paths share their positions, since a path that is cut carries nothing.
    everywhere, last, before = graph.select(range(len(graph.sources))).random_like(3, 0, "uniform")
    paths = (before, (f"{END}-1",)), (last, (END,)), (everywhere, ())
    at = {edge: names for edges, names in paths for edge in edges.indices}
    return graph.select(at, at)
