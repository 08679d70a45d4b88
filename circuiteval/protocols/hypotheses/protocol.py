"""Hypotheses: five tests of a circuit, and its incompleteness."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.core import note
from circuiteval.protocols import (
    NON_NEGATIVE,
    Checks,
    Findings,
    ProtocolSpec,
    RunContext,
    RunKind,
    SettingsWords,
    Threshold,
)
from circuiteval.protocols.hypotheses import incompleteness, minimality
from circuiteval.protocols.hypotheses.p_values import distance, equivalence_p, further, independence_p, upper_tail
from circuiteval.protocols.hypotheses.settings import Scores, Settings
from circuiteval.results.judge import baseline_of
from circuiteval.results.metric import Controls

NULL_IS_THE_CLAIM = ("HYP.equivalence_p", "HYP.independence_p", minimality.ID)
NEEDS_FITS = "It runs many other sets, and under this ablation each needs a fit. Set baseline.sets to ask for that."


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    scores = Scores(context)
    affordable = bool(context.baseline.sets or not context.ablation.fitted)
    drawn = context.selection.rivals(settings.sets if affordable else 0, context.seed, context.match)
    sets = [context.selection, context.nothing, *drawn]
    alone = scores.of(RunKind.CIRCUIT, sets)
    knocked = scores.of(RunKind.KNOCKOUT, sets)

    equivalence = partial(equivalence_p, full=scores.full, epsilon=settings.epsilon)
    independence = partial(independence_p, full=scores.full, permutations=settings.permutations, seed=context.seed)
    shown = 2 + context.baseline.sets
    _gate("HYP.equivalence_p", list(map(equivalence, alone[:shown])), scores, findings)
    _gate("HYP.independence_p", list(map(independence, knocked[:shown])), scores, findings)
    if affordable:
        minimality.superfluous(scores, settings, findings)
        of_alone, of_knocked = (np.array([distance(each, scores.full) for each in runs]) for runs in (alone, knocked))
        _rank("HYP.sufficiency_p", of_alone, lambda own, rivals: further(rivals, own), scores, settings, findings)
        _rank("HYP.necessity_p", of_knocked, further, scores, settings, findings)
        distances = {"distance_circuit": of_alone[2:], "distance_knockout": of_knocked[2:]}
        findings.tables |= {"random_sets": pd.DataFrame(distances)} if drawn else {}
        incompleteness.incompleteness(scores, settings, findings)
    else:
        for metric_id in (minimality.ID, "HYP.sufficiency_p", "HYP.necessity_p", incompleteness.ID):
            findings.undefined(metric_id, NEEDS_FITS)

    for name, own in (("circuit", alone[0]), ("knockout", knocked[0])):
        findings.mean(f"HYP.distance_{name}", (own - scores.full) ** 2, context.sample.only(scores.on))
    columns = {"ld_full": scores.full, "ld_circuit": alone[0], "ld_knockout": knocked[0]}
    findings.tables["prompts"] = context.prompt_table(columns, on=scores.on)
    if passed := [each for each in NULL_IS_THE_CLAIM if findings.get(each).verdict == "pass"]:
        note(f"A pass in {' or '.join(passed)} means only that the claim isn't refuted on {len(scores.on)} prompts.")


def _gate(metric_id: str, p_values: list[float], scores: Scores, findings: Findings, remark: str | None = None) -> None:
    """Add one test as a gate. `p_values` are the circuit's, the empty circuit's, and then the random sets'."""
    own, empty, *random = p_values
    n = len(scores.on)
    baseline = baseline_of(random, own, findings.gates[metric_id], n)
    findings.exact(
        metric_id,
        own,
        n=n,
        baselines=[baseline],
        controls=Controls(empty),
        why_uninformative=scores.context.no_scale,
        note=remark,
    )


def _rank(
    metric_id: str,
    distances: np.ndarray,
    beaten: Callable[[float, np.ndarray], int],
    scores: Scores,
    settings: Settings,
    findings: Findings,
) -> None:
    """Test the circuit against the random sets, and some of those against the rest. `distances` run as in `_gate`."""
    least = math.ceil(math.log(settings.alpha, settings.quantile))
    rivals = distances[2:]
    if len(rivals) < least:
        remedy = "Raise protocol.sets." if len(rivals) == settings.sets else f"There are only {len(rivals)} to draw."
        findings.undefined(metric_id, f"p can't reach {settings.alpha:g} below {least} sets. {remedy}")
        return
    # No set beats itself, so it needn't be taken out of its rivals.
    wins = [beaten(each, rivals) for each in distances[: 2 + scores.context.baseline.sets]]
    p_values = [upper_tail(count, len(rivals), settings.quantile) for count in wins[:2]]
    p_values += [upper_tail(count, len(rivals) - 1, settings.quantile) for count in wins[2:]]
    remark = f"The circuit does better than {wins[0]} of {len(rivals)} random sets."
    _gate(metric_id, p_values, scores, findings, remark)


def gates(settings: Settings) -> dict[str, Threshold]:
    kept = Threshold(settings.alpha)
    rejected = Threshold(high=settings.alpha)
    return {
        "HYP.equivalence_p": kept,
        "HYP.independence_p": kept,
        minimality.ID: Threshold(high=0),
        "HYP.sufficiency_p": rejected,
        "HYP.necessity_p": rejected,
    }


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
        minimality.ID: Checks("parsimonious", "some of its members are superfluous (HYP)"),
    },
    ranges={"HYP.distance_*": NON_NEGATIVE, incompleteness.ID: NON_NEGATIVE},
    nouns={
        "HYP.equivalence_p": "the p-value for equivalence",
        "HYP.independence_p": "the p-value for independence",
        "HYP.necessity_p": "the p-value for necessity",
        "HYP.sufficiency_p": "the p-value for sufficiency",
        minimality.ID: "the number of superfluous members",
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
