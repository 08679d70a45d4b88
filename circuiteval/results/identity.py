"""Which results are about the same thing, and so may be read together."""

from collections.abc import Sequence

from circuiteval.results.record import Result


def identity(result: Result) -> dict[str, object]:
    """Return what a result is about, by name. What it doesn't state, such as the prompts of `weights`, is absent."""
    setup = result.setup
    stated: dict[str, object] = {"seed": setup.job.seed}
    if model := setup.model:
        stated |= {"model": model.name, "revision": model.revision, "dtype": model.dtype, "bos": model.bos}
    if circuit := setup.circuit:
        stated |= {"circuit": circuit.hash, "universe": circuit.selection.graph.universe}
    if prompts := setup.prompts:
        stated |= {"prompts": prompts.hash, "fitted_on": prompts.fitted_hash}
        stated |= {"ablation": prompts.ablation, "ablation_settings": prompts.ablation_hash}
    # The edit is stated even where there is none, since an unedited run never matches an edited one.
    return {"edit": model and model.edit} | {key: value for key, value in stated.items() if value is not None}


def group_by_setup(results: Sequence[Result]) -> list[list[Result]]:
    """Group results that share a model, circuit, prompt set, ablation and seed.

    A group begins with the member that states the most. One that states less joins every group that it fits.
    """
    groups: list[list[Result]] = []
    for result in sorted(results, key=lambda result: -len(identity(result))):
        fitting = [group for group in groups if identity(result).items() <= identity(group[0]).items()]
        for group in fitting:
            group.append(result)
        if not fitting:
            groups.append([result])
    return groups
