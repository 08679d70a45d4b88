"""Discover: finds a circuit on some of the prompts, and measures it on the others.

1. Split the prompts (`split`). Each side is ablated from its own prompts, so nothing passes between them.
2. Score every component, or every pair of one and a position (`candidates`), on the ranking prompts (`finders`).
3. With `protocol.method=learned`, train those scores on the same prompts (`learned`).
4. Take the strongest, and prune. Unless a size is given, try those of a grid from the smallest up (`sizes`).
5. Only then run the held-out prompts: for the curve, the circuit and its random sets.
6. Group the circuit's nodes, as `explain` does, but on a few of the ranking prompts.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from circuiteval.circuits import Selection
from circuiteval.circuits.placing import searched_graph
from circuiteval.core import InputError, counted, note, note_method
from circuiteval.engine.intervention import Objective, ReadoutLevel
from circuiteval.files.limits import MAX_ROWS
from circuiteval.prompts import PromptSet
from circuiteval.protocols import (
    Comparison,
    Findings,
    ProtocolSpec,
    RunContext,
    RunKind,
    SettingsWords,
    TableFigure,
    TableListing,
)
from circuiteval.protocols.discovery.discover import files, learned, methods, ranking, sizes
from circuiteval.protocols.discovery.discover.candidates import Candidates, candidates_of
from circuiteval.protocols.discovery.discover.finders import FinderSettings
from circuiteval.protocols.discovery.discover.ranking import Scores
from circuiteval.protocols.discovery.discover.settings import Settings, per_template
from circuiteval.protocols.discovery.discover.split import folds_of, note_unlike_sides, split
from circuiteval.protocols.explanation.explain import lines, tables
from circuiteval.protocols.explanation.explain.measuring import Measurer
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, normalized
from circuiteval.protocols.framework.spec import Search
from circuiteval.results.judge import baseline_of
from circuiteval.results.metric import FAITHFUL, NON_NEGATIVE, NON_POSITIVE, SIGNED_UNIT

LISTED_PAIRS = 50_000  # the table of scores has the strongest, since there may be many millions
GROUPING_PROMPTS = 24
GROUPING_KNOCKOUTS = 150
SEEN = "It is on the prompts that found the circuit, which flatters it."


def check(context: RunContext, settings: Settings) -> tuple[FinderSettings, PromptSet, PromptSet]:
    """Return what the method reads, the ranking prompts and the held-out ones, or refuse the set-up."""
    if context.ablation.fitted:
        raise InputError(
            f"discover scores all components against one set of ablated values, and ablation={context.ablation.name} "
            "fits a set to each circuit. Find the circuit under another ablation, and then judge it under this one."
        )
    finder = settings.finder
    candidates = candidates_of(context.graph, context.prompts, settings.positions, context.task)
    asked = FinderSettings(settings.metric, settings.steps, candidates)
    finder.check(context, asked)
    if candidates.positions and not finder.by_position:
        raise InputError(f"protocol.method={settings.method} can't score positions. Leave protocol.positions out.")
    if settings.size is not None and settings.size > len(candidates):
        raise InputError(f"protocol.size={settings.size}, but there are only {candidates}. Give a smaller size.")
    seen, held_out = split(context, settings.held_out, settings.split_by)
    if max(len(seen), len(held_out)) > MAX_ROWS:
        raise InputError(
            f"discover takes up to {MAX_ROWS:,} ranking prompts and as many held-out ones, so that its files can be "
            "read back. Lower prompts.n."
        )
    if not folds_of(seen, context.seed).any():
        raise InputError("The ranking prompts are all copies of one. Give prompts that differ.")
    return asked, seen, held_out


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    reads = {RunKind.CIRCUIT: ReadoutLevel.VOCAB}
    asked, *sides = check(context, settings)
    seen, unseen = (replace(context, prompts=side, reads=reads) for side in sides)
    _check_effect(seen)
    scores = _scores(seen, settings, asked)
    size, rule = (settings.size, "")
    if size is None:
        by_template = settings.split_by == "template"
        size, rule = sizes.choose_size(seen, scores, settings.within, settings.trains, by_template)
    found = scores.best(size)
    findings.found = found
    seen, unseen = (side.with_selection(found) for side in (seen, unseen))
    findings.method = methods.method(seen, unseen, settings, asked.candidates, scores, size, rule)

    fingerprints = np.array([item.prompt.fingerprint for item in seen.prompts.items])
    findings.tables["ranked_on"] = seen.prompt_table({"fingerprint": fingerprints})
    if unseen.prompts:
        findings.tables["held_out"] = files.prompt_rows(unseen.prompts, context.tokenizer)
        note_unlike_sides(seen, unseen, settings.within)
    else:
        note("Judge the circuit on other prompts before you rely on it.")
    rows = scores.order[: max(size, LISTED_PAIRS)] if scores.candidates.positions else scores.order
    findings.tables["scores"] = scores.table(rows).assign(in_circuit=np.isin(rows, scores.candidates.held_by(found)))
    if not scores.candidates.positions:
        files.note_unlisted(context.graph, files.GRAPH_FILE)
    findings.tables["curve"] = sizes.curve({"ranking": seen, "held_out": unseen}, scores, size)
    sizes.note_crossing(findings.tables["curve"].query("prompts == 'ranking'"), settings.within)
    if isinstance(scores, learned.TrainedScores):
        side = {"held_out": unseen} if unseen.prompts else {"ranking": seen}
        findings.tables["first_order_curve"] = sizes.curve(side, scores.first_order, size).drop(columns="chosen")
        findings.tables["training"] = scores.loss_table()

    if not found:
        return _report_nothing_left(size, scores.candidates, findings)
    evidence = _report_faithfulness(seen, unseen, findings)
    remark = None if unseen.prompts else SEEN
    findings.compare("DISCOVER.kl", lambda runs, drawn: drawn.mean(runs.circuit["kl"]), evidence, note=remark)
    findings.compare(
        "DISCOVER.agreement", lambda runs, drawn: drawn.mean(runs.circuit["agrees"]), evidence, note=remark
    )
    _report_size(found, size, scores.candidates, findings)
    _report_stability(seen, scores, size, findings)
    _report_metric(evidence, settings, remark, findings)
    _report_groups(seen, findings)


def _scores(seen: RunContext, settings: Settings, asked: FinderSettings) -> Scores:
    first_order = settings.finder.find(seen, asked)
    if not settings.trains:
        return first_order
    trained_sizes = learned.sizes_to_train(seen, first_order, settings.size, settings.within)
    plan = learned.Plan(Objective(settings.metric), trained_sizes, settings.training_steps, settings.retrainings)
    return learned.train(seen, first_order, plan)


def _check_effect(seen: RunContext) -> None:
    """Refuse prompts on which scores would rank noise. It costs the full run and the empty one."""
    (runs,) = seen.runs([seen.selection], RunKind.CIRCUIT)
    if reason := cannot_do_task(runs.full["ld"], seen.sample, seen.seed, f"the {len(seen.prompts)} ranking prompts"):
        raise InputError(f"There is no circuit to find. {reason}")
    if np.allclose(runs.full["ld"], runs.empty["ld"], rtol=1e-3, atol=1e-3):
        raise InputError(
            f"There is no circuit to find: LD stays as it is when all {seen.graph} are ablated. "
            "Give counterfactuals that change the answer, or use another ablation."
        )


def _report_faithfulness(seen: RunContext, unseen: RunContext, findings: Findings) -> Comparison[Runs]:
    """Report faithfulness, and return the runs on the held-out prompts, or on the ranking prompts if there are none."""
    evidence = (unseen if unseen.prompts else seen).compare(RunKind.CIRCUIT)
    compare = partial(findings.compare, statistic=normalized, evidence=evidence)
    if unseen.prompts:
        reason = cannot_do_task(evidence.own.full["ld"], unseen.sample, unseen.seed, "the held-out prompts")
        own = compare("DISCOVER.faithfulness", undefined_reason=reason or unseen.no_scale)
        (runs,) = seen.runs([seen.selection], RunKind.CIRCUIT)
        findings.estimate("DISCOVER.faithfulness_seen", partial(normalized, runs), seen.sample, note=SEEN)
    else:
        findings.undefined("DISCOVER.faithfulness", "Nothing was held out, as protocol.held_out is 0.")
        own = compare("DISCOVER.faithfulness_seen", undefined_reason=seen.no_scale, note=SEEN)
    if own.value is not None and own.value > max(FAITHFUL.bounds):
        note(
            "The circuit overshoots the model, so it leaves out parts that work against the answer, or the ablation "
            "distorts it."
        )
    return evidence


def _report_metric(evidence: Comparison[Runs], settings: Settings, remark: str | None, findings: Findings) -> None:
    """Report the metric that the components were ranked by, for the circuit and the full model."""
    name = f"DISCOVER.{settings.metric}"
    value = Objective(settings.metric).value
    findings.compare(f"{name}_circuit", lambda runs, drawn: drawn.mean(value(runs.circuit)), evidence, note=remark)
    if settings.metric != "kl":
        findings.mean(f"{name}_full", value(evidence.own.full), evidence.sample)


def _report_groups(seen: RunContext, findings: Findings) -> None:
    """Report a quick explanation. Prompts that allow none cost the groups, and not the circuit."""
    if not seen.graph.nodes_in(seen.selection):
        return
    on = seen.prompts.stratified(GROUPING_PROMPTS, seen.seed)
    note_method(f"Its nodes were grouped as the protocol explain does, on {len(on)} of the ranking prompts.")
    try:
        findings.tables |= tables.explanation(Measurer(seen, on), tables.Plan(GROUPING_KNOCKOUTS))
    except InputError as reason:
        note(f"The nodes weren't grouped. {reason}")


def _report_size(found: Selection, taken: int, candidates: Candidates, findings: Findings) -> None:
    remark = f"It counts {candidates.plural}." if candidates.positions else None
    findings.exact("DISCOVER.size", found.pairs, note=remark)
    if candidates.graph.prunes:
        findings.exact("DISCOVER.size_before_pruning", taken, note=remark)


def _report_nothing_left(size: int, candidates: Candidates, findings: Findings) -> None:
    noun = candidates.graph.pair_noun if candidates.positions else "edge"
    other_way = "" if candidates.positions else f", or choose from {files.GRAPH_FILE} with circuit.top_edges"
    reason = (
        f"Pruning leaves none of the {counted(size, f'strongest {noun}')}, as they join no path from the input to the "
        f"logits. Raise protocol.size{other_way}."
    )
    note(f"There is no {files.CIRCUIT_FILE}, since no edge is left.")
    for name in ("faithfulness", "faithfulness_seen", "kl", "agreement", "stability"):
        findings.undefined(f"DISCOVER.{name}", reason)
    _report_size(candidates.graph.select([]), size, candidates, findings)


def _report_stability(seen: RunContext, scores: Scores, size: int, findings: Findings) -> None:
    taken = scores.order[:size]
    members = taken[np.isin(taken, scores.candidates.held_by(seen.selection))]
    circuits = scores.resampled(size, seen.seed)
    shares = np.mean([np.isin(members, each) for each in circuits], axis=0) if circuits else np.nan
    findings.tables["circuit"] = scores.table(members).assign(share=shares)
    if not circuits:
        findings.undefined("DISCOVER.stability", "Nothing was retrained, as protocol.retrainings is 0.")
        return
    random = [scores.candidates.held_by(each) for each in seen.random_sets()]
    indices = ranking.jaccard_indices(circuits)
    by_chance = ranking.jaccard_indices(random).mean(axis=1).tolist() if len(random) > 1 else []
    findings.exact(
        "DISCOVER.stability",
        indices.mean(),
        n=len(seen.prompts),
        baselines=[baseline_of(by_chance, indices.mean(), None, None)],
        note=scores.spread(indices),
    )


PROTOCOL = ProtocolSpec(
    id="discover",
    title="Discover: a circuit from scores",
    question="Which few components carry the behaviour, and do they on other prompts?",
    shows="a small circuit that keeps the behaviour under this ablation",
    does_not_show="that it is the only one, or that it holds under another ablation or counterfactual",
    evidence="intervention",
    version=2,
    run=run,
    settings=Settings,
    check=check,
    judges_circuit=False,
    search=Search(lambda info, universe, settings: searched_graph(info, settings.level, universe), per_template),
    emits=files.FILES,
    circuit_file=files.FOUND_CIRCUIT,
    next_step=files.judge_it,
    ranges={"DISCOVER.prob_diff_*": SIGNED_UNIT, "DISCOVER.kl*": NON_NEGATIVE, "DISCOVER.logprob_*": NON_POSITIVE},
    settings_words=SettingsWords(told=list(Settings.model_fields)),
    listings=[TableListing("groups", "Groups of nodes that act alike", lines.group_lines)],
    figures=[
        TableFigure("curve", "discovery.faithfulness_by_size", place="lead"),
        TableFigure("groups", "diagram.of_result.diagram", place="lead"),
        TableFigure("curve", "discovery.kl_by_size", place="faithfulness"),
        TableFigure("circuit", "discovery.stability", place="circuit"),
    ],
)
