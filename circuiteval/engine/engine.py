"""A loaded model, its executor and its cache."""

import numpy as np
import torch
from jaxtyping import Float

from circuiteval.circuits import Graph, NodeGraph
from circuiteval.core import InputError
from circuiteval.engine.ablations.methods import Ablation, MeanAblation
from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import Executor
from circuiteval.engine.batching import Batcher, ByteCache
from circuiteval.engine.executors.fast.executor import FastExecutor
from circuiteval.engine.executors.fast.network import Network, why_unsupported
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.models.model import Model
from circuiteval.prompts import END, Prompt, PromptSet, TokenizedPrompt

# On any log-probability. Pythia needs 2e-2; GPT-2's logits are near -100, where bfloat16 steps by 0.5.
TOLERANCE = {torch.float32: 2e-2, torch.float16: 0.5, torch.bfloat16: 4.0}
CHECK_TEXTS = ("The cat sat on the", "The dog ran to a", "The rain fell", "A bird can", "We went home and ate")


class Engine:
    """`executor` is `hooks`, `fast`, or `auto`: `fast` if it knows the model and agrees with `hooks` on it."""

    def __init__(self, model: Model, executor: str = "auto", batch_size: int = 64, cache_mb: int = 1024) -> None:
        self.model = model
        self.cache = ByteCache(cache_mb << 20)
        self.batcher = Batcher(batch_size, self.cache)
        self.hooks = HooksExecutor(model, self.cache)
        self.executor: Executor = self.hooks
        self.network: Network | None = None  # the model's pieces, where `fast` runs it
        self.note: str | None = None  # why `auto` didn't take `fast`
        self.discrepancy: float | None = None  # between the two executors, in the check
        if executor != "hooks" and (problem := self._try_fast()):
            if executor == "fast":
                raise InputError(f"engine=fast can't run this model: {problem}. Use engine=auto or engine=hooks.")
            self.note = f"Using the slower hooks engine: {problem}."

    def runner(
        self, prompts: PromptSet, ablation: Ablation, graph: Graph, seed: int, executor: Executor | None = None
    ) -> InterventionRunner:
        assert isinstance(graph, NodeGraph)
        width = self.hooks.width(graph.mlps)
        zero = torch.zeros(graph.n_layers, 1, width, dtype=self.model.dtype, device=self.model.device)
        pools = Pools(prompts, ablation.reference(prompts) != "counterfactuals", ablation.pool)
        reference = ReferenceRuns(pools, seed, graph.mlps, executor or self.executor, self.batcher, zero)
        return InterventionRunner(prompts, graph, ablation, reference)

    def _try_fast(self) -> str | None:
        if problem := why_unsupported(self.model):
            return problem
        fast = FastExecutor(self.model, self.cache)
        self.discrepancy = float(np.abs(self._self_check(fast) - self._self_check(self.hooks)).max())
        self.cache.clear()
        if not self.discrepancy <= TOLERANCE.get(self.model.dtype, TOLERANCE[torch.float32]):
            return f"fast and hooks differ by {self.discrepancy:.3g} in a log-probability"
        self.executor, self.network = fast, fast.network
        return None

    def _self_check(self, executor: Executor) -> Float[np.ndarray, "run prompt vocabulary"]:
        """The log-probabilities of every kind of run, on a few prompts."""
        encode = self.model.info.tokenizer.encode
        items = [TokenizedPrompt(Prompt(text, (0,), (1,)), encode(text), (0,), (1,), None, {}) for text in CHECK_TEXTS]
        graph = NodeGraph("heads_and_mlps", self.model.info.n_layers, self.model.info.n_heads)
        runner = self.runner(PromptSet(items), MeanAblation(name="mean"), graph, 0, executor)
        few = graph.select(range(1, len(graph), 3), dict.fromkeys(range(4, len(graph), 6), (END,)))
        runs = runner.run([FULL, *(Intervention(kind, few) for kind in RunKind)], ReadoutLevel.LOGPROBS)
        return np.stack([run["logprobs"] for run in runs])
