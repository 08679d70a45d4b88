"""The files that `discover` leaves beside its result. They are made from the result alone."""

import json
from typing import Any

import pandas as pd

from circuiteval.circuits.writers import circuit_yaml, graph_json
from circuiteval.prompts import PromptSet
from circuiteval.protocols import EmittedFile
from circuiteval.protocols.discovery.discover.settings import Settings
from circuiteval.protocols.discovery.found_with import found_with
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Result, selection_of
from circuiteval.results.setup import present

CIRCUIT_FILE = "circuit.yaml"
PROMPTS_FILE = "held_out.jsonl"
GRAPH_FILE = "importances.json"
JSON_COLUMNS = ("answer", "wrong", "answer_id", "wrong_id", "positions")


def prompt_rows(prompts: PromptSet) -> pd.DataFrame:
    """Return the prompts as the rows of a prompt file, in their first order. Lists and mappings are JSON."""
    rows = []
    for item in sorted(prompts.items, key=lambda item: item.prompt.row):
        prompt = item.prompt
        row: dict[str, Any] = {"row": prompt.row, "prompt": prompt.text}
        for name, given, ids in (("answer", prompt.answer, item.answer), ("wrong", prompt.wrong, item.wrong)):
            row |= {name: given} if all(isinstance(entry, str) for entry in given) else {f"{name}_id": ids}
        row |= {"counterfactual": prompt.counterfactual, "template": prompt.template, "difficulty": prompt.difficulty}
        row |= {"family": prompt.family, "fact": prompt.fact, "positions": dict(prompt.positions)}
        rows.append({key: _json(value) if key in JSON_COLUMNS else value for key, value in row.items() if value})
    return pd.DataFrame(rows).fillna("")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _held_out(result: Result) -> str | None:
    if "discover.held_out" not in result.tables:
        return None
    lines = []
    for row in result.tables["discover.held_out"].to_dict("records"):
        fields = {key: json.loads(cell) if key in JSON_COLUMNS else cell for key, cell in row.items() if cell}
        lines.append(json.dumps(fields) + "\n")
    return "".join(lines)


def _origin(result: Result) -> dict[str, Any]:
    """Return the keys of a circuit file that say where it was found."""
    settings = result.protocols["discover"].settings
    ranked_on = result.tables["discover.ranked_on"]["fingerprint"]
    ablation = present(result.setup.prompts).ablation
    method = f"{settings['method']} on {settings['metric']}"
    return {
        **found_with(result),
        "source": f"found by {method}, with {ablation} ablation and {len(ranked_on)} prompts",
        "ranked_on": sorted(set(ranked_on)),
    }


def _circuit(result: Result) -> str | None:
    selection = selection_of(result)
    return circuit_yaml(selection, _origin(result)) if selection else None


def _importances(result: Result) -> str:
    selection = selection_of(result)
    graph = selection.graph
    model = present(result.setup.model)
    scores = result.tables["discover.scores"].set_index(graph.noun)["score"].loc[list(graph.names)].to_numpy()
    cfg = {
        "n_layers": model.n_layers,
        "n_heads": model.n_heads,
        "d_model": model.d_model,
        "parallel_attn_mlp": model.parallel,
    }
    scoring = Settings(**result.protocols["discover"].settings).scoring
    convention = f"Each {graph.noun}'s score is {scoring} ({present(result.setup.prompts).ablation} ablation)."
    return graph_json(selection, scores, cfg, _origin(result) | {"convention": convention})


def judge_it(result: Result) -> NextStep | None:
    """Return the run that judges the found circuit on the held-out prompts, if there are both."""
    if "discover.held_out" not in result.tables or not selection_of(result):
        return None
    text = f"Run the fifteen protocols on {CIRCUIT_FILE} and {PROMPTS_FILE}."
    return NextStep(text, "all", {"circuit": CIRCUIT_FILE, "prompts": PROMPTS_FILE})


FILES = EmittedFile(CIRCUIT_FILE, _circuit), EmittedFile(PROMPTS_FILE, _held_out), EmittedFile(GRAPH_FILE, _importances)
