"""A circuit's explanation, as tables. `explain` and `discover` both report them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from circuiteval.circuits import NEURONS, Node
from circuiteval.circuits.components import PORTS
from circuiteval.core import listed
from circuiteval.protocols.explanation.explain import examples, grouping, words
from circuiteval.protocols.explanation.explain.connections import connections_of
from circuiteval.protocols.explanation.explain.measuring import Measurer, Part

NAMED_NODES = 6  # in a group's line
INPUT_COLUMNS = {**{port: f"input_{port}" for port in PORTS}, "": "input"}


class Plan(NamedTuple):
    knockouts: int  # at most so many (node, position) pairs are tried
    random_sets: int = 0  # for each group
    roles: Mapping[Node, str] | None = None  # None groups the nodes that act alike


def explanation(measurer: Measurer, plan: Plan) -> dict[str, pd.DataFrame]:
    """Return the tables by name. Those that don't apply to this kind of circuit are left out."""
    placed = measurer.place(plan.knockouts)
    figures = _described(measurer, placed)
    groups, of_groups = _groups(measurer, placed, figures, plan)
    group_of = {node: name for name, part in groups.items() for node in part.nodes}
    nodes = [part.nodes[0] for part in placed]
    graph = measurer.own_graph
    layout = pd.DataFrame(graph.layout(graph.named(dict.fromkeys(map(str, nodes), ())).indices))
    tables = {"nodes": layout.assign(group=[group_of[node] for node in nodes]).join(figures), "groups": of_groups}

    example = examples.typical_prompt(measurer)
    tables["positions"] = examples.position_table(measurer, example)
    if (attention := examples.attention_table(measurer, groups, example)) is not None:
        tables["attention"] = attention
    if neurons := [part for part in placed if part.nodes[0].kind == NEURONS]:
        promotes, tables["activations"] = examples.neuron_tables(measurer, neurons)
        tables["nodes"]["promotes"] = [promotes.get(str(node), "") for node in nodes]
    if connections := connections_of(measurer):
        tables["connections"] = connections.between(groups)
        if connections.selection == measurer.context.selection:
            tables["inputs"] = connections.inputs()
            tables["nodes"] = _with_inputs(tables["nodes"], tables["inputs"])
    return tables


def _described(measurer: Measurer, parts: Sequence[Part]) -> pd.DataFrame:
    """Return the parts' figures, how each acts on the answer, and its sentence."""
    table = measurer.table(parts)
    table["action"] = [words.action_of(row, measurer.full.mean()) for row in table.to_dict("records")]
    return table.assign(sentence=[words.sentence(row) for row in table.to_dict("records")])


def _groups(
    measurer: Measurer, placed: Sequence[Part], figures: pd.DataFrame, plan: Plan
) -> tuple[dict[str, Part], pd.DataFrame]:
    """Return the groups by name, and their table. Each is measured as a whole, and the strongest comes first."""
    by_role = grouping.by_role(placed, figures, plan.roles) if plan.roles else {}
    parts = list(by_role.values()) or grouping.acting_alike(placed, figures)
    table = _described(measurer, parts)
    order = np.argsort(-strengths(table), kind="stable")
    names = [list(by_role)[i] for i in order] if by_role else [f"G{number + 1}" for number in range(len(parts))]
    groups = dict(zip(names, (parts[i] for i in order), strict=True))
    of_nodes = figures.set_axis([str(part.nodes[0]) for part in placed])
    members = [of_nodes.loc[list(map(str, part.nodes))] for part in groups.values()]
    about = {"group": list(groups), "size": list(map(len, members)), "strongest": list(map(_strongest_of, members))}
    table = pd.DataFrame(about).join(table.iloc[order].reset_index(drop=True))
    little_alone = np.array([(each["action"] == "little").all() for each in members])
    table.loc[little_alone & (table["action"] != "little"), "sentence"] += " Each of its nodes does little alone."
    if plan.random_sets:
        table["random_effect"] = measurer.random_effects(list(groups.values()), plan.random_sets)
    return groups, table


def strengths(figures: pd.DataFrame) -> np.ndarray:
    """Return the size of each row's effect or of its direct effect, whichever is larger."""
    return figures[["effect", "direct_effect"]].abs().max(axis=1).to_numpy()


def _strongest_of(members: pd.DataFrame) -> str:
    names = members.index[np.argsort(-strengths(members), kind="stable")].tolist()
    if len(names) <= NAMED_NODES + 1:
        return listed(names)
    return listed([*names[:NAMED_NODES], f"{len(names) - NAMED_NODES:,} more"])


def _with_inputs(nodes: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """Add the strongest source at each port."""
    for port, column in INPUT_COLUMNS.items():
        strongest = inputs[inputs["port"] == port].groupby("node")["source"].first()
        nodes[column] = [strongest.get(node, "") for node in nodes["node"]]
    return nodes
