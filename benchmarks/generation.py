"""Our generation loop against transformers' `generate`, on the built-in questions: python -m benchmarks.generation"""

import argparse
import time

import torch

from benchmarks.machine import describe
from circuiteval.engine.engine import Engine
from circuiteval.engine.generation import generate, stop_tokens
from circuiteval.facts.datasets import read_topics, source_of
from circuiteval.facts.tokens import question_tokens
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model
from circuiteval.prompts.prompt_set import Tokens

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@torch.no_grad()
def with_transformers(prompts: list[Tokens], limit: int, stops: set[int], device: torch.device) -> tuple[float, list]:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device).eval()
    width = max(map(len, prompts))
    tokens = torch.tensor([(0,) * (width - len(each)) + each for each in prompts], device=device)
    mask = torch.tensor([[i >= width - len(each) for i in range(width)] for each in prompts], device=device)
    started = time.perf_counter()
    written = model.generate(
        tokens, attention_mask=mask, do_sample=False, max_new_tokens=limit, eos_token_id=[*stops], pad_token_id=0
    )
    return time.perf_counter() - started, written[:, width:].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=3, help="take one question in this many")
    parser.add_argument("--tokens", type=int, default=384)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    info = read_model_info(MODEL)
    device = choose_device(given.device)
    engine = Engine(load_model(info, "float32", device), "fast")
    questions = read_topics(source_of(None, "topics.jsonl"))[:: given.every]
    prompts = [question_tokens(info.tokenizer, question.text, given.tokens) for question in questions]
    generate(engine, prompts[:1], 1)  # so that the fast path's check isn't timed

    started = time.perf_counter()
    ours = generate(engine, prompts, given.tokens)
    seconds = time.perf_counter() - started
    their_seconds, theirs = with_transformers(prompts, given.tokens, stop_tokens(engine.model), device)
    same = sum(list(own.tokens) == other[: len(own.tokens)] for own, other in zip(ours, theirs, strict=True))
    print(f"{describe(device)}. {len(prompts)} replies of up to {given.tokens} tokens, of which {same} are the same.")
    print(f"Ours: {seconds:.1f} s. model.generate: {their_seconds:.1f} s. Speed-up: {their_seconds / seconds:.2f}×")


if __name__ == "__main__":
    main()
