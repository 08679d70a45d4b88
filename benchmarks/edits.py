"""How well ROME does on facts that weren't picked for their outcome: `python -m benchmarks.edits [MODEL] [COUNT]`.

It draws built-in facts that are right under their direct prompt, and gives each the answer of another fact of its
domain. Each edit is made alone, on the unedited model, with the default settings.
"""

import random
import sys

import pandas as pd

from circuiteval import InputError, evaluate
from circuiteval.stats import with_interval

SCORES = ("efficacy", "paraphrase", "in_context", "greedy", "neighbourhood", "corpus_kl")


def main(model: str = "smollm2", count: str = "10") -> None:
    facts = evaluate(model, protocols="consistency").tables["consistency.facts"]
    rng = random.Random(0)
    rows = []
    for fact in rng.sample(facts[facts["right"]].to_dict("records"), int(count)):
        others = facts[(facts["domain"] == fact["domain"]) & (facts["answer"] != fact["answer"])]
        wanted = rng.choice(sorted(set(others["answer"])))
        settings = {"protocol.prompt": fact["prompt"], "protocol.answer": wanted}
        try:
            result = evaluate(model, protocols="edit", settings=settings)
        except InputError as failure:
            print(fact["prompt"], failure, flush=True)
            continue
        row = {name: result.metric(f"edit.{name}").value for name in ("layer", *SCORES)}
        row |= {"neighbours": result.metric("edit.neighbourhood").n, "seconds": result.protocols["edit"].seconds}
        row |= {
            "steps": len(result.tables["edit.steps"]) - 1,
            "peak": "no peak" not in result.metric("edit.layer").note,
        }
        rows.append({"prompt": fact["prompt"], "wanted": wanted, **row})
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows)
    print(table.to_string(index=False))
    print(f"{len(table)} of {count} edits took. The means are theirs.")
    for name in SCORES:
        values = table[name].dropna().to_numpy(float)
        print(with_interval(name, lambda resample, values=values: resample.mean(values), len(values), seed=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
