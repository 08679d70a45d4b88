"""A run in words: its title, scope, tally of verdicts, caveats, flags and worst prompts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import pandas as pd

from circuiteval.circuits import graph_of
from circuiteval.core import counted, listed
from circuiteval.protocols.framework.registry import protocols
from circuiteval.results import Flag, Result, SuggestedRun, naming
from circuiteval.results.judge import gate_or_fallback

MOST_WORST_PROMPTS = 8


def subject(*results: Result) -> str:
    """Return a title such as `The ioi circuit on the ioi task in gpt2`. Where results differ, it counts the names."""
    of_circuits = [result for result in results if result.universe or not result.protocols]
    labels = list(dict.fromkeys(info.label for result in results for info in result.protocols.values()))
    studied = _name_or_count(map(_circuit_subject, of_circuits), "circuits")
    studied = studied or (listed(labels) if len(labels) <= 2 else "Evals")
    prompts = _name_or_count(map(naming.prompts_name, results), "sets of prompts")
    model = _name_or_count(map(naming.model_name, results), "models")
    return f"{studied} on {prompts} in {model}" if prompts else f"{studied} in {model}"


def _name_or_count(names: Iterable[str | None], plural: str) -> str:
    distinct = list(dict.fromkeys(filter(None, names)))
    return f"{len(distinct)} {plural}" if len(distinct) > 1 else "".join(distinct)


def _circuit_subject(result: Result) -> str:
    if title := naming.circuit_title(result):
        return title
    if members := naming.circuit_name(result):
        return f"The circuit of {members}"
    return "The empty circuit" if result.universe else "A run"


def title_details(result: Result) -> list[str]:
    """Return what follows the subject in a title, such as `mean ablation` and `200 prompts`."""
    if (prompts := result.setup.prompts) is None:
        return []
    size = [] if result.choices.get("prompts") == "inline" else [counted(prompts.n, "prompt")]
    return [f"{prompts.ablation} ablation", *size] if prompts.ablation else size


def title(result: Result) -> str:
    return ", ".join([subject(result), *title_details(result)])


def scope_of(result: Result) -> list[str]:
    """Return sentences on how large the circuit is and what was never ablated, and then on the exceptions."""
    if (circuit := result.setup.circuit) is None:
        return []
    graph = circuit.selection.graph
    size = f"The circuit is {graph.extent(circuit.selection)}"
    if (before := circuit.size_before_pruning) and before > len(circuit.selection):
        size += f" ({counted(before, graph.noun)} before pruning)"
    if (prompts := result.setup.prompts) is None:
        return [f"{size}."]
    sentences = [f"{size}. Under ablation, {graph.never_ablated}."]
    if prompts.counterfactual and prompts.reference == "counterfactuals":
        sentences.append(
            f"A prompt's counterfactual has {prompts.counterfactual_description} ({prompts.counterfactual})."
        )
    return sentences + [
        f"In {name} alone, any of {graph_of(info.universe, graph)} may be ablated."
        for name, info in result.protocols.items()
        if info.universe and info.universe != graph.universe
    ]


def tally(result: Result) -> str:
    """Count the verdicts, as in `9 pass, 5 fail; a random set passes 1.5 on average`."""
    by_protocol = {name: verdict for name, verdict in result.verdicts.items() if result.protocols[name].counted}
    verdicts = list(by_protocol.values())
    own = ", ".join(f"{verdicts.count(v)} {v}" for v in ("pass", "fail", "inconclusive", "undefined") if v in verdicts)
    judged = [name for name, verdict in by_protocol.items() if verdict in ("pass", "fail", "inconclusive")]
    rates = [rate for name in judged if (rate := random_pass_rate(result, name)) is not None]
    if not rates:
        return f"{own}; no random sets to compare with" if judged else own
    of_fewer = f" of the {len(rates)} that ran any" if len(rates) < len(judged) else ""
    return f"{own}; a random set passes {sum(rates):.2f}{of_fewer} on average"


def random_pass_rate(result: Result, protocol: str) -> float | None:
    """Return the fraction of random sets that pass every gate of a protocol that has random sets."""
    gates = [gate_or_fallback(gate, result.metrics) for gate in result.gates if gate.protocol == protocol]
    passes = [gate.baselines[0].passes for gate in gates if gate.baselines]
    if not passes or len(set(map(len, passes))) > 1:
        return None
    return sum(map(all, zip(*passes, strict=True))) / len(passes[0])


def caveats(result: Result) -> list[str]:
    """Return each distinct caveat, after the labels of the protocols that raised it."""
    raised_by: dict[str, list[str]] = defaultdict(list)
    for caveat in result.caveats:
        raised_by[caveat.text] += [result.protocols[caveat.protocol].label] if caveat.protocol else []
    return [f"{listed(labels)}: {text}" if labels else text for text, labels in raised_by.items()]


def flags(result: Result) -> list[str]:
    return [f"{info.label}: {flag}" for info in result.protocols.values() for flag in info.flagged]


def next_steps(result: Result) -> list[Flag]:
    """Return the runs that the protocols offer on their files."""
    steps = []
    for first in filter(None, (info.next_step for info in result.protocols.values())):
        steps += [first, *(Flag(step.text, command=step.command) for step in first.steps)]
    return steps


class Listing(NamedTuple):
    heading: str
    lines: list[str]
    on_screen: int
    folded: bool


def listings(result: Result) -> list[Listing]:
    """Return the sentences that the protocols make from their tables."""
    return [
        Listing(each.heading, lines, each.on_screen, each.folded)
        for spec in protocols().values()
        for each in spec.listings
        if (name := f"{spec.id}.{each.table}") in result.tables and (lines := each.lines(result.tables[name]))
    ]


def finished_protocols(result: Result) -> list[str]:
    return [name for name in result.verdicts if not result.protocols[name].error]


def why_unfinished(result: Result) -> str:
    return result.error or "It was killed, or is still running."


def why_uninformative(result: Result) -> list[str]:
    return [f"{metric.id}: {metric.why_uninformative}" for metric in result.metrics if metric.informative is False]


def why_undefined(result: Result) -> list[str]:
    """Return a line for each gate that is undefined or unbounded."""
    return [f"{gate.id}: {gate.note}" for gate in result.gates if gate.value is None]


def worst_prompts(result: Result) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield a table's name, its run, and the prompts that lose most LD in that run, whose LD is the column `ld`."""
    for spec in protocols().values():
        if spec.worst_prompts and (name := f"{spec.id}.prompts") in result.tables:
            column, run = spec.worst_prompts
            table = result.tables[name].rename(columns={column: "ld"})
            # A ratio would favour prompts whose full LD is near 0.
            yield name, run, table.loc[(table["ld"] - table["ld_full"]).nsmallest(MOST_WORST_PROMPTS).index]


class RaisedFlag(NamedTuple):
    protocol: str
    flag: Flag

    @property
    def case(self) -> tuple[str, int | None]:
        """The `Picture.case` of this flag's pictures."""
        return self.protocol, self.flag.case


@dataclass
class FollowedFlag:
    """A scan's flag, and what the follow-ups found about it."""

    origin: RaisedFlag | None  # None where a follow-up ran on the user's own case
    findings: list[RaisedFlag] = field(default_factory=list)

    @property
    def steps(self) -> list[SuggestedRun]:
        """The next steps that this run didn't take."""
        taken = {each.protocol for each in self.findings}
        raised = [*filter(None, [self.origin]), *self.findings]
        steps = [step for each in raised for step in runnable_steps(each.flag) if step.protocol not in taken]
        return list({step.command: step for step in steps}.values())


class GroupedFlags(NamedTuple):
    followed: list[FollowedFlag]
    others: dict[str, list[list[Flag]]]  # by protocol, a list for each kind of flag

    @property
    def cases(self) -> set[tuple[str, int | None]]:
        return {each.case for followed in self.followed for each in followed.findings}


def group_flags(result: Result) -> GroupedFlags:
    """Put each follow-up's flag, which is one with a `case`, under the scan's flag that has the same `story`."""
    names = dict.fromkeys([*result.verdicts, *result.protocols])
    raised = [RaisedFlag(name, flag) for name in names for flag in result.protocols[name].flagged]
    of_scans = [each for each in raised if each.flag.case is None]
    by_story: dict[str | None, FollowedFlag] = {}
    for each in of_scans:
        if each.flag.story is not None:
            by_story.setdefault(each.flag.story, FollowedFlag(each))
    without_origin = []
    for each in raised:
        if each.flag.case is not None and each.flag.story in by_story:
            by_story[each.flag.story].findings.append(each)
        elif each.flag.case is not None:
            without_origin.append(FollowedFlag(None, [each]))
    followed = [each for each in by_story.values() if each.findings]

    # Two scans of the same facts find the same wrong answers, which are listed once.
    content = attrgetter("kind", "text", "command")
    seen = {content(each.origin.flag) for each in followed if each.origin}
    others: dict[str, dict[str | None, list[Flag]]] = defaultdict(dict)
    for name, flag in of_scans:
        if content(flag) not in seen:
            seen.add(content(flag))
            others[name].setdefault(flag.kind, []).append(flag)
    return GroupedFlags([*followed, *without_origin], {name: list(kinds.values()) for name, kinds in others.items()})


def runnable_steps(flag: Flag) -> list[SuggestedRun]:
    """Return the flag's steps that have a command. None has one where the caller loaded the model."""
    return [step for step in flag.steps if step.command]
