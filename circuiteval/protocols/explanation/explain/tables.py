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
    order = np.argsort(-_strengths(table), kind="stable")
    names = [list(by_role)[i] for i in order] if by_role else [f"G{number + 1}" for number in range(len(parts))]
    groups = dict(zip(names, (parts[i] for i in order), strict=True))
    strength_of = dict(zip((part.nodes[0] for part in placed), _strengths(figures), strict=True))
    members = [sorted(part.nodes, key=lambda node: -strength_of[node]) for part in groups.values()]
    about = {"group": list(groups), "size": list(map(len, members)), "strongest": list(map(_some_of, members))}
    table = pd.DataFrame(about).join(table.iloc[order].reset_index(drop=True))
    alone = dict(zip((part.nodes[0] for part in placed), figures["action"], strict=True))
    only_together = (table["action"] != "little") & np.array(
        [{*map(alone.get, each)} == {"little"} for each in members]
    )
    table.loc[only_together, "sentence"] += " Each of its nodes does little alone."
    if plan.random_sets:
        table["random_effect"] = measurer.random_effects(list(groups.values()), plan.random_sets)
    return groups, table


def _strengths(figures: pd.DataFrame) -> np.ndarray:
    return figures[["effect", "direct_effect"]].abs().max(axis=1).to_numpy()


def _some_of(nodes: Sequence[Node]) -> str:
    if len(nodes) <= NAMED_NODES + 1:
        return listed(list(map(str, nodes)))
    return listed([*map(str, nodes[:NAMED_NODES]), f"{len(nodes) - NAMED_NODES:,} more"])


def _with_inputs(nodes: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """Add the strongest source at each port."""
    for port, column in INPUT_COLUMNS.items():
        strongest = inputs[inputs["port"] == port].groupby("node")["source"].first()
        nodes[column] = [strongest.get(node, "") for node in nodes["node"]]
    return nodes


def group_lines(groups: pd.DataFrame) -> list[str]:
    """Return a few sentences on each group."""
    lines = []
    for row in groups.to_dict("records"):
        figures = f"Its effect on LD is {_with_interval(row, 'effect')}"
        if pd.notna(row.get("random_effect")):
            figures += f", against {row['random_effect']:z.2f} for random nodes"
        if row["action"].endswith("directly"):
            figures += f". Its direct effect is {_with_interval(row, 'direct_effect')}"
        lines.append(f"{row['group']}: {row['strongest']}. {row['sentence']} {figures}.")
    return lines


def _with_interval(row: words.Row, name: str) -> str:
    return f"{row[name]:z.2f} [{row[f'{name}_low']:z.2f}, {row[f'{name}_high']:z.2f}]"


def node_lines(nodes: pd.DataFrame) -> list[str]:
    """Return each node's sentence, with its inputs or the tokens that it promotes, from the strongest down."""
    lines = []
    for row in nodes.iloc[np.argsort(-_strengths(nodes), kind="stable")].to_dict("records"):
        sources = [row[column] + f" ({port})" * bool(port) for port, column in INPUT_COLUMNS.items() if row.get(column)]
        reads = f" It reads most from {listed(sources)}." if sources else ""
        promotes = f" It promotes {row['promotes']}." if row.get("promotes") else ""
        lines.append(f"{row['node']} ({row['group']}): {row['sentence']}{reads}{promotes}")
    return lines
