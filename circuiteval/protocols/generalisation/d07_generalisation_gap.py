from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import Schema, note_set_aside
from circuiteval.prompts import MIN_GROUP
from circuiteval.protocols import Companion, Comparison, Defines, Findings, RunContext, RunKind, Undefined, ablated_spec
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, gap_sign, ld_ratio, normalized
from circuiteval.protocols.framework.spec import SettingsWords
from circuiteval.protocols.generalisation.padding import KINDS, pad_prompts
from circuiteval.results.metric import NO_SCALE, NON_NEGATIVE, Threshold
from circuiteval.stats import Resample, Sample, observed, with_interval

GATE = "D07.generalization_gap"
COMPANION = "D07.normalized_padded"
Padding = Annotated[str, Field(pattern=r"^\S(.*\S)?$")]
RunsByPadding = dict[str, Runs]  # by kind of padding, and "plain"; on the same prompts, in the same order


class Settings(Schema):
    threshold: float
    faithfulness_padded: float
    overshoot: float
    lead_ins: list[Padding] = Field(min_length=1)
    appended: list[Padding] = Field(min_length=1)


def furthest_from(ideal: float, by_padding: list[np.ndarray]) -> np.ndarray:
    """Return, for each resample, the value of the padding that lies furthest from the ideal."""
    values = np.stack(by_padding)
    return np.take_along_axis(values, np.abs(values - ideal).argmax(axis=0)[None], axis=0)[0]


def gap(kind: str, runs: RunsByPadding, resample: Resample) -> np.ndarray:
    """Return how much one kind of padding lowers the ratio of the circuit-only LD to the full LD."""
    return ld_ratio(runs["plain"], resample) - ld_ratio(runs[kind], resample)


def signed_gap(runs: RunsByPadding, resample: Resample) -> np.ndarray:
    return furthest_from(0, [gap(kind, runs, resample) for kind in KINDS])


def lower_ratio(runs: RunsByPadding, resample: Resample) -> np.ndarray:
    return np.min([ld_ratio(runs[kind], resample) for kind in KINDS], axis=0)


def padded_faithfulness(runs: RunsByPadding, resample: Resample) -> np.ndarray:
    """Return the faithfulness under the kind of padding that takes it further from 1."""
    return furthest_from(1, [normalized(runs[kind], resample) for kind in KINDS])


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    if context.undefined_reason:
        raise Undefined(context.undefined_reason)
    paddings = dict(zip(KINDS, (settings.lead_ins, settings.appended), strict=True))
    padded = pad_prompts(context.prompts, context.tokenizer, context.selection.position_names, paddings, context.seed)
    kept = padded.kept
    lost = len(context.prompts) - len(kept)
    if lost:
        why = f"Padding changes how {lost} of the prompts, or their counterfactuals, split into tokens, or is too long."
        if len(kept) < MIN_GROUP:
            raise Undefined(f"{why} Begin each prompt with a word that it shares with its counterfactual.")
        note_set_aside(f"{why} They are left out on both sides.")

    sets = [context.selection, *context.random_sets()]
    sample = context.sample.only(kept)
    fewer = np.flatnonzero(np.isin(kept, context.subset))
    own = {}
    empty = {}
    compared = {}
    for kind, (prompts, order) in {"plain": (None, kept), **padded.sets}.items():
        runs_of = partial(context.runs, runner=context.runner_for(prompts) if prompts else None)
        own[kind], empty[kind] = runs_of([context.selection, context.nothing], RunKind.CIRCUIT, on=order)
        which = f"the prompts with {kind} padding" if prompts else "the prompts that can be padded"
        if reason := cannot_do_task(own[kind].full["ld"], sample, context.seed, which):
            raise Undefined(reason)
        compared[kind] = runs_of(sets, RunKind.CIRCUIT, on=order[fewer])
    evidence = Comparison(own, sample, empty=empty, match=context.match)
    if len(fewer):
        on_fewer, *random = (dict(zip(compared, each, strict=True)) for each in zip(*compared.values(), strict=True))
        evidence = replace(evidence, random=random, subset=(on_fewer, len(fewer)))

    have_scale = all(gap_sign(own[kind], sample, context.seed) > 0 for kind in KINDS)
    no_scale = context.no_scale or (None if have_scale else NO_SCALE)
    findings.compare(GATE, lambda runs, resample: abs(signed_gap(runs, resample)), evidence)
    findings.compare(COMPANION, padded_faithfulness, evidence, undefined_reason=no_scale)
    findings.compare("D07.faithfulness_padded", lower_ratio, evidence)
    findings.compare("D07.signed_gap", signed_gap, evidence)
    for kind, runs in own.items():
        findings.estimate(f"D07.faithfulness_{kind}", partial(ld_ratio, runs), sample)

    findings.tables["paddings"] = pd.DataFrame(
        _padding_row(kind, text, own, sample, np.flatnonzero([used == text for used in texts]), context.seed)
        for kind, texts in padded.texts.items()
        for text in sorted(set(texts))
    )
    columns = {}
    for kind, (prompts, order) in padded.sets.items():
        columns[f"prompt_{kind}"] = np.array([prompts.items[i].prompt.text for i in order])
    for kind, runs in own.items():
        columns |= {f"ld_full_{kind}": runs.full["ld"], f"ld_circuit_{kind}": runs.circuit["ld"]}
    findings.tables["prompts"] = context.prompt_table(columns, on=kept)


def _padding_row(kind: str, text: str, own: RunsByPadding, sample: Sample, rows: np.ndarray, seed: int) -> dict:
    here = {name: runs.only(rows) for name, runs in own.items()}
    return {
        "kind": kind,
        "padding": text,
        "n": len(rows),
        "faithfulness_plain": observed(partial(normalized, here["plain"]), len(rows)),
        "faithfulness_padded": observed(partial(normalized, here[kind]), len(rows)),
        **with_interval("gap", partial(gap, kind, here), sample.only(rows), seed),
    }


PROTOCOL = ablated_spec(
    id="d07",
    title="D07: generalisation gap",
    question="Is the circuit as faithful when the prompts are padded with neutral text?",
    shows="the circuit's faithfulness is robust to the prompts' format",
    does_not_show="that it is robust to a change of meaning",
    method="The generalisation gap is the absolute change in the ratio of the circuit-only LD to the full LD "
    "when prompts and counterfactuals get a neutral lead-in, or a neutral sentence before the one that calls for the "
    "answer, whichever changes it more; ablation values are taken anew on the padded prompts. Its companion is the "
    "faithfulness on the padded prompts, under the padding that takes it further from 1.",
    validity="external",
    criterion="E1 replication",
    run=run,
    settings=Settings,
    gates=lambda s: {GATE: Threshold(high=s.threshold)},
    companions=lambda s: {COMPANION: Companion(GATE, Threshold(s.faithfulness_padded, s.overshoot, ideal=1))},
    order=12,
    claims={COMPANION: Defines("general")},
    ranges={GATE: NON_NEGATIVE},
    nouns={GATE: "the gap", COMPANION: "padded faithfulness", "D07.faithfulness_padded": "the padded ratio"},
    settings_words=SettingsWords(
        sentences=["The lead-ins were drawn from {lead_ins}, and the sentences from {appended}."],
        told=["faithfulness_padded", "overshoot"],
    ),
)
