from functools import cache

import pytest
import torch

from circuiteval.engine.engine import Engine
from circuiteval.models.model import adopt_model
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")),
]


def engine_for(hf_model, executor="auto", bos=True, **options):
    return Engine(adopt_model(hf_model, tiny.hf_tokenizer(), bos), executor, **options)


@cache
def engine(family, executor="fast", device="cpu"):
    return engine_for(tiny.hf_model(family).to(device), executor)


@cache
def tokenizer(bos=True):
    return tiny.tokenizer(bos)


def prompt_set(bos=True, **settings):
    return tokenize_prompts(tiny.prompts(**settings), tokenizer(bos))
