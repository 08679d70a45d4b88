from functools import cache

import torch

from circuiteval.circuits import edge_graph_of
from tests import tiny
from tests.engine import helpers
from tests.engine.helpers import engine_for, runner_of

LOCAL = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
# The windows are shorter than the prompts, and the caps low enough to bite.
FAMILIES = {
    "gpt2": {},
    "neox": {},
    "llama": {"attention_bias": True},
    "mistral": {"sliding_window": 3},
    "qwen2": {**LOCAL, "use_sliding_window": True},
    "qwen3": {**LOCAL, "use_sliding_window": True},
    "gemma2": {**LOCAL, "attn_logit_softcapping": 0.5, "attention_bias": True},
    "gemma3": LOCAL,
}
PLANTED = [f"input->L0H2.{port}" for port in "qkv"] + ["input->M2", "L0H2->M2"]
PLANTED += ["input->logits", "L0H2->logits", "M2->logits"]


def hf_model(family):
    return tiny.hf_model(family, **FAMILIES[family])


def engine(family, device="cpu"):
    return _engine(family, device) if FAMILIES[family] else helpers.engine(family, "fast", device)


@cache
def _engine(family, device):
    return engine_for(hf_model(family).to(device), "fast")


def graph_of(built):
    return edge_graph_of(built.model.info)


def both(built, prompts, method):
    executors = (built.choice(graph_of(built)).executor, built.plain_executor(graph_of(built)))
    assert [each.name for each in executors] == ["fast", "hooks"]
    return [runner_of(built, prompts, method, graph_of(built), 0, each) for each in executors]


def planted(family):
    """A model in which only L0H2 and M2 write anything."""
    model = hf_model(family)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            layer = next((int(part) for part in name.split(".") if part.isdigit()), None)
            if any(f"mlp.{part}." in name for part in ("c_proj", "dense_4h_to_h", "down_proj")) and layer != 2:
                weight.zero_()
            if name.endswith(("attn.c_proj.weight", "attention.dense.weight", "o_proj.weight")):
                by_head = (weight if family == "gpt2" else weight.T).unflatten(0, (tiny.HEADS, -1))
                by_head[[head for head in range(tiny.HEADS) if (layer, head) != (0, 2)]] = 0
    return model
