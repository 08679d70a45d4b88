"""A tiny GPT-2 that does the tasks `a` and `b`, each through members of its own and through one that they share.

A cue word's sign decides the answer. A task's own members carry 70% of it, and the shared one the rest.
"""

import json
import random
from functools import cache

import torch

from circuiteval import evaluate
from tests import tiny
from tests.protocols.planted import saved

CUES = {"a": tiny.WORDS[:8], "b": tiny.WORDS[8:16]}  # every other one is negative
ANSWERS = {"a": tiny.WORDS[16:18], "b": tiny.WORDS[18:20]}
FILLERS = tiny.WORDS[20:]
OWN_HEADS = {"a": [(0, 1), (1, 2), (2, 0)], "b": [(0, 5), (1, 6), (2, 7)]}
SHARED_HEAD = (1, 3)
D_HEAD = 4


def direction(number):
    """Return one of 16 directions that the norms' centring leaves alone."""
    vector = torch.zeros(32)
    vector[2 * number : 2 * number + 2] = torch.tensor([1.0, -1.0])
    return vector


@cache
@torch.no_grad()
def model(level):
    made = tiny.hf_model("gpt2", num_attention_heads=8)
    for name, weight in made.named_parameters():
        weight.fill_(float("ln_" in name and name.endswith("weight")))
    made.transformer.wpe.weight += 40 * direction(15)  # so that the norms' scale barely changes
    embedding = made.transformer.wte.weight

    def token(word):
        return tiny.tokenizer().pieces(f" {word}")[0]

    for number, task in enumerate("ab"):
        own, shared, answer = (direction(3 * number + i) for i in range(3))
        for i, word in enumerate(CUES[task]):
            share = (0.55, 0.65, 0.75, 0.85)[i // 2]
            embedding[token(word)] = (-1) ** i * (share * own + (1 - share) * shared)
        embedding[[token(word) for word in ANSWERS[task]]] = torch.stack([answer, -answer])
        wiring = [*((head, own / 3) for head in OWN_HEADS[task]), (SHARED_HEAD, shared)]
        for (layer, unit), reads in wiring:
            block = made.transformer.h[layer]
            if level == "neurons":
                block.mlp.c_fc.weight[:, unit] += reads
                block.mlp.c_fc.bias[unit] = 5  # where the activation is linear
                writes = answer if reads is not shared else direction(2) + direction(5)
                block.mlp.c_proj.weight[unit] = writes
                block.mlp.c_proj.bias.copy_(-5 * block.mlp.c_proj.weight.sum(dim=0))
            else:
                block.attn.c_attn.weight[:, 64 + D_HEAD * unit + number] = reads
                block.attn.c_proj.weight[D_HEAD * unit + number] = answer
    return saved(made)


def members(level, own="", shared=True):
    """Return the own members of these tasks, and the shared one."""
    units = [*(head for task in own for head in OWN_HEADS[task]), *([SHARED_HEAD] if shared else [])]
    if level == "neurons":
        return [f"M{layer}N{unit}" for layer, unit in units]
    heads = [f"L{layer}H{unit}" for layer, unit in units]
    return heads if level == "nodes" else [edge for each in heads for edge in (f"input->{each}.v", f"{each}->logits")]


def rows(task, n=24, seed=0, ending="", position="CUE"):
    """Return prompts that end in their cue. Each of six templates has cues of all strengths over 24 rows."""
    rng = random.Random(f"{task} {seed}")
    made = []
    for row in range(n):
        i = row % 8
        start = " ".join(rng.choices(FILLERS, k=3))
        made.append(
            {
                "prompt": f"{start} {CUES[task][i]}",
                "counterfactual": f"{start} {CUES[task][i ^ 1]}",
                "answer": f" {ANSWERS[task][i % 2]}{ending}",
                "wrong": f" {ANSWERS[task][1 - i % 2]}{ending}",
                "template": f"t{row // 4}",
                "positions": {position: len(start) + 1},
            }
        )
    return made


def rival(folder, circuit, prompts):
    """Write a folder as `discover` does."""
    folder.mkdir(exist_ok=True)
    (folder / "circuit.yaml").write_text(json.dumps(circuit))
    (folder / "held_out.jsonl").write_text("".join(json.dumps(row) + "\n" for row in prompts))
    return str(folder)


def judged(circuit, rivals, level="nodes", prompts=None, output=None, **settings):
    settings = {"protocol.rivals": rivals, "baseline.sets": 0, "device": "cpu"} | settings
    weights = model("neurons" if level == "neurons" else "nodes")
    return evaluate(weights, circuit, prompts or rows("a"), "specificity", settings=settings, output=output)
