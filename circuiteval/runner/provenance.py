"""What a result was made from."""

import math
import platform
import shlex
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from circuiteval.circuits import Circuit, Selection
from circuiteval.core import digest
from circuiteval.core.command_line import PROGRAM
from circuiteval.engine.ablations.pools import MOST_PEERS
from circuiteval.protocols import RunContext
from circuiteval.runner.job import Job
from circuiteval.stats import RESAMPLES

if TYPE_CHECKING:
    from circuiteval.engine.engine import Engine

PACKAGES = ("circuiteval", "torch", "transformers", "transformer-lens", "numpy", "scipy", "scikit-learn", "hydra-core")
ENGINE_KEYS = ("engine", "engine_discrepancy", "engine_note", "device")


def of_job(job: Job) -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": None if job.arguments is None else shlex.join([*PROGRAM, *job.arguments]),
        "overrides": dict(job.overrides),
        "sweep": job.sweep,
        "versions": {"python": platform.python_version(), **{name: version(name) for name in PACKAGES}},
        "seed": job.config.seed,
        "resamples": RESAMPLES,
        **dict.fromkeys(ENGINE_KEYS),
    }


def of_context(job: Job, context: RunContext, has_circuit: bool) -> dict[str, Any]:
    info, circuit, prompts = context.model_info, context.circuit, context.prompts
    made: dict[str, Any] = {"model": info.name, "revision": info.revision, "dtype": job.config.model.dtype}
    made |= {"bos": info.tokenizer.bos, "n_layers": info.n_layers, "n_heads": info.n_heads}
    made |= {"d_model": info.d_model, "parallel": info.parallel}
    made |= {"edit": info.edit and info.edit.digest, "edit_description": info.edit and info.edit.description}
    if has_circuit:
        made |= of_circuit(circuit, context.selection) | {"task": context.task_name, "match": context.match}
    if len(prompts):
        made |= {
            "prompts_hash": prompts.digest,
            "prompts_n": len(prompts),
            "prompts_dropped": prompts.dropped,
            "prompts_multi_token": sum(item.multi_token for item in prompts.items),
            "prompts_aligned": sum(item.needs_alignment for item in prompts.items),
            "prompts_seen": prompts.count_in(circuit.ranked_on) if circuit.ranked_on else None,
            "excluded_hash": digest(sorted(circuit.ranked_on))
            if circuit.ranked_on and job.config.prompts.fresh
            else None,
            "prompt_families": context.sample.n_families,
            "fitted_hash": context.fitted_on.digest if context.fitted_on else None,
            "fitted_n": len(context.fitted_on) or None,
            "ablation": context.ablation.name,
            "ablation_hash": context.ablation.key,
            "reference": context.ablation.reference(prompts),
            "most_peers": MOST_PEERS,
        }
        if context.task and (chosen := context.task.counterfactual):
            made |= {"counterfactual": chosen.name, "counterfactual_description": chosen.description}
    return made


def of_circuit(circuit: Circuit, selection: Selection) -> dict[str, Any]:
    graph = selection.graph
    made: dict[str, Any] = {
        "circuit": circuit.name,
        "circuit_hash": circuit.digest,
        "selection_hash": selection.digest,
        "level": graph.level,
        "circuit_nodes": {name: list(at) for name, at in graph.nodes_in(selection).members.items()},
        "circuit_roles": circuit.members_by_role,
        "circuit_source": circuit.source,
        "score_convention": circuit.scoring.convention if circuit.scoring else None,
        "universe": len(graph),
    }
    if circuit.unpruned is not None:
        scores = circuit.edge_ranking.scores[selection.mask].tolist() if circuit.edge_ranking else None
        made |= {
            "circuit_edges": list(selection.members),
            "circuit_scores": scores and [None if math.isnan(score) else score for score in scores],
            "edges_before_pruning": len(circuit.unpruned),
        }
    return made


def of_engine(engine: "Engine", level: str) -> dict[str, Any]:
    choice = engine.choice(level)
    values = (choice.executor.name, choice.discrepancy, choice.note, str(engine.model.device))
    return dict(zip(ENGINE_KEYS, values, strict=True))
