"""GPT-2 on the built-in tasks, in plain transformers.

`python -m tests.prompts.templates.measure` prints the docs' table.
"""

from itertools import groupby

import torch
from transformers import AutoModelForCausalLM

from circuiteval.models.info import read_model_info
from circuiteval.models.quiet import quiet_libraries
from circuiteval.prompts.readers.tasks import BUILT_IN, read_task

GPT2 = "openai-community/gpt2"
NAMES = ("ioi", "greater_than", "induction", "acronym", "sva", "pronoun")


def load_gpt2():
    return AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32).eval()


@torch.no_grad()
def logit_differences(model, name, level, n):
    prompts = read_task(BUILT_IN / f"{name}.yaml").draw(read_model_info(GPT2, bos=True).tokenizer, n, 0, level)
    differences = []
    for _, equally_long in groupby(prompts.items, key=lambda item: len(item.tokens)):
        items = list(equally_long)
        logits = model(torch.tensor([item.tokens for item in items]), logits_to_keep=1).logits[:, -1]
        for row, item in zip(logits, items, strict=True):
            differences.append(row[list(item.answer)].logsumexp(0) - row[list(item.wrong)].logsumexp(0))
    return torch.stack(differences)


if __name__ == "__main__":
    quiet_libraries()
    gpt2 = load_gpt2()
    for name in NAMES:
        levels = [logit_differences(gpt2, name, level, 100) for level in ("easy", "medium", "hard")]
        cells = [f"{(ld > 0).float().mean():.2f} | {ld.mean():.2f}" for ld in levels]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
