"""The files that `discover` and `patching` leave beside a result. They are made from the result alone."""

import json
from typing import Any

import pandas as pd

from circuiteval.circuits import Graph
from circuiteval.circuits.writers import circuit_yaml, graph_json
from circuiteval.core import note
from circuiteval.files.limits import MAX_SCORES
from circuiteval.models import Tokenizer
from circuiteval.prompts import PromptSet
from circuiteval.protocols import EmittedFile
from circuiteval.protocols.discovery.discover import methods
from circuiteval.protocols.discovery.discover.settings import Settings
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Result, selection_of
from circuiteval.results.setup import present

CIRCUIT_FILE = "circuit.yaml"
PROMPTS_FILE = "held_out.jsonl"
GRAPH_FILE = "importances.json"
JSON_COLUMNS = ("answer", "wrong", "answer_id", "wrong_id", "positions")


def prompt_rows(prompts: PromptSet, tokenizer: Tokenizer) -> pd.DataFrame:
    """Return the prompts as the rows of a prompt file, in their first order. Lists and mappings are JSON."""
    rows = []
    for item in sorted(prompts.items, key=lambda item: item.prompt.row):
        prompt = item.prompt
        row: dict[str, Any] = {"row": prompt.row, "prompt": prompt.text}
        for name, given in (("answer", prompt.answer), ("wrong", prompt.wrong)):
            if any(isinstance(entry, str) for entry in given):  # an id can't stand for a text of several tokens
                row[name] = [entry if isinstance(entry, str) else tokenizer.text_of(entry) for entry in given]
            else:
                row[f"{name}_id"] = list(map(int, given))
        row |= {"counterfactual": prompt.counterfactual, "template": prompt.template, "difficulty": prompt.difficulty}
        row |= {"family": prompt.family, "fact": prompt.fact, "positions": dict(prompt.positions)}
        row |= {key: json.dumps(row[key], ensure_ascii=False) for key in JSON_COLUMNS if row.get(key)}
        rows.append({key: value for key, value in row.items() if value})
    return pd.DataFrame(rows).fillna("")


def note_unlisted(graph: Graph, file: str) -> None:
    """Add a caveat if the graph has more scores than a file may list."""
    if len(graph) > MAX_SCORES:
        note(f"{file} lists the {MAX_SCORES:,} strongest of {graph}, so that it can be read back. The tables have all.")


def _unlisted(graph: Graph) -> str:
    """Return what a file's convention adds if it lists only the strongest scores."""
    return f" Only the {MAX_SCORES:,} strongest of {graph} are listed." if len(graph) > MAX_SCORES else ""


def _held_out(result: Result) -> str | None:
    if "discover.held_out" not in result.tables:
        return None
    rows = result.tables["discover.held_out"].to_dict("records")
    fields = ({key: json.loads(v) if key in JSON_COLUMNS else v for key, v in row.items() if v} for row in rows)
    return "".join(json.dumps(each) + "\n" for each in fields)


def _found_with(result: Result) -> dict[str, Any]:
    """Return the keys `model`, `task` and `setup` of a circuit file, by which it is judged as it was found."""
    model = present(result.setup.model)
    prompts = present(result.setup.prompts)
    task = present(result.setup.circuit).task
    setup = {
        "ablation": prompts.ablation,
        "counterfactual": prompts.counterfactual or result.settings.counterfactual,
        "bos": model.bos,
        "scoring": prompts.scoring if prompts.multi_token else "one_token",
        "seed": result.setup.job.seed if prompts.ablation == "resample" else None,  # it draws the donors
    }
    stated = {key: value for key, value in setup.items() if value is not None}
    return {"model": model.name, **({"task": task} if task else {}), "setup": stated}


def _origin(result: Result) -> dict[str, Any]:
    """Return the keys of a circuit file that say where it was found."""
    settings = result.protocols["discover"].settings
    ranked_on = result.tables["discover.ranked_on"]["fingerprint"]
    ablation = present(result.setup.prompts).ablation
    method = f"{settings['method']} on {settings['metric']}"
    source = f"found by {method}, with {ablation} ablation and {len(ranked_on)} prompts"
    return _found_with(result) | {"source": source, "ranked_on": sorted(set(ranked_on))}


def _circuit(result: Result) -> str | None:
    selection = selection_of(result)
    return circuit_yaml(selection, _origin(result)) if selection else None


def _importances(result: Result) -> str | None:
    if "position" in result.tables["discover.scores"]:
        return None  # The format has no positions, so it would be read back as another circuit.
    selection = selection_of(result)
    graph = selection.graph
    model = present(result.setup.model)
    scores = result.tables["discover.scores"].set_index(graph.noun)["score"].loc[list(graph.names)].to_numpy()
    cfg = {key: getattr(model, key) for key in ("n_layers", "n_heads", "d_model")}
    cfg["parallel_attn_mlp"] = model.parallel
    scoring = methods.convention(Settings.model_validate(result.protocols["discover"].settings))
    convention = f"Each {graph.noun}'s score is {scoring} ({present(result.setup.prompts).ablation} ablation)."
    return graph_json(selection, scores, cfg, _origin(result) | {"convention": convention + _unlisted(graph)})


def judge_it(result: Result) -> NextStep | None:
    """Return the runs that judge and explain the found circuit on the held-out prompts, if there are both."""
    if "discover.held_out" not in result.tables or not selection_of(result):
        return None
    text = f"Run all protocols on {CIRCUIT_FILE} and {PROMPTS_FILE}."
    files = {"circuit": CIRCUIT_FILE, "prompts": PROMPTS_FILE}
    return NextStep(text, "all", files, others=[NextStep("See what each of its nodes does.", "explain", files)])


def _ranking(result: Result) -> str:
    """Return the text of `ranking.json`: a circuit file with the components' scores."""
    graph = selection_of(result).graph
    table = result.tables[f"patching.{graph.level}"]
    if graph.patched_one_by_one:
        table = table.sort_values("effect", ascending=False, kind="stable")
        keys = {graph.file_key: table[graph.noun].tolist()}
        scores = table["effect"]
        prompts = result.tables["patching.effects"]
        score = "LD full"
    else:
        table = table.head(MAX_SCORES)  # The strongest come first.
        keys = {}
        scores = table["attribution"]
        prompts = result.tables["patching.prompts"]
        score = "the gradient estimate of LD full"
    ablation = present(result.setup.prompts).ablation
    ranking = {
        "scores": dict(zip(table[graph.noun].tolist(), scores.tolist(), strict=True)),
        "convention": f"A score is {score} minus LD with that {graph.noun} under {ablation} ablation, "
        f"so a helpful {graph.noun} scores positive.{_unlisted(graph)}",
        "ranked_on": prompts["fingerprint"].tolist(),
    }
    return json.dumps(_found_with(result) | keys | ranking, indent=1) + "\n"


FOUND_CIRCUIT = EmittedFile(CIRCUIT_FILE, _circuit)
FILES = FOUND_CIRCUIT, EmittedFile(PROMPTS_FILE, _held_out), EmittedFile(GRAPH_FILE, _importances)
RANKING_FILE = EmittedFile("ranking.json", _ranking)
