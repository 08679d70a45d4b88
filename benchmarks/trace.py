"""The causal trace against one forward pass per cell: python -m benchmarks.trace"""

import argparse
import time

import numpy as np
import torch

from circuiteval import catalogue
from circuiteval.engine.engine import Engine
from circuiteval.engine.scoring import Completion
from circuiteval.engine.tracing.trace import (
    HOOK_NAMES,
    HooksTracer,
    Noised,
    Restore,
    embedding_sd,
    layers_of,
    trace,
    with_noise,
)
from circuiteval.facts.phrases import subject_spans
from circuiteval.facts.tokens import answer_tokens, tokens_in
from circuiteval.models.info import read_model_info
from circuiteval.models.model import choose_device, load_model

PROMPT = "The Space Needle is in downtown"
SUBJECT = "Space Needle"
ANSWER = "Seattle"
TOLERANCE = 2e-2  # on a log-probability, as between the two executors


@torch.no_grad()
def one_pass_per_cell(tracer: HooksTracer, noised: Noised, kind: str, window: int) -> tuple[np.ndarray, np.ndarray]:
    """The map, and each token's seconds. A pass batches the noise draws, and unembeds the last token alone."""
    n_tokens = len(noised.completion.prompt)
    n_layers = tracer.engine.model.info.n_layers
    restored = np.empty((noised.draws, n_tokens, n_layers))
    seconds = np.zeros(n_tokens)
    for token, layer in np.ndindex(n_tokens, n_layers):
        started = time.perf_counter()
        site = Restore(kind, token, layers_of(kind, layer, window, n_layers))
        restored[:, token, layer] = tracer.restore([site])[0].cpu().numpy()
        seconds[token] += time.perf_counter() - started
    return restored, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="gpt2", choices=[name for name in catalogue.options("model") if name != "hf"]
    )
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    option = catalogue.option("model", arguments.model)
    settings = catalogue.option("protocol", "causal_trace")
    info = read_model_info(option["name"])
    engine = Engine(load_model(info, "float32", choose_device(arguments.device)), "fast")
    completion = Completion(info.tokenizer.encode(PROMPT), answer_tokens(info.tokenizer, PROMPT, ANSWER))
    subject = tokens_in(info.tokenizer, PROMPT, subject_spans(PROMPT, SUBJECT))
    noised = with_noise(
        engine, completion, subject, settings["noise"] * embedding_sd(engine), settings["draws"], seed=0
    )
    window = max(1, round(settings["window"] * info.n_layers))
    with torch.no_grad():
        tracer = HooksTracer(engine, noised)
    trace(engine, noised, 0, window, stop=0)  # so that the fast path's check isn't timed

    print(f"{info.name} on {engine.model.device}, {torch.get_num_threads()} threads, float32")
    print(
        f"{len(completion.prompt)} tokens x {info.n_layers} layers x {len(HOOK_NAMES)} maps, {noised.draws} noise draws"
    )
    ours = 0.0
    theirs = np.zeros(len(completion.prompt))
    worst = 0.0
    for kind in HOOK_NAMES:
        started = time.perf_counter()
        restored = trace(engine, noised, subject[0], window, [kind]).restored[kind]
        own = time.perf_counter() - started
        expected, seconds = one_pass_per_cell(tracer, noised, kind, window)
        print(f"{kind:<10} ours {own:6.2f} s   one pass per cell {seconds.sum():6.2f} s")
        ours += own
        theirs += seconds
        worst = max(worst, float(np.abs(np.log(restored / expected)).max()))
    if not worst <= TOLERANCE:
        raise SystemExit(f"The two differ by {worst:.3g} in a log-probability.")
    print(f"Largest difference in a log-probability: {worst:.1e}")
    print(f"Speed-up: {theirs.sum() / ours:.1f}x")
    print(f"Against passes that also skip the tokens before the subject: {theirs[subject[0] :].sum() / ours:.1f}x")


if __name__ == "__main__":
    main()
