from functools import cache

import pytest
import torch

from circuiteval.circuits import NodeGraph
from circuiteval.engine.ablations.methods import METHODS, ablation_from
from circuiteval.engine.engine import Engine
from circuiteval.models.model import adopt_model
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from tests import tiny

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")),
]


UNFITTED = {name: method for name, method in METHODS.items() if not method.fitted}
HEADS, WITH_MLPS = (NodeGraph(name, tiny.LAYERS, tiny.HEADS) for name in ("heads", "heads_and_mlps"))


def ablation(name):
    return ablation_from({"name": name})


def runner_of(engine, prompts, method, graph, seed=0, executor=None):
    return engine.runner(prompts, ablation(method), graph, seed, executor)


def engine_for(hf_model, executor="auto", bos=True, **options):
    return Engine(adopt_model(hf_model, tiny.hf_tokenizer(), bos), executor, **options)


def model_of(family, device="cpu"):
    """Return a family's tiny model behind a bridge. The tests share it, since booting one is slow."""
    return _model_of(family, device)


def engine(family, executor="fast", device="cpu"):
    return _engine(family, executor, device)


@cache
def _model_of(family, device):
    return adopt_model(tiny.hf_model(family).to(device), tiny.hf_tokenizer(), True)


@cache
def _engine(family, executor, device):
    return Engine(model_of(family, device), executor)


@cache
def tokenizer(bos=True):
    return tiny.tokenizer(bos)


def prompt_set(bos=True, **settings):
    return tokenize_prompts(tiny.prompts(**settings), tokenizer(bos))


def continued_set(**settings):
    return tokenize_prompts(tiny.continued_prompts(**settings), tokenizer())
