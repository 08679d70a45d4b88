"""What the file of a found circuit or ranking stores of its run, so that it is judged as it was found."""

from typing import Any

from circuiteval.results import Result


def found_with(result: Result) -> dict[str, Any]:
    """Return the keys `model`, `task` and `setup` of a circuit file."""
    made = result.provenance
    setup = {
        "ablation": made["ablation"],
        "counterfactual": made.get("counterfactual") or result.config["prompts"]["counterfactual"],
        "bos": made["bos"],
        "scoring": "first_difference" if made["prompts_multi_token"] else "one_token",
        "seed": made["seed"] if made["ablation"] == "resample" else None,  # it draws the donors
    }
    stated = {key: value for key, value in setup.items() if value is not None}
    return {"model": made["model"], **({"task": made["task"]} if made["task"] else {}), "setup": stated}
