"""What the file of a found circuit or ranking stores of its run, so that it is judged as it was found."""

from typing import Any

from circuiteval.results import Result
from circuiteval.results.setup import present


def found_with(result: Result) -> dict[str, Any]:
    """Return the keys `model`, `task` and `setup` of a circuit file."""
    model = present(result.setup.model)
    prompts = present(result.setup.prompts)
    task = present(result.setup.circuit).task
    setup = {
        "ablation": prompts.ablation,
        "counterfactual": prompts.counterfactual or result.settings.counterfactual,
        "bos": model.bos,
        "scoring": "first_difference" if prompts.multi_token else "one_token",
        "seed": result.setup.job.seed if prompts.ablation == "resample" else None,  # it draws the donors
    }
    stated = {key: value for key, value in setup.items() if value is not None}
    return {"model": model.name, **({"task": task} if task else {}), "setup": stated}
