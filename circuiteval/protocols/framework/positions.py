"""The positions into which `discover` and `explain` divide a task's tokens."""

from circuiteval.circuits.components import Positions
from circuiteval.core import InputError, listed, shown
from circuiteval.core.positions import END, OTHER, names_in, other_than
from circuiteval.prompts import PromptSet
from circuiteval.prompts.templates.task import Task


def ranked_positions(prompts: PromptSet, asked: bool | list[str], task: Task | None = None) -> Positions:
    """Return the positions that `protocol.positions` asks for, with any that stands for the other tokens last."""
    if isinstance(asked, bool):
        return _with_other(_usual_positions(prompts, task)) if asked else ()
    names = [name for name in dict.fromkeys(asked) if name != OTHER]
    if not names:
        raise InputError(f"protocol.positions names no position. Give some, like [{END},{OTHER}], or set it to true.")
    by_tokens: dict[tuple[int, ...], str] = {}
    for name in names:
        if (tokens := tokens_at(prompts, name)) is None:
            raise InputError(
                f"protocol.positions has {shown(name)}, which not every prompt has. They all have "
                f"{listed(_usual_positions(prompts))}, and {OTHER} stands for the tokens that the list leaves out."
            )
        if (same := by_tokens.setdefault(tokens, name)) != name:
            raise InputError(f"In every prompt, {shown(same)} is {shown(name)}. Keep one in protocol.positions.")
    return _with_other(names) if OTHER in asked else tuple(names)


def _with_other(names: list[str]) -> Positions:
    if odd := [name for name in names if name == OTHER or names_in(other_than([name])) != [name]]:
        raise InputError(
            f"The position {shown(odd[0])} can't be told from the {OTHER} tokens. Rename it in the prompts."
        )
    return *names, other_than(names)


def _usual_positions(prompts: PromptSet, task: Task | None = None) -> list[str]:
    """Return END, the named positions and the token after each, in the order of the text.

    Only those that every prompt has are taken, and only the first of any that always fall on the same token. A task's
    other templates must have them too, since the protocols that judge the circuit draw on those.
    """
    named = sorted(prompts.items[0].positions)
    offered = [*named, *(f"{name}+1" for name in named)]
    if task is not None:
        offered = [name for name in offered if name in task.common_positions]
    by_tokens: dict[tuple[int, ...], str] = {}
    for name in [END, *offered]:
        if (tokens := tokens_at(prompts, name)) is not None:
            by_tokens.setdefault(tokens, name)
    return [by_tokens[tokens] for tokens in sorted(by_tokens, key=sum)]


def tokens_at(prompts: PromptSet, name: str) -> tuple[int, ...] | None:
    """Return a position's index in each prompt, or None if one of them lacks it."""
    if not all(item.has(name) for item in prompts.items):
        return None
    return tuple(item.index_of(name) for item in prompts.items)
