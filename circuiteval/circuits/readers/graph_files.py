"""EAP-IG and MIB graphs, in both JSON dialects and as `.pt`, parsed into one plain form."""

import io
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circuiteval.circuits.circuit import Architecture
from circuiteval.circuits.edges import LOGITS, Wiring, stages
from circuiteval.circuits.readers.spelling import NO_NEURONS, parse_destination, parse_source
from circuiteval.core import InputError, shown
from circuiteval.files.columns import as_whole

SAVE_AGAIN = "Save the graph again with EAP-IG's to_json or to_pt."
OWN_KEY = "circuiteval"  # of what we say about a graph that we wrote; other tools pass over it
NEURON_KEYS = ("neurons", "neurons_scores", "neurons_in_graph")


@dataclass
class GraphFile:
    """What a graph says. Its nodes have the file's own names."""

    architecture: Architecture
    wiring: Wiring = field(default_factory=lambda: Wiring.of([]))
    chosen: dict[str, bool] = field(default_factory=dict)
    node_scores: dict[str, float] = field(default_factory=dict)
    convention: str | None = None  # what its scores are, where it says so; helpful is then positive


def is_graph(data: object) -> bool:
    return isinstance(data, Mapping) and "cfg" in data


def graph_from_json(data: Mapping[str, Any]) -> GraphFile:
    nodes = data.get("nodes")
    edges = data.get("edges", {})
    if not isinstance(nodes, Mapping) or not isinstance(edges, Mapping):
        raise InputError(f"A graph needs the mappings `nodes` and `edges`. {SAVE_AGAIN}")
    graph = _empty_graph(data["cfg"])
    for part in (data, *nodes.values()):
        _refuse_neurons(part)
    for name, entry in nodes.items():
        graph.chosen[name], score = _entry(name, entry)
        if score is not None:
            graph.node_scores[name] = score
    # A graph has few ends and very many edges, so each end is parsed once.
    sources: dict[str, int] = {}
    targets: dict[str, int] = {}
    pairs: list[int] = []
    entries: list[float | None] = []  # whether each is in, and then its score
    for name, entry in edges.items():
        source, _, target = str(name).partition("->")
        if source not in sources or target not in targets:
            if source not in nodes or (target.partition("<")[0] not in nodes and target != LOGITS):
                raise InputError(f"The edge {shown(name)} doesn't join two of the graph's nodes. {SAVE_AGAIN}")
            sources.setdefault(source, len(sources))
            targets.setdefault(target, len(targets))
        pairs += sources[source], targets[target]
        entries += _entry(name, entry)
    ends = tuple(map(parse_source, sources)), tuple(map(parse_destination, targets))
    marked = np.array(entries[::2], dtype=bool)
    scores = np.array(entries[1::2], dtype=float)
    graph.wiring = Wiring(*ends, np.array(pairs, dtype=int).reshape(-1, 2), marked, _if_any(scores))
    return graph


def load_tensors(content: bytes) -> Any:
    """Return what `torch.save` wrote, or refuse a file that holds more than plain data."""
    import torch

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:  # a damaged file raises almost anything
        raise InputError(
            f"This isn't a file of plain tensors and lists, and nothing else is unpickled. {SAVE_AGAIN}"
        ) from None


def graph_from_pt(data: Any) -> GraphFile:
    import torch

    for key in ("cfg", "src_nodes", "dst_nodes", "nodes_in_graph", "edges_in_graph"):
        if not isinstance(data, Mapping) or key not in data:
            raise InputError(f"This isn't an EAP-IG graph: it has no {key!r}. {SAVE_AGAIN}")
    sources = _names(data, "src_nodes")
    targets = _names(data, "dst_nodes")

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

    graph = _empty_graph(data["cfg"])
    _refuse_neurons(data)
    marked = mask("edges_in_graph", len(sources), len(targets)).numpy()
    graph.chosen = dict(zip(sources, mask("nodes_in_graph", len(sources)).tolist(), strict=True))
    if data.get("nodes_scores") is not None:
        scored = zip(sources, tensor("nodes_scores", len(sources)).double().tolist(), strict=True)
        graph.node_scores = {name: score for name, score in scored if _score(name, score) is not None}
    # The matrices have a cell for every pair, and EAP-IG also sets those that lead backwards.
    ends = tuple(map(parse_source, sources)), tuple(map(parse_destination, targets))
    writes, reads = stages(*ends, bool(graph.architecture.parallel))
    real = writes[:, None] < reads
    scores = None
    if data.get("edges_scores") is not None:
        matrix = tensor("edges_scores", len(sources), len(targets)).double().numpy()
        scores = _if_any(np.where(np.isfinite(matrix), matrix, np.nan)[real])
    graph.wiring = Wiring(*ends, np.argwhere(real), marked[real], scores)
    return graph


def _refuse_neurons(part: object) -> None:
    if isinstance(part, Mapping) and any(part.get(key) is not None for key in NEURON_KEYS):
        raise InputError(f"The graph chooses or scores neurons. {NO_NEURONS} Save a graph of nodes or of edges.")


def _if_any(scores: np.ndarray) -> np.ndarray | None:
    """Return the scores, or None if all are 0, as they are in a graph that was never scored."""
    return scores if np.nan_to_num(scores).any() else None


def _empty_graph(cfg: Any) -> GraphFile:
    layers, heads = (as_whole(cfg.get(k)) if isinstance(cfg, Mapping) else None for k in ("n_layers", "n_heads"))
    if layers is None or heads is None or not 0 < min(layers, heads) <= max(layers, heads) < 10_000:
        raise InputError(f"The graph's `cfg` needs the whole numbers n_layers and n_heads. {SAVE_AGAIN}")
    if (parallel := cfg.get("parallel_attn_mlp")) not in (True, False, None):
        raise InputError(f"The graph's parallel_attn_mlp should be true or false. {SAVE_AGAIN}")
    return GraphFile(
        Architecture(layers, heads, as_whole(cfg.get("d_model")), None if parallel is None else bool(parallel))
    )


def _names(data: Mapping[str, Any], key: str) -> list[str]:
    names = data[key]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{key!r} should be a list of names. {SAVE_AGAIN}")
    return list(names)


def _entry(name: object, entry: object) -> tuple[bool, float | None]:
    """Return whether a node or an edge is in, and its score. The older dialect has a bare boolean."""
    # dict comes first, as it is much quicker to test for.
    chosen, score = (entry.get("in_graph"), entry.get("score")) if isinstance(entry, (dict, Mapping)) else (entry, None)
    if chosen not in (True, False):
        raise InputError(f"{shown(name)} needs `in_graph` to be true or false. {SAVE_AGAIN}")
    return bool(chosen), _score(name, score)


def _score(name: object, value: Any) -> float | None:
    """Return a finite score, or None where there is none, which EAP-IG marks with NaN."""
    if value is None:
        return None
    try:
        score = math.inf if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        score = math.inf
    if math.isinf(score):
        raise InputError(f"The score of {shown(name)} is {shown(value)}. Give a finite number.")
    return None if math.isnan(score) else score
