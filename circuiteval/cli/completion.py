"""Tab completion. Hydra writes the shell's script and answers its queries, once we have normalised the line."""

import os
from contextlib import suppress

from circuiteval.cli.arguments import ALL_GROUPS, key_of, parse_arguments
from circuiteval.cli.compose import run_hydra
from circuiteval.cli.main import COMMANDS, COMPLETION_FLAGS
from circuiteval.core import InputError

ACTIONS = [f"{action}={shell}" for action in ("install", "uninstall", "query") for shell in ("bash", "zsh", "fish")]


def complete(argv: list[str]) -> int:
    action = [word for word in argv if word not in COMPLETION_FLAGS]
    if len(action) != 1 or action[0] not in ACTIONS:
        raise InputError('To turn on tab completion, run: eval "$(circuiteval -sc install=bash)". Or zsh, or fish.')
    if not action[0].startswith("query"):
        run_hydra(["-sc", *action])
        return 0
    # A line that is half typed may be wrong in any way, and then there is nothing to offer.
    with suppress(InputError):
        _query(os.environ.get("COMP_LINE", ""), action[0])
    return 0


def _query(line: str, action: str) -> None:
    *before, word = [*line.split()[1:], *([""] if line[-1:].isspace() or " " not in line else [])]
    if before[:1] in (["report"], ["compare"]) or word.startswith("-"):
        return
    arguments = parse_arguments([each for each in before if each not in COMMANDS])
    key = key_of(word)
    given = word.partition("=")[0]
    if "=" in word and key in ALL_GROUPS:
        offers = [f"{given}={name}" for name in arguments.options(key)]
    else:
        offers = [*(() if before else COMMANDS), "+protocol=", "+sweeps="]
        groups = [text for text in arguments.overrides if key_of(text) in ALL_GROUPS and key_of(text) != "sweeps"]
        os.environ["COMP_LINE"] = " ".join(["circuiteval", *(text.split(",")[0] for text in groups), word])
        if not word.startswith("+") or "." in word:
            run_hydra(["-sc", action, *(["--config-dir", str(arguments.config_dir)] if arguments.config_dir else [])])
    print(*sorted(offer for offer in offers if offer.startswith(word)), sep="\n")
