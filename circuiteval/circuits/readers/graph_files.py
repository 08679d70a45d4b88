"""EAP-IG and MIB graphs, in both JSON dialects and as `.pt`, to one plain form."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from circuiteval.core import InputError, shown
from circuiteval.files.columns import as_whole

INPUT, LOGITS = "input", "logits"
SAVE_AGAIN = "Save the graph again with EAP-IG's to_json or to_pt."


@dataclass
class GraphFile:
    """What a graph says about its nodes, under the file's own names."""

    shape: tuple[int, int]
    chosen: dict[str, bool] = field(default_factory=dict)
    node_scores: dict[str, float] = field(default_factory=dict)
    outgoing: dict[str, float] = field(default_factory=dict)  # the sum of each node's edge scores
    into_logits: list[float] = field(default_factory=list)
    on_chosen_edges: set[str] = field(default_factory=set)
    n_edges: int = 0
    n_chosen_edges: int = 0
    has_neurons: bool = False
    partly_scored: bool = False  # a sum over some of a node's edges would pass for its score


def is_graph(data: object) -> bool:
    return isinstance(data, Mapping) and "cfg" in data


def graph_from_json(data: Mapping[str, Any]) -> GraphFile:
    nodes, edges = data.get("nodes"), data.get("edges", {})
    if not isinstance(nodes, Mapping) or not isinstance(edges, Mapping):
        raise InputError(f"A graph needs the mappings `nodes` and `edges`. {SAVE_AGAIN}")
    graph = GraphFile(_shape(data["cfg"]), n_edges=len(edges), has_neurons=bool(data.get("neurons")))
    for name, entry in nodes.items():
        graph.chosen[name], score = _entry(name, entry)
        if score is not None:
            graph.node_scores[name] = score
        graph.has_neurons |= isinstance(entry, Mapping) and "neurons" in entry
    outgoing: dict[str, float] = defaultdict(float)
    unscored = 0
    for name, entry in edges.items():
        source, _, target = str(name).partition("->")
        target = target.partition("<")[0]
        if source not in nodes or (target not in nodes and target != LOGITS):
            raise InputError(f"The edge {shown(name)} doesn't join two of the graph's nodes. {SAVE_AGAIN}")
        chosen, score = _entry(name, entry)
        if chosen:
            graph.n_chosen_edges += 1
            graph.on_chosen_edges |= {source, target}
        unscored += score is None
        outgoing[source] += score or 0.0
        if target == LOGITS:
            graph.into_logits.append(score or 0.0)
    graph.outgoing, graph.partly_scored = dict(outgoing), 0 < unscored < len(edges)
    return graph


def graph_from_pt(content: bytes) -> GraphFile:
    import torch

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            data = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:  # a damaged file raises almost anything
        raise InputError(
            f"This isn't a file of plain tensors and lists, and nothing else is unpickled. {SAVE_AGAIN}"
        ) from None
    for key in ("cfg", "src_nodes", "dst_nodes", "nodes_in_graph", "edges_in_graph"):
        if not isinstance(data, Mapping) or key not in data:
            raise InputError(f"This isn't an EAP-IG graph: it has no {key!r}. {SAVE_AGAIN}")
    sources, targets = _names(data, "src_nodes"), _names(data, "dst_nodes")

    def tensor(key: str, *shape: int) -> Any:
        value = data[key]
        if not isinstance(value, torch.Tensor) or value.shape != shape or value.layout != torch.strided:
            raise InputError(f"{key!r} should be a tensor of shape {list(shape)}. {SAVE_AGAIN}")
        return value.detach()

    def mask(key: str, *shape: int) -> Any:
        value = tensor(key, *shape)
        if not ((value == 0) | (value == 1)).all():
            raise InputError(f"{key!r} should hold only true and false. {SAVE_AGAIN}")
        return value.bool()

    edges = mask("edges_in_graph", len(sources), len(targets))
    graph = GraphFile(_shape(data["cfg"]), n_chosen_edges=int(edges.sum()), has_neurons="neurons_in_graph" in data)
    graph.n_edges = _edge_count(*graph.shape, parallel=bool(data["cfg"].get("parallel_attn_mlp")))
    graph.chosen = dict(zip(sources, mask("nodes_in_graph", len(sources)).tolist(), strict=True))
    used = zip(sources + targets, edges.any(1).tolist() + edges.any(0).tolist(), strict=True)
    graph.on_chosen_edges = {name.partition("<")[0] for name, is_used in used if is_used}
    if data.get("nodes_scores") is not None:
        scores = zip(sources, tensor("nodes_scores", len(sources)).double().tolist(), strict=True)
        graph.node_scores = {name: score for name, score in scores if _score(name, score) is not None}
    if data.get("edges_scores") is not None:
        matrix = tensor("edges_scores", len(sources), len(targets)).double()
        graph.partly_scored = not matrix.isfinite().all()
        graph.outgoing = dict(zip(sources, matrix.sum(1).tolist(), strict=True))
        graph.into_logits = matrix[:, targets.index(LOGITS)].tolist() if LOGITS in targets else []
    return graph


def _shape(cfg: object) -> tuple[int, int]:
    layers, heads = (as_whole(cfg.get(k)) if isinstance(cfg, Mapping) else None for k in ("n_layers", "n_heads"))
    if layers is None or heads is None or not 0 < min(layers, heads) <= max(layers, heads) < 10_000:
        raise InputError(f"The graph's `cfg` needs the whole numbers n_layers and n_heads. {SAVE_AGAIN}")
    return layers, heads


def _names(data: Mapping[str, Any], key: str) -> list[str]:
    names = data[key]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{key!r} should be a list of names. {SAVE_AGAIN}")
    return list(names)


def _entry(name: object, entry: object) -> tuple[bool, float | None]:
    """Whether a node or an edge is in, and its score. The older dialect has a bare boolean."""
    chosen, score = (entry.get("in_graph"), entry.get("score")) if isinstance(entry, Mapping) else (entry, None)
    if chosen not in (True, False):
        raise InputError(f"{shown(name)} needs `in_graph` to be true or false. {SAVE_AGAIN}")
    return bool(chosen), _score(name, score)


def _score(name: object, value: Any) -> float | None:
    """EAP-IG marks what has no score with NaN."""
    if value is None:
        return None
    try:
        score = math.inf if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        score = math.inf
    if math.isinf(score):
        raise InputError(f"The score of {shown(name)} is {shown(value)}. Give a finite number.")
    return None if math.isnan(score) else score


def _edge_count(layers: int, heads: int, parallel: bool) -> int:
    """Each head reads all earlier nodes three times, and each MLP and the logits read them once."""
    earlier = [1 + layer * (heads + 1) for layer in range(layers + 1)]
    return sum((3 * heads + 1) * n + (0 if parallel else heads) for n in earlier[:-1]) + earlier[-1]
