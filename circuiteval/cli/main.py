"""The entry point. A command is imported only when it is run, so that help and mistakes are quick."""

import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pkgutil import resolve_name

from circuiteval.cli.status import BAD_INPUT, INTERRUPTED
from circuiteval.core import InputError, unknown
from circuiteval.reporting.console import say_error

COMMANDS = {
    "check": "circuiteval.cli.check:check",
    "compare": "circuiteval.cli.report:compare",
    "list": "circuiteval.cli.listing:list_options",
    "report": "circuiteval.cli.report:report",
}
COMPLETION_FLAGS = ("-sc", "--shell-completion")
HELP = """\
circuiteval: how far does a circuit claim hold?

  python -m circuiteval +protocol=NAME [KEY=VALUE ...]     one run
  python -m circuiteval -m +protocol=A,B KEY=X,Y ...       a sweep over every combination
  python -m circuiteval +sweeps=NAME [KEY=VALUE ...]       a ready sweep
  python -m circuiteval check [KEY=VALUE ...]              check a set-up, without the weights
  python -m circuiteval report DIR [--wandb] [--share]     report on stored results
  python -m circuiteval compare A B [--output DIR]         the differences between two stored runs
  python -m circuiteval list                               every option of every group

Groups: model, circuit, protocol, ablation, prompts.
Keys:   seed, prompts.n, prompts.on_invalid, prompts.counterfactual, prompts.columns,
        prompts.split, prompts.scoring, prompts.multi_token, prompts.align, circuit.level,
        circuit.universe, circuit.positions, circuit.top_k, circuit.top_edges, circuit.select,
        model.bos, model.dtype, model.revision, baseline.sets, baseline.prompts, baseline.match,
        engine, device, batch_size, cache_mb, wandb.mode, wandb.project, wandb.entity, wandb.text,
        strict, resume, verbose, hydra.run.dir, hydra.sweep.dir, and each protocol's own under
        protocol.
Flags:  --config-dir DIR adds your own options. --cfg job (with --resolve, if you like) and --info
        print Hydra's view and stop. --version prints the version.

Once installed, `circuiteval` is short for `python -m circuiteval`. For tab completion, run:
  eval "$(circuiteval -sc install=bash)"

Examples:
  python -m circuiteval +protocol=c20
  python -m circuiteval +protocol=all circuit=greater_than
  python -m circuiteval +protocol=faith circuit=inline 'circuit.nodes=[L9H9,L9H6,L10H0]' prompts=ioi
  python -m circuiteval +protocol=faith circuit=ioi_edges ablation=counterfactual
  python -m circuiteval +protocol=evals model=smollm2

Exit status: 0 finished, 1 a job crashed, 2 bad input, 3 with strict=true if a claim isn't
supported or a verdict isn't a pass."""


def program() -> int:
    """Run the command line of `circuiteval` or `python -m circuiteval`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A character that the terminal's encoding lacks is spelled out, as it is on stderr.
        sys.stdout.reconfigure(errors="backslashreplace")
    return main(sys.argv[1:])


def main(argv: Sequence[str]) -> int:
    try:
        return _dispatch(list(argv))
    except InputError as error:
        say_error(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. The same command with resume=true skips what has finished.", file=sys.stderr)
        return INTERRUPTED


def _dispatch(argv: list[str]) -> int:
    command = argv[0] if argv and argv[0].isalpha() else None
    if command not in ("report", "compare"):  # These have their own help.
        if command == "help" or {"-h", "--help"} & set(argv):
            print(HELP)
            return 0
        if "--version" in argv:
            print(f"circuiteval {version('circuiteval')}")
            return 0
        if set(COMPLETION_FLAGS) & set(argv):
            return resolve_name("circuiteval.cli.completion:complete")(argv)
    if command is None:
        return resolve_name("circuiteval.cli.launch:launch")(argv)
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS)
    return resolve_name(COMMANDS[command])(argv[1:])
