"""Causal trace (Meng et al. 2022): at which token and layer is an answer recalled?"""

import re
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import quoted
from circuiteval.core.limits import MOST_RUNS
from circuiteval.core.schema import UserText
from circuiteval.engine import analyses
from circuiteval.facts.chat import ChatSettings
from circuiteval.facts.datasets import Fact
from circuiteval.facts.tokens import subject_tokens
from circuiteval.models.token_labels import token_labels
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.asking import asked_with
from circuiteval.protocols.evals.steps import story_of, subject_in
from circuiteval.protocols.follow_ups.cases import CaseSettings, asking_of_flags, given_facts, worst_flags
from circuiteval.protocols.follow_ups.peaks import LEVEL, STANDS_OUT
from circuiteval.protocols.follow_ups.recall import RECALL, UNDEFINED, Patch, patch_from_anchor
from circuiteval.protocols.follow_ups.traced import KINDS, NO_LOSS, Traced
from circuiteval.results import Flag
from circuiteval.stats import Resample

AFTER = "consistency"


class Settings(ChatSettings, CaseSettings):
    prompt: UserText | None
    answer: UserText | None
    subject: UserText | None
    anchor: UserText | None
    noise: float = Field(ge=0)
    draws: int = Field(ge=1, le=MOST_RUNS)
    window: float = Field(gt=0, le=1)
    min_loss: float = Field(ge=0.001, lt=1)
    min_recovery: float = Field(gt=0, le=1)


def check(context: RunContext, settings: Settings) -> list[Fact]:
    return given_facts(asked_with(context, settings), settings, ("prompt", "answer", "subject", "anchor"), AFTER)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    given = check(context, settings)
    facts = given or [_flagged(row) for row in worst_flags(context, settings, AFTER)]
    asking = settings.asking if given else asking_of_flags(context, settings, AFTER)
    context = asked_with(context, asking)
    answers, sd = Answers(context, facts), settings.noise * analyses.trace.embedding_sd(context.engine)
    every: list[Traced] = []
    words: list[dict[str, Any]] = []
    patches: dict[int, Patch] = {}
    for case, fact in enumerate(facts, 1):
        subject, both = fact.subject, []
        for role, prompt in (("anchor", fact.anchor), ("prompt", fact.prompt)):
            if prompt is None:
                continue
            completion = answers.completion(fact, prompt)
            about: dict[str, Any] = {"case": case, "role": role}
            if not subject_in(prompt, subject):
                tried = _noise_each_word(context, settings, prompt, completion, sd)
                subject = min((each for each in tried if each["candidate"]), key=lambda each: each["noised"])["word"]
                words += [about | each for each in tried]
            about |= {"prompt": prompt, "answer": answers.text(fact), "subject": subject}
            both.append(_traced(context, settings, about, completion, sd))
        every += both
        text = both[0].in_words()
        if fact.anchor:
            is_right = partial(answers.is_right, fact)
            patches[case] = patch_from_anchor(context, both[0], both[1], is_right, settings.min_recovery)
            text = f"The anchor {text} Under {quoted(fact.prompt)}, {patches[case].text}"
        own = {"prompt": fact.prompt, "answer": fact.answer, "subject": fact.subject, "anchor": fact.anchor}
        repeat = settings.for_case(**own, **asking.model_dump())
        findings.flags.append(Flag(text, repeat=repeat, story=None if given else story_of(AFTER, fact.row), case=case))

    if patches:
        _report_maps(findings, "anchor_", [each for each in every if each.about["role"] == "anchor"], settings.draws)
        _report_patches(findings, patches)
    _report_maps(findings, "", [each for each in every if each.about["role"] == "prompt"], settings.draws)
    # A failed paraphrase often has nothing to recover, and its undefined peaks mustn't head the views.
    findings.metrics.sort(key=lambda metric: metric.value is None)
    findings.method = PROTOCOL.method + asking.method
    findings.tables["prompts"] = pd.DataFrame(each.summary() for each in every)
    findings.tables["cells"] = pd.DataFrame(row for each in every for row in each.cells())
    if words:
        findings.tables["words"] = pd.DataFrame(words)
        findings.method_notes.append(
            "Where no subject was given, it was taken to be the word whose noise hurt most, the last word aside."
        )


def _flagged(row: dict[Any, Any]) -> Fact:
    answer, subject = row["answer"] if row["answer_given"] else None, subject_in(row["prompt"], row["subject"])
    return Fact(row["prompt"], answer, subject, anchor=row["anchor"], row=row["row"])


def _noise_each_word(
    context: RunContext, settings: Settings, prompt: str, completion: "analyses.scoring.Completion", sd: float
) -> list[dict[str, Any]]:
    found = re.findall(r"\w+(?:[-.]\w+)*", prompt) or prompt.split()
    rows = []
    for word in dict.fromkeys(found):
        tokens = subject_tokens(context.tokenizer, prompt, word)
        noisy = analyses.trace.with_noise(context.engine, completion, tokens, sd, settings.draws, context.seed)
        noised = analyses.trace.noised_probability(context.engine, noisy)
        # The answer is read at the last word, so noise there hurts whatever the word means.
        rows.append({"word": word, "noised": noised.mean(), "candidate": word != found[-1] or len(set(found)) == 1})
    return rows


def _traced(
    context: RunContext, settings: Settings, about: dict[str, Any], completion: "analyses.scoring.Completion", sd: float
) -> Traced:
    subject = subject_tokens(context.tokenizer, about["prompt"], about["subject"])
    window = max(1, round(settings.window * context.model_info.n_layers))
    noised = analyses.trace.with_noise(context.engine, completion, subject, sd, settings.draws, context.seed)
    done = analyses.trace.trace(context.engine, noised, subject[0], window)
    tokens = token_labels(context.tokenizer, completion.prompt)
    return Traced(about | {"window": window}, completion, tokens, subject, done, settings.min_loss)


def _report_maps(findings: Findings, prefix: str, traced: list[Traced], draws: int) -> None:
    def peak(kind: str, resample: Resample) -> np.ndarray:
        return np.mean([each.highest(kind, resample) for each in counted], axis=0)

    def mlp0(resample: Resample) -> np.ndarray:
        return np.mean([each.mlp0(resample) for each in counted], axis=0)

    hurt = [each for each in traced if each.hurt]
    counted, stem = hurt or traced, f"causal_trace.{prefix}"
    note = "The answer's probability, with an interval over the noise draws."
    if len(traced) > 1:
        which = "anchors" if prefix else "prompts, without their anchors"
        note += f" It is the mean of {len(counted)} of the {len(traced)} traced {which}."
    blocked = None if hurt else f"{NO_LOSS}. Check protocol.subject, protocol.answer and protocol.noise."
    why_not = {
        kind: blocked if kind in traced[0].kinds else f"This model has no {name} outputs to restore."
        for kind, name in KINDS.items()
    }
    for kind, name in KINDS.items():
        peaks = 0 if why_not[kind] else sum(each.peak(kind) is not None for each in counted)
        flat = None if peaks else f"The {name} map has no peak: no site {STANDS_OUT}."
        # A mean over only the maps that have a peak would be too high.
        some = f" Only {peaks} of these have a peak; the others give their best site." if peaks < len(counted) else ""
        findings.estimate(
            f"{stem}{kind}_peak", partial(peak, kind), draws, blocked=why_not[kind] or flat, note=note + some
        )
    findings.estimate(f"{stem}mlp0", mlp0, draws, blocked=why_not["mlp"], note=note)
    noised = np.mean([each.trace.noised for each in counted], axis=0)
    findings.estimate(f"{stem}noised", lambda resample: resample.mean(noised), draws, note=note)
    findings.exact(f"{stem}clean", float(np.mean([each.trace.clean for each in counted])))


def _report_patches(findings: Findings, patches: dict[int, Patch]) -> None:
    rows = [{"case": case, "failed": each.verdict, **each.figures} for case, each in patches.items()]
    findings.tables["patches"] = pd.DataFrame(rows)
    if told := [each.verdict == RECALL for each in patches.values() if each.verdict != UNDEFINED]:
        note = f"In {sum(told)} of {len(told)} cases, the anchor's MLP outputs bring the answer back."
        findings.exact("causal_trace.recall_failed", float(np.mean(told)), n=len(told), note=note)
    else:
        findings.undefined("causal_trace.recall_failed", f"In case {min(patches)}, {patches[min(patches)].text}")


PROTOCOL = eval_spec(
    id="causal_trace",
    title="Causal trace: where an answer is recalled",
    question="Which token and layer bring the answer back when the subject is noised?",
    shows="which states suffice to carry the subject to the answer",
    does_not_show="that the fact is stored only there, or that editing there would change it",
    method="The causal trace (Meng et al. 2022) adds Gaussian noise to the subject's embeddings, restores one token's "
    "residual stream at one layer, or its MLP or attention outputs over a window of layers, and gives the answer's "
    "probability, averaged over the noise draws. MLP 0 is restored alone, and is in no window. A map's best site is "
    f"its peak only if it {STANDS_OUT} (one-sided t-test, p < {LEVEL}). Where a prompt fails and its anchor doesn't, "
    "the anchor's MLP outputs at the subject are copied into the prompt, without noise: those of its peak there, or "
    "else all but MLP 0's. Recall is said to have failed if the greedy completion is then right, or a set share of the "
    "lost probability returns.",
    version=3,
    evidence="intervention",
    run=run,
    settings=Settings,
    follows=(AFTER,),
    check=check,
    order=4,
)
