"""GPT-2 on the built-in tasks, in plain transformers.

`python -m tests.prompts.templates.measure` prints the docs' table.
"""

from functools import cache

import torch
from transformers import AutoModelForCausalLM

from circuiteval.models.info import read_model_info
from circuiteval.models.quiet import quiet_libraries
from circuiteval.prompts.readers.tasks import BUILT_IN, read_task

GPT2 = "openai-community/gpt2"
NAMES = ("ioi", "greater_than", "induction", "acronym", "sva", "pronoun")


@cache
def tokenizer_of(model):
    return read_model_info(model).tokenizer


@cache
def load_gpt2():
    return AutoModelForCausalLM.from_pretrained(GPT2, dtype=torch.float32).eval()


@torch.no_grad()
def last_logits(items, at_once):
    """Yield each item with GPT-2's logits after it. What prompts begin with in common is run only once.

    The distinct prefixes of a batch go through as one sequence, in which each attends only to its own prefixes.
    """
    items = sorted(items, key=lambda item: item.tokens)
    for start in range(0, len(items), at_once):
        batch = items[start : start + at_once]
        prefixes = sorted({item.tokens[: end + 1] for item in batch for end in range(len(item.tokens))})
        attends = torch.tensor([[own[: len(other)] == other for other in prefixes] for own in prefixes])
        logits = load_gpt2()(
            torch.tensor([[prefix[-1] for prefix in prefixes]]),
            position_ids=torch.tensor([[len(prefix) - 1 for prefix in prefixes]]),
            attention_mask=torch.where(attends, 0.0, -torch.inf)[None, None],
            logits_to_keep=torch.tensor([prefixes.index(item.tokens) for item in batch]),
        ).logits[0]
        yield from zip(batch, logits, strict=True)


def logit_differences(name, level, n, at_once=30):
    prompts = read_task(BUILT_IN / f"{name}.yaml").draw(tokenizer_of(GPT2), n, 0, level)
    for item, logits in last_logits(prompts.items, at_once):
        yield float(
            logits[[token for (token,) in item.answers]].logsumexp(0)
            - logits[[token for (token,) in item.wrongs]].logsumexp(0)
        )


if __name__ == "__main__":
    quiet_libraries()
    for name in NAMES:
        levels = [torch.tensor([*logit_differences(name, level, 100)]) for level in ("easy", "medium", "hard")]
        cells = [f"{(ld > 0).float().mean():.2f} | {ld.mean():.2f}" for ld in levels]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
