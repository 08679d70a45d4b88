"""Whether a chosen circuit fits a model: its architecture, and each node that it names."""

from circuiteval.circuits.circuit import ChosenCircuit
from circuiteval.circuits.components import Node
from circuiteval.circuits.sites import HEADS, NEURONS
from circuiteval.core import InputError
from circuiteval.models import ModelInfo


def check_fit(circuit: ChosenCircuit, info: ModelInfo) -> None:
    """Refuse a circuit that was made for another architecture, or that names a node which the model lacks."""
    _check_architecture(circuit, info)
    wiring = circuit.wiring
    ends = [*wiring.sources, *(node for node, _ in wiring.destinations)] if wiring else []
    for node in [*circuit.named_nodes, *filter(None, ends)]:
        if node.kind == NEURONS:
            info.require_neurons()
        kind = node.kind if node.kind.count_units else HEADS
        units = kind.at(node.layer, info).units
        if node.layer >= info.n_layers or node.unit >= units:
            may_be_neuron = kind == HEADS and 2 * units <= node.unit < (info.d_mlp or 0)
            hint = f" A neuron is written like {node._replace(kind=NEURONS)}." if may_be_neuron else ""
            raise InputError(
                f"{circuit.called} names {node}, but the model has layers 0 to {info.n_layers - 1} "
                f"and {kind.noun}s 0 to {units - 1}. Both are counted from 0.{hint}"
            )
    for node in circuit.maybe_clipped:
        if (meant := Node(node.layer, node.unit * 10)).unit < info.n_heads:
            raise InputError(
                f"{circuit.called} has {node.layer}.{node.unit}, which may be {node} or {meant}: a spreadsheet or a "
                f"script drops the last zero of {meant.layer}.{meant.unit}. Write heads like {node}."
            )


def _check_architecture(circuit: ChosenCircuit, info: ModelInfo) -> None:
    if (stated := circuit.architecture) is None:
        return
    if (stated.n_layers, stated.n_heads) != (info.n_layers, info.n_heads):
        raise InputError(
            f"{circuit.called} is for a model with {stated.n_layers} layers of {stated.n_heads} heads, "
            f"but this one has {info.n_layers} of {info.n_heads}. Choose the model that it was found in."
        )
    others = {"d_model": (stated.d_model, info.d_model), "parallel_attn_mlp": (stated.parallel, info.parallel)}
    for key, (theirs, ours) in others.items():
        if None not in (theirs, ours) and theirs != ours:
            raise InputError(
                f"{circuit.called} is for another architecture: its {key} is {str(theirs).lower()}, and that of "
                f"{info.name} is {str(ours).lower()}. Choose the model that it was found in."
            )
