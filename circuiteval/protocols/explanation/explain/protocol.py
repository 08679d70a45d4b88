"""The protocol, and the circuit file in which its groups are roles."""

from dataclasses import fields
from typing import Literal

import pandas as pd
from pydantic import Field

from circuiteval.circuits import Node
from circuiteval.circuits.circuit import StatedSetup
from circuiteval.circuits.writers import listing_yaml, origin_keys
from circuiteval.core import InputError, Schema, note, note_method
from circuiteval.core.limits import MOST_RUNS
from circuiteval.protocols import (
    EmittedFile,
    Findings,
    ProtocolSpec,
    RunContext,
    SettingsWords,
    TableFigure,
    TableListing,
)
from circuiteval.protocols.explanation.explain import lines, tables, words
from circuiteval.protocols.explanation.explain.connections import STEPS
from circuiteval.protocols.explanation.explain.measuring import Measurer
from circuiteval.protocols.framework.positions import ranked_positions
from circuiteval.protocols.framework.spec import NextStep
from circuiteval.results import Result, selection_of

RANDOM_SETS = 5  # for each group, at most
SETUP_KEYS = [each.name for each in fields(StatedSetup)]
METHOD = (
    "Each node of the circuit was ablated alone in the whole model, at END, at each named position, at the token after "
    "each, and at all other tokens as one. Its position is the one where that moved LD most, and its effect is the LD "
    "that was lost there. Its direct effect is the LD that is lost when only what it writes to the logits is ablated. "
    "A head's attention is from its position to the one that got most, leaving out the first token. An effect was "
    f"called clear if its interval left out 0 and it reached {words.SMALLEST_EFFECT:.0%} of the full model's LD, and a "
    f"node was said to act directly if its direct effect was clear and at least {words.DIRECT_SHARE:.0%} of its effect "
    "in size. A group was measured as a whole, in the same way. Connections between heads and MLPs are EAP-IG's "
    f"estimates, with {STEPS} steps, at the position of the group that they leave."
)
GROUPS = {
    "measured": "the nodes of one kind with the same position, the same target of attention and the same action",
    "roles": "the circuit's roles",
}


class Settings(Schema):
    groups: Literal["measured", "roles"]
    knockouts: int = Field(ge=1, le=MOST_RUNS)


def check(context: RunContext, settings: Settings) -> None:
    if context.ablation.fitted:
        raise InputError(f"ablation={context.ablation.name} would need a fit for each node. Use another ablation.")
    if not context.graph.nodes_in(context.selection):
        raise InputError("The circuit has no head, MLP or neuron, so there is nothing to explain.")
    if settings.groups == "roles" and not _roles(context):
        raise InputError("The circuit gives no node a role. Give it roles, or leave protocol.groups out.")
    ranked_positions(context.prompts, True, context.task)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    measurer = Measurer(context, context.subset)
    random_sets = min(context.baseline.sets, RANDOM_SETS)
    roles = _roles(context) if settings.groups == "roles" else None
    findings.tables |= tables.explanation(measurer, tables.Plan(settings.knockouts, random_sets, roles))
    findings.tables |= _origin_tables(context)
    findings.mean("EXPLAIN.ld_full", measurer.full, measurer.sample)
    findings.exact("EXPLAIN.groups", len(findings.tables["groups"]))
    if len(context.subset) < len(context.prompts):
        note_method(f"These figures are of a seeded subset of {len(context.subset)} prompts.")
    if random_sets:
        note_method(f"A group's effect was compared with the mean of up to {random_sets} random sets at its position.")
    if reason := context.undefined_reason:
        note(f"These effects may be noise. {reason}")


def _roles(context: RunContext) -> dict[Node, str]:
    """Return the first role of each node that has one."""
    nodes = context.graph.nodes_in(context.selection)
    roles: dict[Node, str] = {}
    for role, names in context.circuit.members_by_role.items():
        for number in (nodes.graph.covered_by(names) & nodes.mask).nonzero()[0].tolist():
            roles.setdefault(nodes.graph.nodes[number], role)
    return roles


def _origin_tables(context: RunContext) -> dict[str, pd.DataFrame]:
    """Return where the circuit was found, so that the file with its roles is judged as the circuit itself is."""
    keys = origin_keys(context.circuit)
    ranked_on = pd.DataFrame({"fingerprint": keys.pop("ranked_on", [])})
    origin = keys.pop("setup", {}) | keys
    made = {"origin": pd.DataFrame([origin]), "ranked_on": ranked_on}
    return {name: table for name, table in made.items() if not table.empty}


def _roles_file(result: Result) -> str:
    selection = selection_of(result)
    (about,) = result.tables["explain.origin"].to_dict("records") if "explain.origin" in result.tables else [{}]
    origin = {str(key): value for key, value in about.items() if key not in SETUP_KEYS}
    if setup := {key: value for key, value in about.items() if key in SETUP_KEYS}:
        origin["setup"] = setup
    if "explain.ranked_on" in result.tables:
        origin["ranked_on"] = result.tables["explain.ranked_on"]["fingerprint"].tolist()
    nodes = result.tables["explain.nodes"]
    groups = result.tables["explain.groups"]
    roles = {name: nodes["node"][nodes["group"] == name].tolist() for name in groups["group"]}
    sentences = dict(zip(groups["group"], groups["sentence"], strict=True))
    return listing_yaml(selection.members, selection.graph.universe, origin, roles, sentences)


ROLES_FILE = EmittedFile("roles.yaml", _roles_file)


def _draw_the_roles(result: Result) -> NextStep | None:
    if result.protocols["explain"].settings["groups"] == "roles":
        return None
    text = (
        f"Rename or merge the groups in {ROLES_FILE.name}. To draw those, run again on it with protocol.groups=roles."
    )
    return NextStep(text, None, {})


PROTOCOL = ProtocolSpec(
    id="explain",
    title="Explain: what each node does",
    question="Where does each node act, what does it attend to, and which nodes act alike?",
    shows="where ablating a node changes LD, what it attends to there, and whether it acts on the logits directly",
    does_not_show="what a node is for, or effects that other nodes make up for",
    method=METHOD,
    evidence="intervention",
    run=run,
    settings=Settings,
    check=check,
    counted=False,
    emits=(ROLES_FILE,),
    circuit_file=ROLES_FILE,
    next_step=_draw_the_roles,
    settings_words=SettingsWords(
        sentences=["The groups are {groups}."], choices={"groups": GROUPS}, told=["knockouts"]
    ),
    listings=[
        TableListing("groups", "Groups, the strongest first", lines.group_lines, on_screen=6),
        TableListing("nodes", "A sentence on each node", lines.node_lines, folded=True),
    ],
    figures=[
        TableFigure("groups", "diagram.of_result.diagram", place="lead"),
        TableFigure("attention", "attention.of_groups", place="lead"),
    ],
)
