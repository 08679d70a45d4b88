"""Which results are about the same thing, and so may be read together."""

from collections.abc import Sequence

from circuiteval.results.record import Result

OF_MODEL = ("model", "revision", "edit", "dtype", "bos")
# A run that reads no prompts has no prompts_hash or ablation, and goes with any.
IDENTITY = (*OF_MODEL, "circuit_hash", "universe", "prompts_hash", "ablation", "ablation_hash", "fitted_hash", "seed")


def identity(result: Result) -> dict[str, object]:
    stated = {key: result.provenance[key] for key in IDENTITY if result.provenance.get(key) is not None}
    # To have no edit is no gap that any edit may fill.
    return {"edit": None} | stated


def kindred(results: Sequence[Result]) -> list[list[Result]]:
    """Groups that share a model, circuit, prompt set, ablation and seed. Each begins with its fullest member."""
    groups: list[list[Result]] = []
    for result in sorted(results, key=lambda result: -len(identity(result))):
        homes = [group for group in groups if identity(result).items() <= identity(group[0]).items()]
        for group in homes:
            group.append(result)
        if not homes:
            groups.append([result])
    return groups
