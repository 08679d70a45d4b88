"""The ways in from Python, with no Hydra context: `evaluate`, `load_circuit` and `explore`."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from circuiteval.core import InputError
from circuiteval.core.errors import TwoWordings, as_path, drop_frames
from circuiteval.exploring.explorer import Explorer
from circuiteval.models.quiet import libraries_quiet
from circuiteval.reporting.console import say
from circuiteval.reporting.publish import publish, publish_sweep, tracked
from circuiteval.reporting.terminal.progress_bar import progress_display
from circuiteval.reporting.writing import write_sweep_tables
from circuiteval.results import Result
from circuiteval.results.circuit import LoadedCircuit
from circuiteval.results.folders import locked, move_earlier_sweep
from circuiteval.results.sweep import Sweep
from circuiteval.runner.job import Job, inputs_of
from circuiteval.runner.python_jobs import circuit_from, jobs_from, with_model
from circuiteval.runner.run import Run
from circuiteval.runner.selection import select

CircuitSource = str | os.PathLike[str] | Sequence[Any] | Mapping[str, Any] | LoadedCircuit


def evaluate(
    model: Any = "gpt2",
    circuit: CircuitSource | None = None,
    prompts: str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None = None,
    protocols: str | Sequence[str] = ("faith", "c20"),
    ablation: str | Sequence[str] | None = None,
    *,
    tokenizer: Any = None,
    settings: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    output: str | os.PathLike[str] | None = None,
) -> Result | Sweep:
    """Run protocols, and return their `Result`; or for a list of ablations, a `Sweep` with a result for each.

    Args:
        model: A built-in name, a Hugging Face name or folder, a `TransformerBridge`, or a Hugging Face model.
        circuit: A built-in name, a file, a list of nodes, a mapping of roles or a loaded circuit. None for
            protocols that need none.
        prompts: A built-in task, a file, a list of rows, a DataFrame or a Dataset. None takes the circuit's task.
        protocols: A protocol, a bundle such as "all", or a list of protocols. Those that you registered count too.
        ablation: An ablation's name, or a list of names. None takes the circuit's own, or else "mean".
        tokenizer: The tokenizer of a Hugging Face model that is already loaded.
        settings: The command line's other keys, such as `{"seed": 1, "baseline.sets": 50}`.
        metrics: Your own, by name. `function(logits, rows)` gets a batch's last-token logits, as a tensor, and a dict
            for each of its prompts. It returns a number for each. The result has them as `CUSTOM.name.circuit` and
            so on.
        output: A folder for the result and its report. Without one, nothing is written.

    Raises:
        InputError: For bad input. If a protocol fails after others have finished, their findings are
            returned, with a warning, and the result's `status` and `error` say what happened.
    """
    folder = None if output is None else as_path("output", output)
    try:
        jobs = jobs_from(model, circuit, prompts, protocols, ablation, tokenizer, settings, metrics)
        if folder is None and (jobs[0].config.resume or jobs[0].config.wandb.mode != "disabled"):
            raise InputError("resume and W&B need a folder. Pass output=.")
        runs = _run_all(jobs, model, tokenizer, folder)
        if not any(map(_has_findings, runs)) and (failure := runs[0].failure):
            raise failure
    except TwoWordings as error:
        raise InputError(error.for_python) from None
    for run in runs:
        if run.failure is not None:
            where = f" under {run.job.choices['ablation']} ablation" if run.job.sweep else ""
            what = "The result wasn't stored" if folder and not run.result.folder else "A protocol didn't finish"
            warnings.warn(f"{what}{where}. {run.result.error}", RuntimeWarning, stacklevel=2)
    return Sweep([run.result for run in runs]) if jobs[0].sweep else runs[0].result


def load_circuit(source: CircuitSource, *, settings: Mapping[str, Any] | None = None) -> LoadedCircuit:
    """Return a circuit that supports `+`, `-`, `&`, `len`, `in` and `.save(path)`, and shows its diagram.

    Args:
        source: Whatever `evaluate` takes as a circuit.
        settings: How to read a file: `circuit.columns`, `circuit.encoding` or `circuit.helpful`.
    """
    return LoadedCircuit(circuit_from(source, settings))


def explore(
    model: Any, circuit: CircuitSource, *, tokenizer: Any = None, settings: Mapping[str, Any] | None = None
) -> Explorer:
    """Load a model, and return an object whose `run` tries one prompt on it and on the circuit.

    Args:
        model: Whatever `evaluate` takes as a model.
        circuit: Whatever `evaluate` takes as a circuit.
        tokenizer: The tokenizer of a Hugging Face model that is already loaded.
        settings: Keys of the model and the circuit, such as `{"circuit.positions": False}`, or `device` or `engine`.
    """
    try:
        return Explorer(model, circuit, tokenizer, settings)
    except TwoWordings as error:
        raise InputError(error.for_python) from None


def _run_all(jobs: list[Job], model: Any, tokenizer: Any, folder: Path | None) -> list[Run]:
    """Run the jobs, and give a GPU's memory back however they end."""
    with libraries_quiet():
        # Torch is imported once the arguments are checked.
        from circuiteval.models.model import torch_defaults
        from circuiteval.runner.engines import give_back_device

        try:
            with torch_defaults(model):
                jobs = with_model(jobs, model, tokenizer)
                with locked(folder):
                    return _sweep(jobs, folder) if jobs[0].sweep else [_run(jobs[0], folder, folder)]
        except KeyboardInterrupt as stop:
            drop_frames(stop)  # A notebook keeps its last error.
            raise
        finally:
            give_back_device()


def _sweep(jobs: Sequence[Job], folder: Path | None) -> list[Run]:
    """Run a sweep's jobs into numbered folders, with the summary above them, as the command line does."""
    inputs = inputs_of(jobs[0], select(jobs[0].config.protocol, jobs[0].metrics))
    if folder and (moved := move_earlier_sweep(folder, inputs)):
        say(moved, "dim", stderr=True)
    runs = []
    for number, job in enumerate(jobs):
        label = f"{job.choices['ablation']} ({number + 1} of {len(jobs)}): "
        runs.append(_run(job, folder and folder / str(number), folder, label))
    if folder and any(map(_has_findings, runs)) and all(run.result.folder for run in runs):
        sweep = Sweep([run.result for run in runs])
        write_sweep_tables(sweep, folder)
        publish_sweep(sweep, folder)
    return runs


def _run(job: Job, folder: Path | None, resumed_from: Path | None, label: str = "") -> Run:
    with tracked(folder) as track, progress_display(label) as progress:
        run = Run(job, folder, progress, [resumed_from] if resumed_from else [], track)
        run.execute()
        if run.result.folder and _has_findings(run):
            progress.stage("report")
            publish(run.result, run.result.folder)
    return run


def _has_findings(run: Run) -> bool:
    return not all(info.error for info in run.result.protocols.values())
