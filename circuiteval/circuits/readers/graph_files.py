"""EAP-IG and MIB graphs, in both JSON dialects and as `.pt`: circuits of edges and of nodes, each perhaps ranked."""

import io
import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from circuiteval.circuits.circuit import Architecture, NodeRanking, StatedCircuit
from circuiteval.circuits.components import INPUT, LOGITS, EdgeSource, Member, Node, Wiring, node_set
from circuiteval.circuits.readers.builder import SUMMED, signed_ranking, signed_wiring
from circuiteval.circuits.readers.own_format import text_under, with_origin
from circuiteval.circuits.readers.spelling import OUR_NEURONS, parse_destination, parse_node, parse_source
from circuiteval.circuits.sites import HEADS
from circuiteval.core import InputError, Note, shown
from circuiteval.files.columns import as_whole

CLEAR_SHARE = 0.1  # a total that is less than this share of its terms' sizes may have its sign by chance
BY_EDGES = "as the sums over the edges out of the input and into the logits both show"
EDGE_SCORES = "The graph's edge scores"
SAVE_AGAIN = "Save the graph again with EAP-IG's to_json or to_pt."
OWN_KEY = "circuiteval"  # of what we say about a graph that we wrote; other tools pass over it
NEURON_KEYS = ("neurons", "neurons_scores", "neurons_in_graph")


class GraphFile(NamedTuple):
    """What a graph says. Its nodes have the file's own names."""

    architecture: Architecture
    wiring: Wiring
    chosen: dict[str, bool]
    node_scores: dict[str, float]
    convention: str | None = None  # what its scores are, where it says so; helpful is then positive


def circuit_from_graph_json(data: Mapping[str, Any], helpful: str | None) -> StatedCircuit:
    about = data.get(OWN_KEY, {})
    if not isinstance(about, Mapping):
        raise InputError(f"`{OWN_KEY}` should be a mapping that describes the graph. Restore it, or remove it.")
    nodes = data.get("nodes")
    edges = data.get("edges", {})
    if not isinstance(nodes, Mapping) or not isinstance(edges, Mapping):
        raise InputError(f"A graph needs the mappings `nodes` and `edges`. {SAVE_AGAIN}")
    architecture = _architecture(data["cfg"])
    _refuse_neurons(data, *nodes.values())
    node_entries = {name: _entry(name, entry) for name, entry in nodes.items()}
    chosen = {name: is_in for name, (is_in, _) in node_entries.items()}
    node_scores = {name: score for name, (_, score) in node_entries.items() if score is not None}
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
    wiring = Wiring(*ends, np.array(pairs, dtype=int).reshape(-1, 2), marked, _if_any(scores))
    graph = GraphFile(architecture, wiring, chosen, node_scores, text_under(about, "convention"))
    return with_origin(_circuit(graph, helpful), about)


def load_tensors(content: bytes) -> Any:
    """Return what `torch.save` wrote, or refuse a file that holds more than plain data."""
    import torch

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:  # a damaged file raises almost anything
        problem = "This isn't a file of plain tensors and lists, and nothing else is unpickled."
        raise InputError(f"{problem} {SAVE_AGAIN}") from None


def circuit_from_graph_tensors(data: Any, helpful: str | None) -> StatedCircuit:
    import torch

    for key in ("cfg", "src_nodes", "dst_nodes", "nodes_in_graph", "edges_in_graph"):
        if not isinstance(data, Mapping) or key not in data:
            raise InputError(f"This isn't an EAP-IG graph: it has no {key!r}. {SAVE_AGAIN}")
    for key in ("src_nodes", "dst_nodes"):
        if not isinstance(data[key], list | tuple) or not all(isinstance(name, str) for name in data[key]):
            raise InputError(f"{key!r} should be a list of names. {SAVE_AGAIN}")
    sources = data["src_nodes"]
    targets = data["dst_nodes"]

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

    architecture = _architecture(data["cfg"])
    _refuse_neurons(data)
    marked = mask("edges_in_graph", len(sources), len(targets)).numpy()
    chosen = dict(zip(sources, mask("nodes_in_graph", len(sources)).tolist(), strict=True))
    node_scores = {}
    if data.get("nodes_scores") is not None:
        scored = zip(sources, tensor("nodes_scores", len(sources)).double().tolist(), strict=True)
        node_scores = {name: score for name, score in scored if _score(name, score) is not None}
    starts = tuple(map(parse_source, sources))
    ends = tuple(map(parse_destination, targets))
    # The matrices have a cell for every pair, and EAP-IG also sets those that read before their source writes.
    writes = [2 * node.layer + node.is_mlp if node else -1 for node in starts]
    reads = [2 * node.layer + (node.is_mlp and not architecture.parallel) if node else np.inf for node, _ in ends]
    real = np.less.outer(writes, reads)
    scores = None
    if data.get("edges_scores") is not None:
        matrix = tensor("edges_scores", len(sources), len(targets)).double().numpy()
        scores = _if_any(np.where(np.isfinite(matrix), matrix, np.nan)[real])
    wiring = Wiring(starts, ends, np.argwhere(real), marked[real], scores)
    return _circuit(GraphFile(architecture, wiring, chosen, node_scores), helpful)


def _circuit(graph: GraphFile, helpful: str | None) -> StatedCircuit:
    layers, heads, *_ = graph.architecture
    for node in _nodes(graph.chosen):
        if node.layer >= layers or (node.kind == HEADS and node.unit >= heads):
            raise InputError(f"The graph names {node}, but its cfg has {layers} layers of {heads} heads. Fix one.")
    marked = _nodes(name for name, chosen in graph.chosen.items() if chosen)
    on_edges = graph.wiring.nodes
    nodes = marked or on_edges
    scores_nodes = any(score for name, score in graph.node_scores.items() if name not in (INPUT, LOGITS))
    scores_edges = graph.wiring.scores is not None
    ranking, caveats = _ranking(graph, scores_nodes, helpful)
    member_notes: tuple[Note, ...] = ()
    if unmarked := len(on_edges - marked):
        caveat = f"{unmarked} nodes lie on the graph's edges but aren't marked in; they are"
        member_notes = (Note.set_aside(f"{caveat} left out.") if marked else Note(f"{caveat} taken as the circuit."),)
    wiring = graph.wiring
    if scores_edges:
        sign, because, conflict = _helpful_sign(graph, helpful, _sign_of_edges(wiring), BY_EDGES)
        wiring = signed_wiring(replace(wiring, caveats=conflict), graph.convention or EDGE_SCORES, sign, because)
    return StatedCircuit(
        notes=tuple(map(Note, caveats)),
        members=node_set(map(Member, nodes or (ranking.scores if ranking else ()))),
        ranking=ranking,
        wiring=wiring,
        architecture=graph.architecture,
        only_ranks=not nodes and (scores_nodes or scores_edges),
        prefers_nodes=not graph.wiring.marked.any() and bool(nodes or (scores_nodes and not scores_edges)),
        member_notes=member_notes,
    )


def _nodes(names: Iterable[str]) -> set[Node]:
    return {parse_node(name) for name in names if name not in (INPUT, LOGITS)}


def _ranking(graph: GraphFile, scores_nodes: bool, helpful: str | None) -> tuple[NodeRanking | None, list[str]]:
    """Return the nodes' ranking, and its caveats."""
    named: dict[EdgeSource, float]
    if scores_nodes:
        named = {None if n == INPUT else parse_node(n): score for n, score in graph.node_scores.items() if n != LOGITS}
        shown_sign = _sign_of_whole_effect(named.get(None, 0.0), [score for node, score in named.items() if node])
        what = graph.convention or "The graph's node scores"
        evidence = "as the input's score and the sum over all nodes both show"
    elif graph.wiring.scores is None:
        return None, []
    elif not graph.wiring.scored.all():
        # A sum over some of a node's edges would pass for its score.
        return None, ["Some of the graph's edges have no score, so its nodes aren't ranked."]
    else:
        named = graph.wiring.outgoing()
        shown_sign = _sign_of_edges(graph.wiring)
        what = f"{SUMMED}. {graph.convention}" if graph.convention else SUMMED
        evidence = BY_EDGES
    scores = {node: score for node, score in named.items() if node}
    if not scores:
        return None, []
    sign, because, conflict = _helpful_sign(graph, helpful, shown_sign, evidence)
    unscored = len(_nodes(graph.chosen) - set(scores))
    caveats = [f"{unscored} of the graph's nodes have no score, and aren't in its ranking."] if unscored else []
    return signed_ranking(scores, what, sign, because), [*caveats, *conflict]


def _helpful_sign(
    graph: GraphFile, helpful: str | None, shown_sign: str | None, evidence: str
) -> tuple[str | None, str, tuple[str, ...]]:
    """Return the helpful sign, the reason for it, and a caveat if the user's sign and the file's differ."""
    if graph.convention:
        shown_sign = "positive"
        evidence = "as the file says"
    if not helpful:
        return shown_sign, evidence, ()
    conflict = f"circuit.helpful={helpful} was followed, but helpful looks {shown_sign}, {evidence}."
    return helpful, "as circuit.helpful says", (conflict,) if shown_sign not in (None, helpful) else ()


def _sign_of_edges(wiring: Wiring) -> str | None:
    assert wiring.scores is not None
    into_logits = np.array([node is None for node, _ in wiring.destinations])[wiring.pairs[:, 1]]
    return _sign_of_whole_effect(wiring.outgoing().get(None, 0.0), np.nan_to_num(wiring.scores[into_logits]).tolist())


def _sign_of_whole_effect(of_input: float, terms: list[float]) -> str | None:
    """Return the sign of the clean prompt's whole effect, which is the helpful one, or None if it isn't clear.

    The sign differs between files with the metric, a loss or a gain. The effect is seen twice: in what
    leaves the input, and in the sum of `terms`. Both must be clear, and agree.
    """
    total = sum(terms)
    sizes = list(map(abs, terms))
    if of_input * total <= 0 or abs(total) < CLEAR_SHARE * sum(sizes) or abs(of_input) < CLEAR_SHARE * max(sizes):
        return None
    return "positive" if total > 0 else "negative"


def _refuse_neurons(*parts: object) -> None:
    if any(part.get(key) is not None for part in parts if isinstance(part, Mapping) for key in NEURON_KEYS):
        raise InputError(
            "The graph chooses or scores EAP-IG's neurons, which are coordinates of a node's output. "
            f"{OUR_NEURONS} Save a graph of nodes or of edges."
        )


def _if_any(scores: np.ndarray) -> np.ndarray | None:
    """Return the scores, or None if all are 0, as they are in a graph that was never scored."""
    return scores if np.nan_to_num(scores).any() else None


def _architecture(cfg: Any) -> Architecture:
    layers, heads = (as_whole(cfg.get(k)) if isinstance(cfg, Mapping) else None for k in ("n_layers", "n_heads"))
    if layers is None or heads is None or not 0 < min(layers, heads) <= max(layers, heads) < 10_000:
        raise InputError(f"The graph's `cfg` needs the whole numbers n_layers and n_heads. {SAVE_AGAIN}")
    if (parallel := cfg.get("parallel_attn_mlp")) not in (True, False, None):
        raise InputError(f"The graph's parallel_attn_mlp should be true or false. {SAVE_AGAIN}")
    return Architecture(layers, heads, as_whole(cfg.get("d_model")), None if parallel is None else bool(parallel))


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
