"""Times FAITH, C20 and `discover` through `evaluate`, and a plain batched pass over the same prompts."""

import statistics
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.machine import timed
from circuiteval import evaluate
from tests import tiny

PROTOCOLS = ("faith", "c20", "discover")
PROMPTS = 200
PROMPT_WORDS = 15  # as long as IOI's prompts
LAST_WORD = " ko"  # of every prompt, so that the answer depends on the heads
PLAIN_BATCH = 64
PLAIN_ROUNDS = 5
HEADS_PER_LAYER = 2  # of the circuit that is judged
EDGES_PER_HEAD = 2  # the size that `discover` is given. A random model has no small circuit at which a search would end
TRAINING_STEPS = 20  # of the usual 3 × 400


class Unfinished(Exception):
    """A protocol failed or ended early, and so would look quick."""


def time_protocols(model: Any) -> tuple[float, dict[str, float]]:
    """Return the seconds of a plain pass, and of each protocol. C20 reuses FAITH's runs, as it does by default."""
    encode = tiny.tokenizer().encode
    drawn = tiny.prompts(n=PROMPTS, lengths=(PROMPT_WORDS - 1,))
    rows = [{"prompt": each.text + LAST_WORD, "counterfactual": each.counterfactual + LAST_WORD} for each in drawn]
    words = [f" {word}" for word in tiny.WORDS]
    tokens = torch.tensor([encode(row["prompt"]) for row in rows], device=model.device)
    plain_pass = partial(_logits, model, tokens, [encode(word)[-1] for word in words])

    # A task that the model can do: its answers are the words that each prompt raises and lowers most.
    logits = plain_pass()
    for row, change in zip(rows, logits - logits.mean(0), strict=True):
        row |= {"answer": words[change.argmax()], "wrong": words[change.argmin()]}

    layers = model.config.num_hidden_layers
    heads = [f"L{layer}H{head}" for layer in range(layers) for head in range(HEADS_PER_LAYER)]
    search = {
        "protocol.discover.size": EDGES_PER_HEAD * layers * model.config.num_attention_heads,
        "protocol.discover.training_steps": TRAINING_STEPS,
        "protocol.discover.retrainings": 0,
    }
    plain = statistics.median(timed(plain_pass)[0] for _ in range(PLAIN_ROUNDS))
    return plain, _seconds(model, heads, rows, ["faith", "c20"], {}) | _seconds(model, None, rows, ["discover"], search)


def _seconds(
    model: Any, circuit: list[str] | None, rows: list[dict[str, str]], names: list[str], settings: dict[str, Any]
) -> dict[str, float]:
    settings = {"engine": "fast", "model.bos": True, **settings}
    result = evaluate(model, circuit, rows, names, tokenizer=tiny.hf_tokenizer(), settings=settings)
    if result.status != "ok":
        raise Unfinished(result.error)
    if undefined := [name for name in names if result.verdicts[name] == "undefined"]:
        raise Unfinished(f"{undefined[0]} had nothing to measure")
    return {name: result.protocols[name].seconds for name in names}


@torch.no_grad()
def _logits(model: Any, tokens: Tensor, columns: list[int]) -> Tensor:
    """Return some of the last position's logits, on the host, from transformers' own forward pass."""
    batches = [model(each, use_cache=False, logits_to_keep=1).logits[:, 0] for each in tokens.split(PLAIN_BATCH)]
    return torch.cat(batches)[:, columns].cpu()
