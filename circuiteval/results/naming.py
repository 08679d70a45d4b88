"""What to call a result's model, circuit and prompts. A choice such as `inline` or `file` says only how they came."""

from pathlib import PurePath

from circuiteval.core import CONF, counted, quoted
from circuiteval.results.record import Result

PLACEHOLDERS = ("hf", "loaded", "inline", "file", "auto")
FOUND = "discovered"  # the name of a circuit that a protocol found
GENERIC = "circuit"  # a file of this name, which is what `discover` writes, doesn't name its circuit


def model_name(result: Result) -> str:
    model = result.setup.model
    name = result.choices.get("model")
    if name is None or name in PLACEHOLDERS:
        given = model.name if model else result.settings.model_name if result.config else None
        name = PurePath(given).name if given and given not in PLACEHOLDERS else "a model"
    return f"{name} (edited)" if model and model.edit else name


def circuit_title(result: Result) -> str | None:
    """Return a title such as `The ioi circuit`. A user's name may be any word, so it reads `The circuit “my”`."""
    if (name := _given_name(result)) is None:
        return None
    built_in = {FOUND, *(file.stem for file in (CONF / "circuit").iterdir())}
    return f"The {name} circuit" if name in built_in and not _circuit_path(result) else f"The circuit {quoted(name)}"


def circuit_name(result: Result) -> str | None:
    """Return the circuit's given name, or else its members, as in `L0H1 and L1H2` or `26 heads`."""
    if (name := _given_name(result)) or result.setup.circuit is None:
        return name
    selection = result.setup.circuit.selection
    return selection.graph.short_name(selection) if selection else None


def task_name(result: Result) -> str | None:
    """Return the built-in task that the run is about, or else the choice of prompts."""
    of_circuit = result.setup.circuit.task if result.setup.circuit else None
    return of_circuit or (result.settings.prompts_task if result.config else None) or result.choices.get("prompts")


def prompts_name(result: Result) -> str | None:
    """Return a name such as `the ioi task`, `mine.csv` or `24 given prompts`, or None if the run reads no prompts."""
    if (chosen := result.choices.get("prompts")) is None:
        return None
    if result.config and result.settings.prompts_path:
        return PurePath(result.settings.prompts_path).name
    if chosen == "inline":
        return counted(result.setup.prompts.n, "given prompt") if result.setup.prompts else "given prompts"
    # The task comes last, since a circuit's task stays on record where the prompts came from elsewhere.
    task = task_name(result)
    return None if task in PLACEHOLDERS else f"the {task} task"


def _circuit_path(result: Result) -> str | None:
    return result.settings.circuit_path if result.config else None


def _given_name(result: Result) -> str | None:
    """Return the name that the circuit's author, or its file, gave it."""
    path = _circuit_path(result)
    asked_for = PurePath(path).stem if path else result.choices.get("circuit")
    name = result.setup.circuit.name if result.setup.circuit else asked_for
    return None if name == GENERIC or (name in (*PLACEHOLDERS, "none") and not path) else name
