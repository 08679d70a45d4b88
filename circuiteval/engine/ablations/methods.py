"""The ablation methods, and what each draws its values from."""

from typing import Literal, get_args

from circuiteval.core.errors import InputError
from circuiteval.prompts.prompt_set import MIN_GROUP, PromptSet

Method = Literal["mean", "mean_clean", "mean_pooled", "mean_last", "counterfactual", "resample", "zero"]
METHODS = get_args(Method)
GROUPED = ("mean", "mean_clean", "resample")


def reference_of(method: str, prompts: PromptSet) -> str:
    """`counterfactuals`, `prompts` or `none`. Refuses a set that the method can't ablate."""
    if method == "counterfactual" and not prompts.has_counterfactuals:
        raise InputError(
            "ablation=counterfactual needs a counterfactual for every prompt, and this set has none. "
            "Add them, or use ablation=resample."
        )
    paired = method in ("mean", "counterfactual", "resample") and prompts.has_counterfactuals
    distinct = len({(item.tokens, item.counterfactual if paired else None) for item in prompts.items})
    if distinct < MIN_GROUP:
        raise InputError(
            f"The prompt set has {distinct} distinct prompts, too few to ablate with. Give {MIN_GROUP} or more."
        )
    if method in GROUPED and sum(len(item.tokens) > 1 for item in prompts.items) == 1:
        raise InputError("Only one prompt is longer than a token, so nothing can stand in for it. Add others.")
    if method == "zero":
        return "none"
    return "counterfactuals" if paired else "prompts"
