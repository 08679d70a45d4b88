"""The protocol: the least contrast with any rival, that rival's reverse contrast, and the matrix behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from circuiteval import catalogue
from circuiteval.core import Schema, listed, note, note_method, note_set_aside
from circuiteval.engine.ablations.methods import ablation_from
from circuiteval.protocols import (
    Defines,
    Findings,
    Inapplicable,
    ProtocolSpec,
    RunContext,
    RunKind,
    SettingsWords,
    TableFigure,
    Threshold,
    Undefined,
)
from circuiteval.protocols.framework.runs import damage, gap_sign, normalized
from circuiteval.protocols.specificity.contrast import KEEPS_ANSWER, Contrast, Side, least_of, run_together
from circuiteval.protocols.specificity.rivals import HOW, Pairs, Rivals, read_rivals
from circuiteval.results import Metric
from circuiteval.results.metric import NO_SCALE
from circuiteval.stats import with_interval
from circuiteval.stats.replicates import replicates_of

ABLATION = "counterfactual"
GATE = "SPEC.contrast"
REVERSE = "SPEC.reverse_contrast"
FEWEST_IN_SUBSET = 16


class Settings(Schema):
    threshold: float
    rivals: Pairs


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    context = _under_counterfactuals(context)
    rivals = read_rivals(context, settings.rivals)
    # The tasks share `baseline.prompts` between them.
    subset_size = max(context.baseline.prompts // (1 + len(rivals.usable)), FEWEST_IN_SUBSET)
    own = Side(context.circuit.name, context, subset_size)
    if own.no_scale == KEEPS_ANSWER and settings.rivals is None:
        raise Inapplicable(KEEPS_ANSWER)  # The run's other protocols may do without them.
    if own.no_scale:
        raise Undefined(own.no_scale)
    contrasts = [Contrast(own, each) for each in _solved(rivals, settings, subset_size)]
    as_rival = own.with_fewer(rivals.prompts_each)
    reverses = [Contrast(each.other, as_rival) for each in contrasts]
    run_together([*contrasts, *reverses])
    pairs = list(zip(contrasts, reverses, strict=True))
    threshold = findings.gates[GATE]

    nearest, reverse = min(pairs, key=lambda pair: pair[0].value)
    rival = nearest.other.name
    gate = _add(findings, least_of(contrasts, GATE, threshold), nearest, f"that {rival} lacks")
    if doubt := _doubt(gate, contrasts, rivals, settings):
        findings.mark_uninformative(GATE, doubt)
    if reverse.unshared:
        _add(findings, least_of([reverse], REVERSE, None), reverse, f"of {rival} that the circuit lacks")
    else:
        findings.undefined(REVERSE, f"The circuit holds every member of {rival}, so none is unshared.")

    findings.tables["matrix"] = pd.DataFrame(row for pair in pairs for row in _matrix_rows(*pair))
    findings.tables["rivals"] = table = pd.DataFrame(_rival_row(*pair, threshold) for pair in pairs)
    if dissociated := table["rival"][table["doubly_dissociated"]].tolist():
        findings.reading = f"doubly dissociated from {listed(dissociated)}"
    note_method(*(_describe(*pair) for pair in pairs))


def _under_counterfactuals(context: RunContext) -> RunContext:
    ablation = ablation_from(catalogue.option("ablation", ABLATION))
    return context if context.ablation.key == ablation.key else replace(context, ablation=ablation)


def _solved(rivals: Rivals, settings: Settings, subset_size: int) -> list[Side]:
    """Return the rivals on whose tasks damage has a scale, and note why any other rival was left out."""
    sides = []
    unsolved = []
    for name, context, notes in rivals.usable:
        side = Side(name, context, subset_size)
        if side.no_scale:
            unsolved.append(f"The rival {name} was left out. {side.no_scale}")
            note_set_aside(unsolved[-1], f"The rival {name} was left out, as damage to its task had no scale.")
        else:
            sides.append(side)
            note(*notes)
    if not sides and settings.rivals is None:
        raise Inapplicable(f"The model can do no task of a built-in rival. {HOW}")
    if not sides:
        raise Undefined(" ".join(unsolved))
    for reason in rivals.left_out.values():
        note_set_aside(reason)
    for name in rivals.own_task if settings.rivals else ():
        note_set_aside(f"The rival {name} was left out, as its task is the circuit's own.")
    return sides


def _add(findings: Findings, metric: Metric, contrast: Contrast, whose: str) -> Metric:
    """Add a contrast, with a note on its two damages."""
    findings.replicates[metric.id] = replicates_of(
        contrast.statistic, contrast.sample, contrast.resampled, smooth=False
    )
    own, other = (f"{round(100 * each)}%".replace("-", "−") for each in contrast.damages)
    members = contrast.circuit.graph.counted(contrast.unshared)
    text = f"Removing the {members} {whose} costs {own} of their task and {other} of the other ({ABLATION} ablation)."
    return findings.add(replace(metric, note=text))


def _doubt(gate: Metric, contrasts: Sequence[Contrast], rivals: Rivals, settings: Settings) -> str | None:
    """Return why the default rivals leave the gate's verdict in doubt, if they do."""
    if gate.verdict == "pass" and rivals.covering:
        return f"But {listed(rivals.covering)} holds every member of the circuit, so it has no contrast with that."
    failed = [each.other.name for each in contrasts if each.value < settings.threshold]
    is_placed = settings.rivals or rivals.own_task or contrasts[0].own.context.task_name
    if len(failed) == 1 and not is_placed:
        return (
            f"It fails against {failed[0]} alone, whose task may be the prompts' own in other words. Name theirs as "
            "circuit.task, or run specificity with protocol.rivals."
        )
    return None


def _matrix_rows(contrast: Contrast, reverse: Contrast) -> Iterator[dict[str, object]]:
    """Yield a row for each of the two circuits, on its own task and then on the other's."""
    for each in (contrast, reverse):
        for side, unshared in zip(each.sides, each.runs, strict=True):
            context = side.context
            column = partial(with_interval, rows=context.sample, seed=context.seed)
            (alone,) = context.runs([each.circuit], RunKind.CIRCUIT, runner=side.runner(each.circuit.graph))
            no_scale = None if gap_sign(alone, context.sample, context.seed) > 0 else NO_SCALE
            row: dict[str, object] = {"rival": contrast.other.name, "circuit": each.own.name, "task": side.task}
            yield (
                row
                | {"is_rival": each is reverse, "own_task": side is each.own, "n": len(context.prompts)}
                | {"members": len(each.circuit), "unshared": len(each.unshared)}
                | column("faithfulness", partial(normalized, alone), undefined_reason=no_scale)
                | column("damage", partial(damage, side.knockouts([each.circuit])[0]))
                | column("damage_unshared", partial(damage, unshared), undefined_reason=_no_members(each))
            )


def _rival_row(contrast: Contrast, reverse: Contrast, threshold: Threshold) -> dict[str, object]:
    row: dict[str, object] = {"rival": contrast.other.name, "task": contrast.other.task}
    for name, each in (("contrast", contrast), ("reverse_contrast", reverse)):
        row |= with_interval(name, each.statistic, each.sample, each.own.context.seed, _no_members(each))
    return row | {"doubly_dissociated": _are_dissociated(contrast, reverse, threshold)}


def _are_dissociated(contrast: Contrast, reverse: Contrast, threshold: Threshold) -> bool:
    """Tell whether both contrasts pass. If random sets pass one too, that shows nothing, and a caveat says so."""
    if not all(each.unshared and threshold.passes(each.value) for each in (contrast, reverse)):
        return False
    for each in (contrast, reverse):
        if reason := least_of([each], GATE, threshold).why_uninformative:
            whose = "the rival's" if each is reverse else "the circuit's"
            note(f"Both contrasts with {contrast.other.name} pass, but {whose} is uninformative. {reason}")
            return False
    return True


def _no_members(contrast: Contrast) -> str | None:
    return None if contrast.unshared else "No member is unshared."


def _describe(contrast: Contrast, reverse: Contrast) -> str:
    """Return the methods' sentence about a rival."""
    rival = contrast.other.context
    source = f"{rival.circuit.source}; " if rival.circuit.source else ""
    sentence = (
        f"The rival {contrast.other.name} ({source}hash {rival.circuit.digest}) had "
        f"{rival.graph.counted(rival.selection)}, and {len(rival.prompts)} prompts (hash {rival.prompts.digest})"
    )
    dropped = sorted({*contrast.dropped_positions, *reverse.dropped_positions})
    return sentence + (f"; members at {listed(dropped)} counted at every position." if dropped else ".")


def check(context: RunContext, settings: Settings) -> None:
    read_rivals(_under_counterfactuals(context), settings.rivals)


PROTOCOL = ProtocolSpec(
    id="specificity",
    title="SPEC: specificity",
    question="Does the circuit serve this task, and not others?",
    shows="what the circuit doesn't share with a rival matters more to its own task than to the rival's",
    does_not_show="anything of other tasks, or that the shared members are specific",
    method="For specificity, we knocked out the circuit's members that a rival circuit of another task ablates, on "
    "both tasks and always with each prompt's counterfactual. Damage was the fall in LD over the fall that the "
    "counterfactuals give the whole model, and the contrast was the damage to the circuit's task minus that to the "
    "rival's, for the rival where it was least. The reverse contrast was the same for that rival's members. The two "
    "tasks' prompts were resampled independently. With several rivals, an interval ran from the least lower end to "
    "the least Bonferroni-corrected upper end, and each random set took its own least contrast.",
    evidence="intervention",
    run=run,
    settings=Settings,
    gates=lambda s: {GATE: Threshold(s.threshold)},
    bundles=("all",),
    ablation=ABLATION,
    check=check,
    claims={GATE: Defines("specific")},
    nouns={GATE: "that contrast"},
    settings_words=SettingsWords(told=["rivals"]),
    figures=[TableFigure("matrix", "rivals.damage", "faithfulness")],
)
