"""Hypotheses: five tests of a circuit, and its incompleteness."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import Selection
from circuiteval.core import Schema, counted, listed, note
from circuiteval.core.seeds import Stream, generator
from circuiteval.engine.intervention import FULL, Intervention, RunKind
from circuiteval.protocols import Checks, Findings, ProtocolSpec, RunContext, SettingsWords
from circuiteval.protocols.hypotheses.p_values import equivalence_p, further, independence_p, lower_tail, upper_tail
from circuiteval.results.judge import baseline_of
from circuiteval.results.metric import NON_NEGATIVE, Controls, Threshold
from circuiteval.stats import Resample, observed, ratio, with_interval

SUPERFLUOUS = "HYP.superfluous"
INCOMPLETENESS = "HYP.incompleteness"
MOST_NAMED = 8  # members of K that a note spells out
NULL_IS_THE_CLAIM = ("HYP.equivalence_p", "HYP.independence_p", SUPERFLUOUS)
NOTHING_TRIED = "No part of the circuit was tried. Raise protocol.halves or protocol.greedy_steps."
NEEDS_FITS = "It runs many other sets, and under this ablation each needs a fit. Set baseline.sets to ask for that."


class Settings(Schema):
    alpha: float = Field(gt=0, lt=1)
    epsilon: float = Field(ge=0, lt=0.5)
    permutations: int = Field(ge=1, le=100_000)
    quantile: float = Field(gt=0, lt=1)
    sets: int = Field(ge=0, le=10_000)
    references: int = Field(ge=0, le=10_000)
    members: int = Field(ge=1, le=10_000)
    halves: int = Field(ge=0, le=1000)
    greedy_steps: int = Field(ge=0, le=100)
    greedy_candidates: int = Field(ge=1, le=100)


@dataclass
class Scores:
    """LD on the baseline's prompts. Every test takes prompts for independent draws, so copies are left out."""

    context: RunContext

    @cached_property
    def on(self) -> np.ndarray:
        return self.context.subset[self.context.sample.only(self.context.subset).distinct]

    @cached_property
    def full(self) -> np.ndarray:
        return self.context.runner.run([FULL], on=self.on)[0]["ld"]

    def of(self, kind: RunKind, sets: Sequence[Selection]) -> list[np.ndarray]:
        return [run["ld"] for run in self.context.runner.run([Intervention(kind, each) for each in sets], on=self.on)]


def distance(one: np.ndarray, other: np.ndarray) -> float:
    """Return D, the mean squared difference of two runs' scores."""
    return float(np.mean((one - other) ** 2))


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    scores = Scores(context)
    affordable = bool(context.baseline.sets or not context.ablation.fitted)
    drawn = context.draw_sets(settings.sets if affordable else 0)
    sets = [context.selection, context.nothing, *drawn]
    alone = scores.of(RunKind.CIRCUIT, sets)
    knocked = scores.of(RunKind.KNOCKOUT, sets)

    equivalence = partial(equivalence_p, full=scores.full, epsilon=settings.epsilon)
    independence = partial(independence_p, full=scores.full, permutations=settings.permutations, seed=context.seed)
    shown = 2 + context.baseline.sets
    _gate("HYP.equivalence_p", list(map(equivalence, alone[:shown])), scores, findings)
    _gate("HYP.independence_p", list(map(independence, knocked[:shown])), scores, findings)
    if affordable:
        _add_superfluous(scores, settings, findings)
        of_alone, of_knocked = (np.array([distance(each, scores.full) for each in runs]) for runs in (alone, knocked))
        _rank("HYP.sufficiency_p", of_alone, scores, settings, findings)
        _rank("HYP.necessity_p", of_knocked, scores, settings, findings)
        distances = {"distance_circuit": of_alone[2:], "distance_knockout": of_knocked[2:]}
        findings.tables |= {"random_sets": pd.DataFrame(distances)} if drawn else {}
        _add_incompleteness(scores, settings, findings)
    else:
        for metric_id in (SUPERFLUOUS, "HYP.sufficiency_p", "HYP.necessity_p", INCOMPLETENESS):
            findings.undefined(metric_id, NEEDS_FITS)

    for name, own in (("circuit", alone[0]), ("knockout", knocked[0])):
        findings.mean(f"HYP.distance_{name}", (own - scores.full) ** 2, context.sample.only(scores.on))
    columns = {"ld_full": scores.full, "ld_circuit": alone[0], "ld_knockout": knocked[0]}
    findings.tables["prompts"] = context.prompt_table(columns, on=scores.on)
    if passed := [each for each in NULL_IS_THE_CLAIM if findings.get(each).verdict == "pass"]:
        note(f"A pass in {' or '.join(passed)} means only that the claim isn't refuted on {len(scores.on)} prompts.")


def _gate(metric_id: str, p_values: list[float], scores: Scores, findings: Findings, note: str | None = None) -> None:
    """Add one test as a gate. `p_values` are the circuit's, the empty circuit's, and then the random sets'."""
    own, empty, *random = p_values
    n = len(scores.on)
    baselines = [baseline_of(random, own, findings.gates[metric_id], n)]
    why = scores.context.no_scale
    findings.exact(metric_id, own, n=n, baselines=baselines, controls=Controls(empty), why_uninformative=why, note=note)


def _rank(metric_id: str, distances: np.ndarray, scores: Scores, settings: Settings, findings: Findings) -> None:
    """Test the circuit against the random sets, and some of those against the rest. `distances` run as in `_gate`."""
    least = math.ceil(math.log(settings.alpha, settings.quantile))
    rivals = distances[2:]
    if len(rivals) < least:
        remedy = "Raise protocol.sets." if len(rivals) == settings.sets else f"There are only {len(rivals)} to draw."
        findings.undefined(metric_id, f"p can't reach {settings.alpha:g} below {least} sets. {remedy}")
        return
    # A set should be near the model alone, and far from it when removed. None beats itself, so it stays in its rivals.
    tested = distances[: 2 + scores.context.baseline.sets]
    wins = [further(rivals, each) if metric_id == "HYP.sufficiency_p" else further(each, rivals) for each in tested]
    p_values = [upper_tail(count, len(rivals), settings.quantile) for count in wins[:2]]
    p_values += [upper_tail(count, len(rivals) - 1, settings.quantile) for count in wins[2:]]
    remark = f"The circuit does better than {wins[0]} of {len(rivals)} random sets."
    _gate(metric_id, p_values, scores, findings, remark)


def _add_superfluous(scores: Scores, settings: Settings, findings: Findings) -> None:
    """Count the superfluous members: those whose removal changes no more than that of a part added at random.

    1. A reference adds a random node or path to the circuit, and removes one added member. It is the distance D
       between those two runs.
    2. A member's own distance is between the circuit with it and without it.
    3. Under the null a member is needed, and beats `quantile` of such references. It is refuted if it beats too few,
       at a level that is divided among the members.
    """
    context = scores.context
    circuit = context.selection
    members = circuit.indices
    noun = context.graph.noun
    if len(members) > settings.members:
        rng = generator(context.seed, Stream.TESTED_MEMBERS)
        members = sorted(rng.choice(members, settings.members, replace=False).tolist())
    level = settings.alpha / max(1, len(members))
    if lower_tail(0, settings.references, settings.quantile) >= level:
        too_few = f"With {settings.references} references, no {noun} could be refuted. Raise protocol.references."
        findings.undefined(SUPERFLUOUS, too_few)
        return
    pairs = _references(context, settings.references)
    if not (members and pairs):
        findings.undefined(SUPERFLUOUS, f"It needs {context.graph.plural} in the circuit, and others to add to it.")
        return

    larger, smaller = (scores.of(RunKind.CIRCUIT, each) for each in zip(*pairs, strict=True))
    references = np.array(list(map(distance, larger, smaller)))
    whole, *without = scores.of(RunKind.CIRCUIT, [circuit, *(circuit.without(each).pruned() for each in members)])
    distances = [distance(whole, each) for each in without]
    beaten = [further(each, references) for each in distances]
    p = np.array([lower_tail(count, len(references), settings.quantile) for count in beaten])

    tested = counted(len(members), noun)
    sampled = f"a seeded sample of {tested} of the {len(circuit):,}"
    among = sampled if len(members) < len(circuit) else f"the circuit's {tested}"
    findings.exact(SUPERFLUOUS, (p < level).sum(), n=len(members), note=f"It counts among {among}.")
    columns = {"distance": distances, "references_beaten": beaten, "p": p, "refuted": p < level}
    findings.tables["members"] = context.member_table(members)[[noun, "role"]].join(pd.DataFrame(columns))


def _references(context: RunContext, count: int) -> list[tuple[Selection, Selection]]:
    """Draw independent pairs of an enlarged circuit with and without one added member. Empty if none can be added."""
    circuit = context.selection
    rng = generator(context.seed, Stream.REFERENCES)
    pairs = []
    for _ in range(count):
        if (larger := circuit.graph.inflated(circuit, rng, context.tenths)) is None:
            return []
        added = int(rng.choice(np.flatnonzero(larger.mask & ~circuit.mask)))
        pairs.append((larger, larger.without(added).pruned()))
    return pairs


def _add_incompleteness(scores: Scores, settings: Settings, findings: Findings) -> None:
    """Add Wang et al.'s incompleteness: how far the circuit and the model come apart when the same part K leaves both.

    If the model has a backup for K that the circuit lacks, the circuit loses more than the model does. K is tried as
    each role, as random halves of the circuit, and in a greedy search that adds the best of a few random nodes at each
    step. In an edge circuit, a node stands for its edges out.
    """
    context = scores.context
    circuit = context.selection
    if context.undefined_reason or not circuit:
        findings.undefined(INCOMPLETENESS, context.undefined_reason or f"The circuit has no {context.graph.plural}.")
        return
    members = np.array(circuit.indices)
    nodes = np.array(context.graph.owners(circuit.indices))

    def of_nodes(names: Iterable[str]) -> Selection:
        return circuit.among(members[context.graph.covered_by(names)[members]])

    rng = generator(context.seed, Stream.REMOVED_SETS)
    tried = {f"the role {role}": of_nodes(names) for role, names in context.circuit.members_by_role.items()}
    for number in range(1, settings.halves + 1):
        tried[f"random half {number}"] = circuit.among(rng.permutation(members)[: max(1, len(members) // 2)])
    chosen: list[str] = []
    for step in range(1, min(settings.greedy_steps, len(set(nodes))) + 1):
        candidates = rng.permutation(np.setdiff1d(nodes, chosen))[: settings.greedy_candidates].tolist()
        chosen.append(max(candidates, key=lambda node: _absolute_gap(scores, of_nodes([*chosen, node]))))
        tried[f"step {step} of the greedy search"] = of_nodes(chosen)
    if not (tried := {name: removed for name, removed in tried.items() if removed}):
        findings.undefined(INCOMPLETENESS, NOTHING_TRIED)
        return

    sample = context.sample.only(scores.on)
    worst = max(tried, key=lambda name: _absolute_gap(scores, tried[name]))
    names = list(context.graph.listing(tried[worst]))
    which = listed(names) if len(names) <= MOST_NAMED else counted(len(tried[worst]), context.graph.noun)
    selected = f"It is the worst of {len(tried)} on these prompts, which the intervals don't allow for."
    text = f"K is {worst}: {which}. {selected}"
    findings.estimate(INCOMPLETENESS, lambda resample: abs(_gap(scores, tried[worst], resample)), sample, note=text)
    findings.tables["incompleteness"] = pd.DataFrame(
        {"k": name, "size": len(removed)}
        | with_interval("gap", partial(_gap, scores, removed), sample, context.seed)
        | {"members": " ".join(context.graph.listing(removed))}
        for name, removed in tried.items()
    )


def _gap(scores: Scores, removed: Selection, resample: Resample) -> np.ndarray:
    """Return LD of the circuit without K minus LD of the model without K, over the full LD."""
    circuit = scores.context.selection
    (rest,) = scores.of(RunKind.CIRCUIT, [circuit.among(np.flatnonzero(circuit.mask & ~removed.mask)).pruned()])
    (knocked,) = scores.of(RunKind.KNOCKOUT, [removed])
    return ratio(resample.mean(rest - knocked), resample.mean(scores.full))


def _absolute_gap(scores: Scores, removed: Selection) -> float:
    return abs(observed(partial(_gap, scores, removed), len(scores.on)))


def gates(settings: Settings) -> dict[str, Threshold]:
    not_refuted = dict.fromkeys(["HYP.equivalence_p", "HYP.independence_p"], Threshold(settings.alpha))
    significant = dict.fromkeys(["HYP.sufficiency_p", "HYP.necessity_p"], Threshold(high=settings.alpha))
    return not_refuted | {SUPERFLUOUS: Threshold(high=0)} | significant


PROTOCOL = ProtocolSpec(
    id="hypotheses",
    title="HYP: hypothesis tests",
    question="Do statistical tests refute that the circuit is the model's whole and minimal mechanism?",
    shows="the circuit beats random ones, alone and when removed, and no test refutes its equivalence, independence "
    "or minimality",
    does_not_show="that those three hold, since a test that refutes nothing may only have had too few prompts",
    method="The hypothesis tests are those of Shi et al. (2024), on each prompt's LD, with the mean squared difference "
    "as the distance between two runs: a sign test of circuit-only against the full model; a permutation test of HSIC "
    "between the knockout and the full model; a binomial test, with Bonferroni's correction, of each member's removal "
    "against that of parts added at random; and binomial tests of the circuit-only run and the knockout against random "
    "sets'. For the first three, a pass means only that the null isn't refuted. Incompleteness (Wang et al. 2022) is "
    "the largest gap in LD between the circuit and the model when the same part leaves both, over the full model's LD; "
    "the parts were each role, random halves and those of a greedy search.",
    evidence="intervention",
    run=run,
    settings=Settings,
    gates=gates,
    claims={
        "HYP.sufficiency_p": Checks("sufficient", "alone, it is no closer to the model than random circuits are (HYP)"),
        "HYP.equivalence_p": Checks("sufficient", "a test refutes that it is equivalent to the model (HYP)"),
        "HYP.necessity_p": Checks("necessary", "removing it changes no more than removing random circuits does (HYP)"),
        SUPERFLUOUS: Checks("parsimonious", "some of its members are superfluous (HYP)"),
    },
    ranges={"HYP.distance_*": NON_NEGATIVE, INCOMPLETENESS: NON_NEGATIVE},
    nouns={
        "HYP.equivalence_p": "the p-value for equivalence",
        "HYP.independence_p": "the p-value for independence",
        "HYP.necessity_p": "the p-value for necessity",
        "HYP.sufficiency_p": "the p-value for sufficiency",
        SUPERFLUOUS: "the number of superfluous members",
    },
    settings_words=SettingsWords(
        sentences=[
            "The level of the tests was {alpha}.",
            "Equivalence allowed the circuit's share of wins to lie {epsilon} from one half, and independence was "
            "tested with {permutations} permutations.",
            "The circuit was to beat {quantile:percent} of {sets} random sets, and each member as large a share of "
            "{references} random additions; at most {members} members were tested.",
            "Incompleteness used {halves} random halves, and up to {greedy_steps} greedy steps of "
            "{greedy_candidates} candidates each.",
        ]
    ),
)
