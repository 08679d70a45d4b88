"""A loaded model, its executor and its cache."""

import numpy as np
import torch

from circuiteval.circuits.circuit import Site, Universe, node_set
from circuiteval.core.errors import InputError
from circuiteval.engine.ablations.pools import Ablation
from circuiteval.engine.batch import Executor
from circuiteval.engine.batching import Batcher
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.executors.fast.executor import FastExecutor
from circuiteval.engine.executors.fast.network import why_unsupported
from circuiteval.engine.executors.hooks import HooksExecutor
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.models.model import Model
from circuiteval.prompts.prompt import Prompt
from circuiteval.prompts.prompt_set import END, PromptSet, TokenizedPrompt

# On any log-probability. Pythia needs 2e-2; GPT-2's logits are near -100, where bfloat16 steps by 0.5.
TOLERANCE = {torch.float32: 2e-2, torch.float16: 0.5, torch.bfloat16: 4.0}
CHECK_TEXTS = (
    "The cat sat on the",
    "The dog ran to a",
    "The rain fell",
    "A bird can",
    "We went home and ate",
)


class Engine:
    """`executor` is `hooks`, `fast`, or `auto`: `fast` if it knows the model and agrees with `hooks` on it."""

    def __init__(self, model: Model, executor: str = "auto", batch_size: int = 64, cache_mb: int = 1024) -> None:
        self.model = model
        self.cache = ByteCache(cache_mb << 20)
        self.batcher = Batcher(batch_size, self.cache)
        self.hooks = HooksExecutor(model, self.cache)
        self.executor: Executor = self.hooks
        self.note: str | None = None  # why `auto` didn't take `fast`
        self.discrepancy: float | None = None  # between the two executors, in the check
        if executor != "hooks" and (problem := self._try_fast()):
            if executor == "fast":
                raise InputError(f"engine=fast can't run this model: {problem}. Use engine=auto or engine=hooks.")
            self.note = f"Using the slower hooks engine: {problem}."

    def runner(
        self, prompts: PromptSet, method: str, mlps: bool, seed: int, executor: Executor | None = None
    ) -> InterventionRunner:
        executor = executor or self.executor
        info = self.model.info
        width = self.hooks.z_width + mlps * self.model.bridge.cfg.d_model
        zero = torch.zeros(info.n_layers, 1, width, dtype=self.model.dtype, device=self.model.device)
        ablation = Ablation(method, prompts, seed, mlps, executor, self.batcher, zero)
        return InterventionRunner(
            prompts, Universe(info.n_layers, info.n_heads, mlps), ablation, executor, self.batcher
        )

    def _try_fast(self) -> str | None:
        if problem := why_unsupported(self.model):
            return problem
        fast = FastExecutor(self.model, self.cache)
        self.discrepancy = float(np.abs(self._self_check(fast) - self._self_check(self.hooks)).max())
        self.cache.clear()
        if not self.discrepancy <= TOLERANCE.get(self.model.dtype, TOLERANCE[torch.float32]):
            return f"fast and hooks differ by {self.discrepancy:.3g} in a log-probability"
        self.executor = fast
        return None

    def _self_check(self, executor: Executor) -> np.ndarray:
        """The log-probabilities of every kind of run, on a few prompts."""
        encode = self.model.info.tokenizer.encode
        items = [TokenizedPrompt(Prompt(text, (0,), (1,)), encode(text), (0,), (1,), None, {}) for text in CHECK_TEXTS]
        runner = self.runner(PromptSet(items), "mean", True, 0, executor)
        few = node_set(Site(node, (END,) if i % 2 else ()) for i, node in enumerate(runner.universe.nodes[1::3]))
        runs = runner.run([FULL, *(Intervention(kind, few) for kind in RunKind)], ReadoutLevel.LOGPROBS)
        return np.stack([run["logprobs"] for run in runs])
