"""Tiny models whose true circuit is planted.

They are run from folders, so that consecutive runs on one model share its engine instead of loading it again.
"""

import atexit
import shutil
import tempfile
from functools import cache

import torch

from circuiteval import evaluate
from tests import tiny
from tests.command_line import rows_of

PLANTED = [(0, 1), (1, 2), (2, 0)]
EVERY = [(layer, head) for layer in range(tiny.LAYERS) for head in range(tiny.HEADS)]
OUTPUT = {
    "gpt2": lambda model, i: model.transformer.h[i].attn.c_proj.weight,
    "neox": lambda model, i: model.gpt_neox.layers[i].attention.dense.weight.T,
    "llama": lambda model, i: model.model.layers[i].self_attn.o_proj.weight.T,
}


def saved(model):
    folder = tempfile.mkdtemp(prefix="planted-")
    atexit.register(shutil.rmtree, folder)
    model.save_pretrained(folder)
    tiny.hf_tokenizer().save_pretrained(folder)
    return folder


@cache
def built(family, planted):
    """Return a model's folder, and rows that it gets right. In a planted one, only the heads in PLANTED write."""
    model = tiny.hf_model(family)
    with torch.no_grad():
        for layer, head in EVERY:
            if planted and (layer, head) not in PLANTED:
                OUTPUT[family](model, layer)[8 * head : 8 * head + 8] = 0
    return saved(model), rows_of(tiny.solved_prompts(model, n=27, lengths=(4, 6, 9)))


def result(family, circuit, protocols=("faith", "c20"), ablation="mean", planted=False, rows=None, **settings):
    model, solved = built(family, planted)
    settings = {"baseline.sets": 2, "model.bos": True, "device": "cpu"} | settings
    return evaluate(model, circuit, rows or solved, protocols, ablation, settings=settings)
