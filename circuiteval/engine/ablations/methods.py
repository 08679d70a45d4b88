"""The ablation methods, a class for each. They import no torch, so that a check or a report can ask them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from circuiteval.core import InputError, Schema, digest, unknown, validated
from circuiteval.core.schema import UserText
from circuiteval.engine.ablations.pools import EVERY, LAST, WHOLE_SET, Pools, scopes_of
from circuiteval.prompts import MIN_GROUP, PromptSet

if TYPE_CHECKING:
    from circuiteval.engine.ablations.reference import ReferenceRuns
    from circuiteval.engine.batch import Activations

GROUP = "of the same template and length"
AUTO = "auto"


class Ablation(Schema):
    """An ablation method, by default a mean. Its fields are its settings, whose defaults are in conf/ablation/."""

    name: str
    description: UserText | None = None  # the line that `list` prints

    # For each reference that it can draw on, what an ablated output becomes.
    becomes: ClassVar[Mapping[str, str]]
    grouped: ClassVar[bool] = False  # whether it draws on the prompt's own group
    pool: ClassVar[Hashable] = None  # one pool for every position, where it has one
    fitted: ClassVar[bool] = False  # whether each intervention has values of its own, fitted on other prompts
    version: ClassVar[int | None] = None  # set or raise it when the method's values change

    @property
    def key(self) -> str:
        """A hash of the settings and the version. It goes into every cache, and into `resume`."""
        settings = self.model_dump(mode="json", exclude={"description"})
        return digest(settings if self.version is None else [settings, self.version])

    def reference(self, prompts: PromptSet) -> str:
        """Return what it draws on: `counterfactuals`, `prompts` or `none`. Refuse a set that it can't ablate."""
        paired = "counterfactuals" in self.becomes and prompts.has_counterfactuals
        if not paired and self.becomes.keys() == {"counterfactuals"}:
            raise InputError(
                f"ablation={self.name} needs a counterfactual for every prompt, and this set has none. "
                "Add them, or use ablation=resample."
            )
        distinct = {(item.tokens, (paired and item.counterfactual) or item.tokens) for item in prompts.items}
        if len(distinct) < MIN_GROUP:
            raise InputError(
                f"The prompt set has {len(distinct)} distinct prompts, too few to ablate with. "
                f"Give {MIN_GROUP} or more."
            )
        if self.grouped and sum(len(source) > 1 for _, source in distinct) == 1:
            raise InputError("Only one prompt is longer than a token, so nothing can stand in for it. Add others.")
        return "counterfactuals" if paired else "prompts" if "prompts" in self.becomes else "none"

    def keeps_answer(self, prompts: PromptSet) -> bool:
        """Tell whether every ablated value comes from prompts with the same answer, and so still carries it."""
        if self.reference(prompts) != "prompts":
            return False
        pools = Pools(prompts, clean=True)
        answers = defaultdict(set)
        for item in prompts.items:
            for scope in scopes_of(item):
                answers[scope].add(item.answers)
        scopes = {pools.scope(i) for i in range(len(prompts))} if self.grouped else {WHOLE_SET}
        return all(len(answers[scope]) == 1 for scope in scopes)

    def replacements(self, runs: "ReferenceRuns", indices: Sequence[int]) -> "Activations":
        """Return the ablated values for the sequences of these prompts."""
        return runs.means(indices, leave_own_out=self.grouped and runs.pools.clean)


class MeanAblation(Ablation):
    grouped = True
    becomes = {
        "counterfactuals": f"its mean at the same position over the counterfactual prompts {GROUP}",
        "prompts": f"its mean at the same position over the other prompts {GROUP}",
    }


class CleanMeanAblation(Ablation):
    grouped = True
    becomes = {"prompts": f"its mean at the same position over the other clean prompts {GROUP}"}


class PooledMeanAblation(Ablation):
    pool = EVERY
    becomes = {"prompts": "its mean over all tokens of all clean prompts"}


class LastTokenMeanAblation(Ablation):
    pool = LAST
    becomes = {"prompts": "its mean at the clean prompts' last token, at every position"}


class CounterfactualAblation(Ablation):
    becomes = {"counterfactuals": "its output on the prompt's own counterfactual"}

    def replacements(self, runs: "ReferenceRuns", indices: Sequence[int]) -> "Activations":
        return runs.copies(indices, [(i, runs.pools.reads(i)) for i in indices])


class ResampleAblation(Ablation):
    version = 2
    grouped = True
    becomes = {
        "counterfactuals": f"its output on the counterfactual of another prompt {GROUP}, drawn at random",
        "prompts": f"its output on another prompt {GROUP}, drawn at random",
    }

    def replacements(self, runs: "ReferenceRuns", indices: Sequence[int]) -> "Activations":
        return runs.copies(indices, [runs.pools.donor(i, runs.seed) for i in indices])


class ZeroAblation(Ablation):
    becomes = {"none": "zero"}

    def replacements(self, runs: "ReferenceRuns", indices: Sequence[int]) -> "Activations":
        return runs.zeros(indices)


class OptimalAblation(Ablation):
    """Constants that are fitted for each intervention, in `constants.py`."""

    steps: int = Field(ge=1, le=100_000)
    learning_rate: float = Field(gt=0)
    batch: int = Field(ge=1, le=10_000)
    prompts: int | None = Field(ge=MIN_GROUP, le=100_000)

    fitted = True
    becomes = {"prompts": "one constant at every position but the first, which was never ablated"}


METHODS: dict[str, type[Ablation]] = {
    "mean": MeanAblation,
    "mean_clean": CleanMeanAblation,
    "mean_pooled": PooledMeanAblation,
    "mean_last": LastTokenMeanAblation,
    "counterfactual": CounterfactualAblation,
    "resample": ResampleAblation,
    "zero": ZeroAblation,
    "optimal": OptimalAblation,
}


def ablation_from(config: Mapping[str, Any]) -> Ablation:
    if (name := str(config.get("name"))) == AUTO:
        # A placeholder, until the circuit's file has said which ablation it was found under.
        return validated(Ablation, config, "ablation.")
    if name not in METHODS:
        raise unknown("ablation", name, METHODS)
    return validated(METHODS[name], config, "ablation.")
