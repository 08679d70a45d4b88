"""Reads, ranks and prunes a scored graph of Llama 3 8B's shape, beside what it takes just to load its file."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.machine import timed
from circuiteval.circuits import EdgeGraph, choose, place
from circuiteval.circuits.readers.files import read_circuit
from circuiteval.models import ModelInfo

GRAPH = EdgeGraph("edges", 32, 32)
CFG = {"n_layers": 32, "n_heads": 32, "parallel_attn_mlp": False, "d_model": 4096}


def write_graphs(folder: Path) -> None:
    """With random, heavy-tailed scores, under EAP-IG's names."""
    scores = np.random.default_rng(0).standard_t(2, len(GRAPH))
    name = {node: f"m{node.layer}" if node.is_mlp else f"a{node.layer}.h{node.unit}" for node in GRAPH.node_graph.nodes}
    sources = ["input", *name.values()]
    targets = [name.get(node, "logits") + (port and f"<{port}>") for node, port in GRAPH.destinations]
    ends = zip(*GRAPH.ends(np.arange(len(GRAPH))), scores.tolist(), strict=True)
    edges = {f"{sources[s]}->{targets[d]}": {"score": score, "in_graph": False} for s, d, score in ends}
    nodes = {each: {"in_graph": False} for each in [*sources, "logits"]}
    (folder / "graph.json").write_text(json.dumps({"cfg": CFG, "nodes": nodes, "edges": edges}))
    matrix = torch.tensor(GRAPH.matrix(scores).T).float()
    marks = {"nodes_in_graph": torch.zeros(len(sources)).bool(), "edges_in_graph": torch.zeros_like(matrix).bool()}
    torch.save(
        {"cfg": CFG, "src_nodes": sources, "dst_nodes": targets, "edges_scores": matrix, **marks}, folder / "graph.pt"
    )


def main() -> None:
    info = ModelInfo("llama", "", 32, 32, None)
    top = len(GRAPH) // 100
    with tempfile.TemporaryDirectory() as folder:
        write_graphs(Path(folder))
        for name, load in (("graph.pt", torch.load), ("graph.json", lambda path: json.loads(path.read_text()))):
            path = Path(folder, name)
            bare = timed(partial(load, path))[0]
            seconds, circuit = timed(partial(read_circuit, path))
            print(f"{name}, {len(GRAPH):,} edges: read in {seconds:.1f} s; loading it alone takes {bare:.2f} s.")
            for select in ("top", "greedy"):
                seconds, placed = timed(partial(place, choose(circuit, top_edges=top, select=select), info))
                print(f"  {top:,} chosen by {select} and pruned to {len(placed.selection):,} in {seconds:.1f} s.")


if __name__ == "__main__":
    main()
