"""A loaded model, its executors and its cache."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from circuiteval.circuits import EDGES, EdgeGraph, Graph, NodeGraph, Selection
from circuiteval.circuits.edge_choosing import edge_graph_of
from circuiteval.core import InputError
from circuiteval.engine.ablations.constants import Fitter
from circuiteval.engine.ablations.methods import Ablation, MeanAblation, OptimalAblation
from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import Executor
from circuiteval.engine.batching import TOKENS_PER_PROMPT, Batcher, ByteCache
from circuiteval.engine.executors.edges.fast import FastEdgeExecutor
from circuiteval.engine.executors.edges.plain import PlainEdgeExecutor
from circuiteval.engine.executors.fast.executor import FastExecutor
from circuiteval.engine.executors.fast.network import Network, why_unsupported
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.fitted_runner import FittedRunner
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.engine.readout import log_softmax
from circuiteval.models.families import no_edges
from circuiteval.models.model import Model, tolerance
from circuiteval.prompts import END, Prompt, PromptSet, TokenizedPrompt

EDGE_BATCH_BYTES = 1 << 30
CHECK_TEXTS = ("The cat sat on the", "The dog ran to a", "The rain fell", "A bird can", "We went home and ate")


@dataclass(frozen=True)
class Choice:
    """What runs the nodes, or the edges."""

    executor: Executor
    discrepancy: float | None = None  # between the two executors, in the check
    note: str | None = None  # why `auto` didn't take `fast`


class Engine:
    """`executor` is `hooks`, `fast`, or `auto`: `fast` if it knows the model and agrees with `hooks` on it.

    The executor for `level` is chosen and checked now, and the other level's when it is first needed.
    """

    def __init__(
        self, model: Model, executor: str = "auto", batch_size: int = 64, cache_mb: int = 1024, level: str | None = None
    ) -> None:
        self.model, self.asked = model, executor
        self.cache = ByteCache(cache_mb << 20)
        self.batcher = Batcher(batch_size, self.cache)
        self.hooks = HooksExecutor(model, self.cache)
        self._choices: dict[str, Choice] = {}
        if level:
            self.choice(level)

    def choice(self, graph: Graph | str) -> Choice:
        level = graph if isinstance(graph, str) else EDGES if isinstance(graph, EdgeGraph) else "nodes"
        if level not in self._choices:
            self._choices[level] = self._for_edges() if level == EDGES else self._for_nodes()
        return self._choices[level]

    @property
    def network(self) -> Network | None:
        """The model's pieces, where `fast` runs its nodes."""
        return self._pieces if self.choice("nodes").executor.name == "fast" else None

    @cached_property
    def tolerance(self) -> float:
        """How far two executors may differ in a log-probability."""
        with torch.no_grad():
            logits = self.hooks.forward([self.model.info.tokenizer.encode(text) for text in CHECK_TEXTS])
        return tolerance(logits, self.model.dtype)

    @cached_property
    def plain(self) -> PlainEdgeExecutor:
        """It computes the blocks itself, so it is first held against the model, with every edge kept."""
        info = self.model.info
        graph = edge_graph_of(info)
        if problem := why_unsupported(self.model):
            raise no_edges(info.name, f"The engine computes the blocks itself, but {problem}")
        plain = PlainEdgeExecutor(self.hooks, self._pieces)
        batch = self._check_runner(graph, plain).batch(np.arange(len(CHECK_TEXTS)))
        with torch.no_grad():
            ours = plain.forward(batch, self._pieces.index(graph.possible)[None].to(self.model.dtype))
            gap = float((log_softmax(ours) - log_softmax(self.hooks.forward(batch.sequences))).abs().max())
        if not gap <= self.tolerance:
            raise no_edges(info.name, f"With every edge kept, a log-probability differs from the model's by {gap:.3g}")
        return plain

    def runner(
        self, prompts: PromptSet, ablation: Ablation, graph: Graph, seed: int, executor: Executor | None = None
    ) -> InterventionRunner:
        self.model.info.require_nodes(graph.mlps)
        shape = graph.n_layers + (graph.level == EDGES), 1, self.hooks.width(graph.mlps)
        zero = torch.zeros(shape, dtype=self.model.dtype, device=self.model.device)
        pools = Pools(prompts, ablation.reference(prompts) != "counterfactuals", ablation.pool)
        executor = executor or self.choice(graph.level).executor
        reference = ReferenceRuns(pools, seed, graph.mlps, executor, self.batcher, zero)
        return InterventionRunner(prompts, graph, ablation, reference, self._shrink(graph))

    def fitter(self, prompts: PromptSet, ablation: OptimalAblation, graph: Graph, seed: int) -> Fitter:
        """`prompts` are those to fit on."""
        self.model.info.require_nodes(graph.mlps)
        forward = self.plain.logits if graph.level == EDGES else self.hooks.logits
        return Fitter(prompts, ablation, graph, seed, self.choice(graph.level).executor, forward, self.batcher)

    def fitted_runner(self, prompts: PromptSet, fitter: Fitter) -> FittedRunner:
        plain = self.runner(prompts, fitter.ablation, fitter.graph, fitter.seed)
        return FittedRunner(prompts, fitter, plain.reference, plain.shrink)

    def _shrink(self, graph: Graph) -> int:
        """An edge run may hold every source's output. A GPU says when that is too much, and a CPU doesn't."""
        if not isinstance(graph, EdgeGraph) or self.model.device.type != "cpu":
            return 1
        per_token = len(graph.sources) * self._pieces.d_model * self.model.dtype.itemsize
        return math.ceil(per_token * TOKENS_PER_PROMPT * self.batcher.size / EDGE_BATCH_BYTES)

    @cached_property
    def _pieces(self) -> Network:
        return Network(self.model)

    def _for_nodes(self) -> Choice:
        if self.asked == "hooks":
            return Choice(self.hooks)
        if problem := why_unsupported(self.model):
            return self._slower(self.hooks, problem)
        graph = NodeGraph("heads_and_mlps", self.model.info.n_layers, self.model.info.n_heads)
        few = graph.select(range(1, len(graph), 3), dict.fromkeys(range(4, len(graph), 6), (END,)))
        return self._checked(FastExecutor(self._pieces, self.cache), self.hooks, few)

    def _for_edges(self) -> Choice:
        plain, graph = self.plain, edge_graph_of(self.model.info)
        if self.asked == "hooks":
            return Choice(plain)
        (paths,) = graph.select(range(len(graph.sources))).random_like(1, 0, "uniform")
        return self._checked(FastEdgeExecutor(self._pieces, self.cache), plain, paths)

    def _checked(self, fast: Executor, plain: Executor, some: Selection) -> Choice:
        """Compares the log-probabilities of every kind of run, on a few prompts."""
        runs = [FULL, *(Intervention(kind, some) for kind in RunKind)]
        ours, theirs = (
            np.stack([run["logprobs"] for run in self._check_runner(some.graph, each).run(runs, ReadoutLevel.LOGPROBS)])
            for each in (fast, plain)
        )
        self.cache.clear()
        gap = float(np.abs(ours - theirs).max())
        if not gap <= self.tolerance:
            return self._slower(plain, f"fast and hooks differ by {gap:.3g} in a log-probability", gap)
        return Choice(fast, gap)

    def _slower(self, plain: Executor, problem: str, discrepancy: float | None = None) -> Choice:
        if self.asked == "fast":
            raise InputError(f"engine=fast can't run this model: {problem}. Use engine=auto or engine=hooks.")
        return Choice(plain, discrepancy, f"Using the slower hooks engine: {problem}.")

    def _check_runner(self, graph: Graph, executor: Executor) -> InterventionRunner:
        encode = self.model.info.tokenizer.encode
        items = [TokenizedPrompt(Prompt(text, (0,), (1,)), encode(text), (0,), (1,), None, {}) for text in CHECK_TEXTS]
        return self.runner(PromptSet(items), MeanAblation(name="mean"), graph, 0, executor)
