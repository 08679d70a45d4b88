"""Plain Hugging Face models, against which the engine's operations for the evals are held."""

from functools import cache

import torch

from circuiteval.engine.scoring import Completion
from tests import tiny
from tests.engine import helpers
from tests.engine.helpers import tokenizer

FAMILIES = (*tiny.FAMILIES, "gemma2", "opt")
TEXTS = ("ba ko li mu na", "te", "pi pa po", "lo ba ke mi nu ta be do", "ka ka")
COMPLETION = Completion(tokenizer().encode("ba ko li mu na"), tokenizer().pieces(" te pi"))
plain = cache(tiny.hf_model)


def engine(family, executor="hooks"):
    return helpers.engine(family, executor)


@torch.no_grad()
def logprobs(model, tokens):
    return model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def probability(model, completion):
    return float(logprobs(model, completion.fed)[list(completion.read), list(completion.answer)].sum().exp())
