"""A context made of stored results, for a protocol that only does arithmetic on them."""

from dataclasses import replace
from pathlib import Path
from typing import NoReturn, cast

from circuiteval.circuits import Circuit
from circuiteval.core import InputError, note, value_at
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.models import ModelInfo, Tokenizer
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.framework.inputs import BaselineSettings
from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Result, selection_of
from circuiteval.results.identity import IDENTITY, identity, kindred
from circuiteval.results.store import load_results
from circuiteval.runner.job import Job
from circuiteval.runner.selection import Selected

SELECTORS = ("model", "circuit", "prompts", "ablation", "seed")


def findings_in(result: Result, name: str) -> Findings:
    metrics = [metric for metric in result.metrics if metric.protocol == name]
    return Findings(
        name,
        metrics=metrics,
        replicates={metric.id: result.replicates[metric.id] for metric in metrics if metric.id in result.replicates},
        tables={key.partition(".")[2]: table for key, table in result.tables.items() if key.startswith(f"{name}.")},
        reading=result.protocols[name].reading,
        flags=list(result.protocols[name].flagged),
        found=selection_of(result) if name in protocols() and protocols()[name].search else None,
    )


def prepare_stored(job: Job, selected: Selected) -> tuple[RunContext, Result]:
    """The context, and the stored result that says what it is about."""
    assert selected.source is not None
    folder = Path(selected.source).expanduser()
    results, skipped = load_results(folder)
    groups = kindred([result for result in results if result.universe])
    matching = [group for group in groups if _as_asked(group[0], job)]
    if not matching:
        asked = " ".join(f"{key}={job.overrides[key]}" for key in _selectors(job)) or "a circuit"
        raise InputError(
            " ".join([f"No result in {folder} is about {asked}. Give the folder of one that is.", *skipped])
        )
    if len(matching) > 1:
        about = [identity(group[0]) for group in matching]
        keys = [key for key in IDENTITY if len({each[key] for each in about if key in each}) > 1]
        differing = dict.fromkeys(key.removesuffix("_hash") for key in keys)
        raise InputError(
            f"The results in {folder} differ in {' and '.join(differing)}, and are never mixed. "
            "Choose with an override, such as ablation=mean, or give one run's folder."
        )
    (group,) = matching
    made, selection = group[0].provenance, selection_of(group[0])
    # There is no model here, and so no tokenizer.
    info = ModelInfo(made["model"], made["revision"], made["n_layers"], made["n_heads"], cast(Tokenizer, None))
    info = replace(info, parallel=made.get("parallel"))
    baseline = BaselineSettings(**group[0].config["baseline"])
    ablation, circuit = ablation_from(group[0].config["ablation"]), Circuit((), made["circuit"])
    own = ("protocol", "sweeps", "hydra")
    done: dict[str, Findings] = {}
    for result in sorted(group, key=lambda result: result.provenance["created"]):
        finished = [name for name, info in result.protocols.items() if not info.error]
        done |= {name: findings_in(result, name) for name in finished}
    context = RunContext(
        model_info=info,
        load_engine=no_weights,
        seed=made["seed"],
        baseline=baseline,
        ablation=ablation,
        circuit=circuit,
        selection=selection,
        task_name=made["task"],
        done=done,
        stored_overrides=[word for word in group[0].arguments or [] if not word.lstrip("+").startswith(own)],
    )
    selected.protocol.check(context, selected.settings)
    note(*skipped, *group[0].notes_of(None))
    return context, group[0]


def no_weights(*_: object) -> NoReturn:
    """Stands in for loading the engine, where nothing may need it."""
    raise RuntimeError("The weights were asked for in a check, or by a protocol that reads stored results.")


def _selectors(job: Job) -> list[str]:
    return [key for key in job.overrides if key.partition(".")[0] in SELECTORS]


def _as_asked(result: Result, job: Job) -> bool:
    def agrees(key: str) -> bool:
        if key in result.choices:
            return result.choices[key] in (job.choices[key], None)
        asked = value_at(job.config.model_dump(), key)
        return asked == value_at(result.config, key) or (key, asked) == ("circuit.universe", result.universe)

    return all(map(agrees, _selectors(job)))
