"""What to call a result's model, circuit and prompts. A choice such as `inline` or `file` says only how they came."""

from pathlib import PurePath

from circuiteval.core import CONF, counted, listed, quoted
from circuiteval.results.record import Result, selection_of

PLACEHOLDERS = ("hf", "loaded", "inline", "file", "auto")
FOUND = "discovered"  # the name of a circuit that a protocol found
NAMED_BY_MEMBERS = 3  # nodes at most


def model_name(result: Result) -> str:
    made, chosen = result.provenance, result.choices.get("model")
    if chosen is None or chosen in PLACEHOLDERS:
        given = made.get("model") or result.config.get("model", {}).get("name")
        chosen = PurePath(given).name if given and given not in PLACEHOLDERS else "a model"
    return f"{chosen} (edited)" if made.get("edit") else chosen


def own_name(result: Result) -> str | None:
    """The name that the circuit's author, or its file, gave it."""
    chosen, path = result.choices.get("circuit"), result.config.get("circuit", {}).get("path")
    name = result.provenance.get("circuit") or (PurePath(path).stem if path else chosen)
    return None if name in (*PLACEHOLDERS, "none") and not path else name


def circuit_title(result: Result) -> str | None:
    """Such as `The ioi circuit`. A user's name for one may be any word, so it reads `The circuit “my”`."""
    if (name := own_name(result)) is None:
        return None
    built_in = {FOUND, *(file.stem for file in (CONF / "circuit").iterdir())}
    is_users = name not in built_in or result.config.get("circuit", {}).get("path")
    return f"The circuit {quoted(name)}" if is_users else f"The {name} circuit"


def circuit_name(result: Result) -> str | None:
    """Its own name, or else its members: `L0H1 and L1H2`, or `26 heads`. None where the run has no circuit."""
    if (name := own_name(result)) or result.universe is None:
        return name
    selection = selection_of(result)
    if selection.graph.level == "nodes" and 0 < len(selection) <= NAMED_BY_MEMBERS:
        return listed(list(selection.members))
    return selection.graph.counted(selection) if selection else None


def prompts_name(result: Result) -> str | None:
    """Such as `the ioi task`, `mine.csv` or `24 given prompts`. None where the run reads none."""
    made, chosen = result.provenance, result.choices.get("prompts")
    config = result.config.get("prompts", {})
    if chosen is None:
        return None
    # A circuit's task stays on record where the prompts came from elsewhere, so it is asked last.
    if config.get("path"):
        return PurePath(config["path"]).name
    if chosen == "inline":
        return counted(made["prompts_n"], "given prompt") if "prompts_n" in made else "given prompts"
    task = made.get("task") or config.get("task") or chosen
    return None if task in PLACEHOLDERS else f"the {task} task"


NAMES = {"model": model_name, "circuit": circuit_name, "prompts": prompts_name}
