"""What a sweep varied: its axes, and each job's value on them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from circuiteval.results import naming
from circuiteval.results.record import Result

NOT_AXES = ("protocol", "protocol.only")
NAMES = {"model": naming.model_name, "circuit": naming.circuit_name, "prompts": naming.prompts_name}
# For each key whose contents have a hash, the groups of keys that account for a difference in that hash.
DEPENDS_ON = {
    "model": ("model",),
    "model.edit": ("model",),
    "circuit": ("circuit", "model"),
    "prompts": ("prompts", "model", "seed"),
    "ablation": ("ablation",),
}


class Value(NamedTuple):
    """What a job was given for one key."""

    text: str
    hash: str = ""  # set where the same text stood for several things, as `inline` or a path may

    def __str__(self) -> str:
        return f"{self.text} #{self.hash}" if self.hash else self.text


def given_values(results: Sequence[Result]) -> dict[str, list[Value]]:
    """Return each job's value, for each key in which the jobs differ."""
    given = [
        {key: Value(text) for key, text in result.setup.job.overrides.items() if key not in NOT_AXES}
        for result in results
    ]
    for key, groups in DEPENDS_ON.items():
        alike = defaultdict(list)
        for result, values in zip(results, given, strict=True):
            # With `none`, a circuit is what the job found, and not what it was given.
            if (contents := _hashes(result)[key]) and result.choices.get(key) != "none":
                related = frozenset(item for item in values.items() if item[0].partition(".")[0] in groups)
                alike[result.choices.get(key), related].append((contents, values))
        for (choice, _), jobs in alike.items():
            if len({contents for contents, _ in jobs}) > 1:
                for contents, values in jobs:
                    values[key] = Value(choice or str(values.get(key)), contents[:6])
    keys = dict.fromkeys(key for values in given for key in values)
    by_key = {key: [values.get(key, Value("default")) for values in given] for key in keys}
    return {key: values for key, values in by_key.items() if len(set(values)) > 1}


def value_names(axis: str, values: Sequence[Value], results: Sequence[Result]) -> list[str]:
    """Name each job's value, with what `inline` or `file` stood for. A hash is added where two names are the same."""
    stood_for: dict[Value, dict[str, None]] = defaultdict(dict)
    for value, result in zip(values, results, strict=True):
        is_placeholder = axis in NAMES and value.text in naming.PLACEHOLDERS
        stood_for[value][(NAMES[axis](result) or "unnamed") if is_placeholder else str(value)] = None
    names = {value: " or ".join(each) for value, each in stood_for.items()}
    uses = Counter(names.values())
    for number, (value, name) in enumerate(names.items()):
        if uses[name] > 1 and name != str(value):
            names[value] = f"{name} #{value.hash or number}"
    return [names[value] for value in values]


def _hashes(result: Result) -> dict[str, str | None]:
    setup = result.setup
    return {
        "model": setup.model.revision if setup.model else None,
        "model.edit": setup.model.edit if setup.model else None,
        "circuit": setup.circuit.hash if setup.circuit else None,
        "prompts": setup.prompts.hash if setup.prompts else None,
        "ablation": setup.prompts.ablation_hash if setup.prompts else None,
    }
