"""Saves, reports on and reads back records of Llama 3 8B's shape, and fails if one takes over a minute.

They come from real runs of `discover` and `patching`, on a random model that has that shape's layers and heads and is
very narrow. So it has the same 1,592,881 edges, and its own passes cost little.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from circuiteval import Result, evaluate, load_result
from circuiteval.circuits import read_circuit
from circuiteval.files.writing import replace_own
from circuiteval.protocols.framework.registry import protocols
from circuiteval.reporting.html.page import write_run_page
from circuiteval.results.store import save_result
from tests import command_line, tiny

SHAPE = {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 64, "head_dim": 2}
PROMPTS = 64  # as many as `patching` takes by default
EDGES_TAKEN = 5000
MOST_SECONDS = 60
RANKINGS = {"discover": "importances.json", "patching": "ranking.json"}


def step(name: str, work: Callable[[], object]) -> float:
    """Print how long some work takes, and return its seconds by the clock."""
    start = time.perf_counter()
    cpu = time.process_time()
    work()
    seconds = time.perf_counter() - start
    print(f"  {name}: {seconds:.1f} s ({time.process_time() - cpu:.1f} s of CPU)", flush=True)
    return seconds


def time_record(protocol: str, result: Result, folder: Path) -> float:
    """Return the seconds that it takes to save a result with its files, write its report and load it."""

    def save() -> None:
        save_result(result, folder)
        for file in protocols()[protocol].emits:
            if (content := file.content(result)) is not None:
                replace_own(folder, file.name, content)

    seconds = step("saved", save)
    seconds += step("reported on", lambda: write_run_page(result, folder))
    seconds += step("read back", lambda: load_result(folder))
    print(f"  in all, with {max(map(len, result.tables.values())):,} rows in its longest table: {seconds:.1f} s")
    step(f"{RANKINGS[protocol]} read as a circuit", lambda: read_circuit(folder / RANKINGS[protocol]))
    return seconds


def main() -> None:
    model = tiny.hf_model("llama", **SHAPE)
    rows = command_line.rows_of(tiny.solved_prompts(model, n=PROMPTS))
    results: dict[str, Result] = {}

    def run(protocol: str, circuit: object, settings: dict[str, object]) -> float:
        def work() -> None:
            tokenizer = tiny.hf_tokenizer()
            results[protocol] = evaluate(model, circuit, rows, protocol, tokenizer=tokenizer, settings=settings)

        print(protocol)
        step("run, with its statistics", work)
        with tempfile.TemporaryDirectory() as folder:
            return time_record(protocol, results[protocol], Path(folder))

    seconds = [run("discover", None, {"protocol.method": "eap", "protocol.size": EDGES_TAKEN, "baseline.sets": 2})]
    seconds += [run("patching", results["discover"].circuit, {"protocol.edge_sample": 1, "prompts.fresh": False})]
    if max(seconds) > MOST_SECONDS:
        sys.exit(f"A record took {max(seconds):.0f} s, and may take {MOST_SECONDS}.")


if __name__ == "__main__":
    main()
