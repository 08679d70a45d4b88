"""Holding a fast path against the plain one on the model that is loaded, with a few short prompts."""

import numpy as np

from circuiteval.circuits import Selection
from circuiteval.engine.intervention import FULL, Intervention, ReadoutLevel, RunKind
from circuiteval.engine.intervention_runner import InterventionRunner
from circuiteval.models import Tokenizer
from circuiteval.prompts import Prompt, PromptSet, TokenizedPrompt

CHECK_TEXTS = ("The cat sat on the", "The dog ran to a", "The rain fell", "A bird can", "We went home and ate")


def check_prompts(tokenizer: Tokenizer) -> PromptSet:
    """Return the check's texts as prompts, with arbitrary answers."""
    encode = tokenizer.encode
    return PromptSet(TokenizedPrompt(Prompt(t, (0,), (1,)), encode(t), (0,), (1,), None, {}) for t in CHECK_TEXTS)


def discrepancy(fast: InterventionRunner, plain: InterventionRunner, some: Selection) -> float:
    """Return the largest difference between two executors, over every kind of run and every way to read one."""

    def figures(runner: InterventionRunner) -> np.ndarray:
        (full,) = runner.run([FULL])  # before any other readout, so that it takes the shortcut for LD alone
        runs = runner.run([FULL, *(Intervention(kind, some) for kind in RunKind)], ReadoutLevel.LOGPROBS)
        (knockout,) = runner.run([Intervention(RunKind.KNOCKOUT, some)], ReadoutLevel.TOKENS)
        arrays = [full["ld"], *(run["logprobs"] for run in runs), np.nan_to_num(knockout["token_nll"])]
        return np.concatenate([array.ravel() for array in arrays])

    return float(np.abs(figures(fast) - figures(plain)).max())
