"""A loaded model, its executors and its cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from circuiteval.circuits import EdgeGraph, Graph, Selection, edge_graph_of, graph_of
from circuiteval.circuits.sites import MLPS
from circuiteval.core import InputError, note
from circuiteval.engine.ablations.constants import Fitter
from circuiteval.engine.ablations.methods import Ablation, MeanAblation, OptimalAblation
from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import BySite, Executor
from circuiteval.engine.batching import TOKENS_PER_PROMPT, Batcher, ByteCache, upload
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.executors.fast.executor import FastExecutor
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.fitted_runner import FittedRunner
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.engine.load_check import CHECK_TEXTS, check_prompts, discrepancy
from circuiteval.engine.network.network import Network, why_unsupported
from circuiteval.engine.readout import log_softmax
from circuiteval.models.families import no_edges
from circuiteval.models.model import Model, tolerance
from circuiteval.prompts import END, PromptSet

EDGE_BATCH_BYTES = 1 << 30


@dataclass(frozen=True)
class Choice:
    """The executor that runs a graph, and why."""

    executor: Executor
    discrepancy: float | None = None  # between the fast and the plain executor, in the check
    note: str | None = None  # why `auto` didn't take `fast`


class Engine:
    """`executor` is `hooks`, `fast`, or `auto`: `fast` where it supports the work and agrees with `hooks` on it.

    Each fast path is checked against the plain one when it is first needed.
    """

    def __init__(self, model: Model, executor: str = "auto", batch_size: int = 64, cache_mb: int = 1024) -> None:
        self.model = model
        self.asked = executor
        self.cache = ByteCache(cache_mb << 20)
        self.batcher = Batcher(batch_size, self.cache)
        self.hooks = HooksExecutor(model, self.cache)
        self._faults: dict[str, str | None] = {}

    def choice(self, graph: Graph) -> Choice:
        """Choose the executor for a graph. Under `engine=fast`, refuse where that would be the plain one."""
        plain = self.plain_executor(graph)
        if self.asked == "hooks":
            return Choice(plain)
        if problem := why_unsupported(self.model):
            return self._fall_back(plain, problem)
        fast = self._fast_edges if isinstance(graph, EdgeGraph) else self._fast_nodes
        if not fast.supports(graph):
            return self._fall_back(plain, f"fast can't ablate the universe {graph.universe}", subject="circuit")
        gap = self._edge_discrepancy if isinstance(graph, EdgeGraph) else self._node_discrepancy
        if not gap <= self.tolerance:
            return self._fall_back(plain, f"fast and hooks differ by {gap:.3g} in a log-probability", gap)
        return Choice(fast, gap)

    def plain_executor(self, graph: Graph) -> HooksExecutor | PlainEdgeExecutor:
        """Return the executor that defines what a graph's interventions compute."""
        return self._plain_edges if isinstance(graph, EdgeGraph) else self.hooks

    @property
    def computes_blocks(self) -> bool:
        """Whether `fast` runs this model's heads and MLPs, so that other fast paths may use `network`."""
        return self.choice(self._node_graph).executor is not self.hooks

    def passes_check(self, path: str, find_fault: Callable[[], str | None]) -> bool:
        """Tell whether a further fast path, such as "generation", may be used. If not, note why, or refuse.

        `find_fault` is called once for each engine. It says how the path differs from the plain one, if it does.
        """
        if path not in self._faults:
            self._faults[path] = find_fault()
        if (fault := self._faults[path]) is not None:
            problem = f"in {path}, fast and hooks differ by {fault}"
            note(str(self._fall_back(self.hooks, problem).note))
        return fault is None

    def logprob_fault(self, fast: torch.Tensor, plain: torch.Tensor) -> str | None:
        """Say how far two paths' log-probabilities differ, if it is more than rounding explains."""
        gap = float((fast - plain).abs().max())
        return None if gap <= self.tolerance else f"{gap:.3g} in a log-probability"

    @cached_property
    def network(self) -> Network:
        return Network(self.model)

    @cached_property
    def tolerance(self) -> float:
        """How far two executors may differ in a log-probability."""
        with torch.no_grad():
            logits = self.hooks.next_token_logits([self.model.info.tokenizer.encode(text) for text in CHECK_TEXTS])
        return tolerance(logits, self.model.dtype)

    def runner(
        self, prompts: PromptSet, ablation: Ablation, graph: Graph, seed: int, executor: Executor | None = None
    ) -> InterventionRunner:
        """Return a runner of interventions on these prompts, by default with the executor that `choice` gives."""
        return self._runner(prompts, ablation, graph, seed, executor or self.choice(graph).executor, self.batcher)

    def check_runner(self, graph: Graph, executor: Executor) -> InterventionRunner:
        """Return a runner on the check's prompts, whose work the progress bar doesn't show."""
        prompts = check_prompts(self.model.info.tokenizer)
        silent = Batcher(self.batcher.size, self.cache)
        return self._runner(prompts, MeanAblation(name="mean"), graph, 0, executor, silent)

    def fitter(self, prompts: PromptSet, ablation: OptimalAblation, graph: Graph, seed: int) -> Fitter:
        """Return what fits optimal ablation's constants on these prompts."""
        reference = self.runner(prompts, ablation, graph, seed).reference
        return Fitter(prompts, ablation, graph, reference, self.plain_executor(graph).logits)

    def fitted_runner(self, prompts: PromptSet, fitter: Fitter) -> FittedRunner:
        """Return a runner that ablates these prompts with the fitter's constants."""
        unfitted = self.runner(prompts, fitter.ablation, fitter.graph, fitter.seed)
        return FittedRunner(prompts, fitter, unfitted.reference, unfitted.shrink)

    def _runner(
        self, prompts: PromptSet, ablation: Ablation, graph: Graph, seed: int, executor: Executor, batcher: Batcher
    ) -> InterventionRunner:
        zero = self._zeros(graph)
        pools = Pools(prompts, ablation.reference(prompts) != "counterfactuals", ablation.pool)
        reference = ReferenceRuns(pools, seed, executor, batcher, zero)
        return InterventionRunner(prompts, graph, ablation, reference, self._shrink(graph))

    def _zeros(self, graph: Graph) -> BySite:
        self.model.info.require_nodes(mlps=MLPS in graph.kinds)
        return self.hooks.zeros(graph.sites)

    def _shrink(self, graph: Graph) -> int:
        """Return how much smaller a batch of edges must be on a CPU, which gives no warning when memory runs out."""
        if not isinstance(graph, EdgeGraph) or self.model.device.type != "cpu":
            return 1
        per_token = len(graph.sources) * self.network.d_model * self.model.dtype.itemsize
        return math.ceil(per_token * TOKENS_PER_PROMPT * self.batcher.size / EDGE_BATCH_BYTES)

    @cached_property
    def _node_graph(self) -> Graph:
        return graph_of("heads_and_mlps", self.model.info)

    @cached_property
    def _fast_nodes(self) -> FastExecutor:
        return FastExecutor(self.network, self.cache)

    @cached_property
    def _fast_edges(self) -> FastEdgeExecutor:
        return FastEdgeExecutor(self.network, self.cache)

    @cached_property
    @torch.no_grad()
    def _plain_edges(self) -> PlainEdgeExecutor:
        """It computes the blocks itself, so it is first held against the model, with every edge kept."""
        info = self.model.info
        graph = edge_graph_of(info)
        if problem := why_unsupported(self.model):
            raise no_edges(info.name, f"The engine computes the blocks itself, but {problem}")
        plain = PlainEdgeExecutor(self.hooks, self.network)
        batch = self.check_runner(graph, plain).batch(np.arange(len(CHECK_TEXTS)))
        every_edge = upload(np.ones((1, 1, len(graph)), dtype=bool), self.model.device)
        ours = log_softmax(plain.masked_logits(batch, every_edge))
        gap = float((ours - log_softmax(self.hooks.batch_logits(batch))).abs().max())
        if not gap <= self.tolerance:
            raise no_edges(info.name, f"With every edge kept, a log-probability differs from the model's by {gap:.3g}")
        return plain

    @cached_property
    def _node_discrepancy(self) -> float:
        graph = self._node_graph
        some = graph.select(range(1, len(graph), 3), dict.fromkeys(range(4, len(graph), 6), (END,)))
        return self._discrepancy(self._fast_nodes, some)

    @cached_property
    def _edge_discrepancy(self) -> float:
        graph = edge_graph_of(self.model.info)
        (paths,) = graph.select(range(len(graph.sources))).random_like(1, 0, "uniform")
        return self._discrepancy(self._fast_edges, paths)

    def _discrepancy(self, fast: Executor, some: Selection) -> float:
        plain = self.plain_executor(some.graph)
        gap = discrepancy(self.check_runner(some.graph, fast), self.check_runner(some.graph, plain), some)
        self.cache.clear()
        return gap

    def _fall_back(self, plain: Executor, problem: str, gap: float | None = None, subject: str = "model") -> Choice:
        if self.asked == "fast":
            raise InputError(f"engine=fast can't run this {subject}: {problem}. Use engine=auto or engine=hooks.")
        return Choice(plain, gap, f"Using the slower hooks engine: {problem}.")
