"""The ranked circuit file that a `patching` result gives."""

import json
from pathlib import Path

from circuiteval.files.atomic import write_atomically
from circuiteval.results.record import Result

RANKING_FILE = "ranking.json"


def write_ranking(result: Result, folder: Path) -> None:
    nodes = result.tables["patching.nodes"].sort_values("effect", ascending=False, kind="stable")
    ranking = {
        "model": result.provenance["model"],
        "nodes": nodes["node"].tolist(),
        "scores": dict(zip(nodes["node"], nodes["effect"], strict=True)),
        "convention": (
            f"A score is LD full minus LD with that node under {result.provenance['ablation']} ablation, "
            "so a helpful node scores positive."
        ),
        "ranked_on": result.tables["patching.effects"]["fingerprint"].tolist(),
    }
    write_atomically(folder / RANKING_FILE, json.dumps(ranking, indent=1) + "\n")
