"""Times `explore`'s `run` on GPT-2, once the model is loaded, against transformers' own pass over the same prompt."""

import argparse
import statistics
from functools import partial

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuiteval
from benchmarks.machine import describe, median_with_range, timed

MODEL = "openai-community/gpt2"
MOST_PASSES = 6
NAMES = ("Mary", "Anna", "Kate", "Laura", "Emma", "Sarah", "Helen")  # a new prompt each time, so that no cache helps
PROMPT = "When {} and John went to the store, John gave a drink to"
COUNTERFACTUAL = "When Paul and Lisa went to the store, Peter gave a drink to"


def main(circuits: list[str], rounds: int) -> None:
    print(describe(torch.device("cpu")))
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    @torch.no_grad()
    def plain(name: str) -> None:
        model(**tokenizer(tokenizer.bos_token + PROMPT.format(name), return_tensors="pt"), use_cache=False)

    too_slow = []
    for circuit in circuits:
        explorer = circuiteval.explore(MODEL, circuit, settings={"device": "cpu"})

        def run(name: str, explorer=explorer) -> None:
            explorer.run(PROMPT.format(name), COUNTERFACTUAL, answer=f" {name}", wrong=" John")

        run("Alice")
        plain("Alice")
        seconds = [[sum(timed(partial(way, name))[0] for name in NAMES) for way in (run, plain)] for _ in range(rounds)]
        ratios = [ours / theirs for ours, theirs in seconds]
        each = 1000 * statistics.median(ours for ours, _ in seconds) / len(NAMES)
        print(f"{circuit}: a run takes {each:.0f} ms, which is {median_with_range(ratios)} as long as a plain pass.")
        too_slow += [circuit] if statistics.median(ratios) > MOST_PASSES else []
    if too_slow:
        raise SystemExit(f"That is more than {MOST_PASSES} passes for {', '.join(too_slow)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exploring", description=__doc__)
    parser.add_argument("circuits", nargs="*", default=["ioi", "ioi_edges"], help="built-in names, or files")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    main(given.circuits, given.rounds)
