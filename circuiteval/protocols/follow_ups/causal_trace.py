"""Causal trace (Meng et al. 2022): at which token and layer is an answer recalled?"""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import note_method, quoted
from circuiteval.core.limits import MOST_RUNS
from circuiteval.core.schema import UserText
from circuiteval.engine import analyses
from circuiteval.facts import Fact, subject_in, subject_tokens
from circuiteval.models.token_labels import token_labels
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals import Grader, eval_words, with_chat
from circuiteval.protocols.follow_ups.cases import FactCaseSettings, facts_to_follow, given_facts
from circuiteval.protocols.follow_ups.traced import KINDS, LEVEL, NO_LOSS, STANDS_OUT, TracedPrompt, patch_from_anchor
from circuiteval.results import Flag
from circuiteval.stats import Resample

SCAN = "consistency"
GUESSED = "Where no subject was given, it was taken to be the word whose noise hurt most, the last word aside."


class Settings(FactCaseSettings):
    subject: UserText | None
    anchor: UserText | None
    noise: float = Field(ge=0)
    draws: int = Field(ge=1, le=MOST_RUNS)
    window: float = Field(gt=0, le=1)
    min_loss: float = Field(ge=0.001, lt=1)
    min_recovery: float = Field(gt=0, le=1)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    facts, settings = facts_to_follow(context, settings, SCAN)
    context = with_chat(context, settings)
    grader = Grader(context, facts)
    tracer = Tracer(context, settings, grader, settings.noise * analyses.trace.embedding_sd(context.engine))
    every = []
    patches = []
    for case, fact in enumerate(facts, 1):
        traced = tracer.trace(case, fact)
        every += traced
        text = traced[0].in_words()
        if fact.anchor:
            is_right = partial(grader.is_right, fact)
            clause, row = patch_from_anchor(context, traced[0], traced[1], is_right, settings.min_recovery)
            patches.append({"case": case, "clause": clause, **row})
            text = f"The anchor {text} Under {quoted(fact.prompt)}, {clause}"
        findings.flags.append(Flag(text, repeat=settings.for_fact(fact), story=fact.story, case=case))

    if patches:
        _report_maps(findings, "anchor_", [each for each in every if each.role == "anchor"], settings.draws)
        _report_patches(findings, pd.DataFrame(patches))
    _report_maps(findings, "", [each for each in every if each.role == "prompt"], settings.draws)
    # A failed paraphrase often has nothing to recover, and its undefined peaks mustn't head the views.
    findings.metrics.sort(key=lambda metric: metric.value is None)
    findings.method = PROTOCOL.method + settings.chat_sentence
    findings.tables["prompts"] = pd.DataFrame(each.summary() for each in every)
    findings.tables["cells"] = pd.DataFrame(row for each in every for row in each.cells())
    if tracer.words_tried:
        findings.tables["words"] = pd.DataFrame(tracer.words_tried)
        note_method(GUESSED)


@dataclass
class Tracer:
    """Traces facts with one run's settings, and guesses the subjects that aren't given."""

    context: RunContext
    settings: Settings
    grader: Grader
    sd: float  # of the noise
    words_tried: list[dict[str, Any]] = field(default_factory=list)  # the rows of the table `words`

    def trace(self, case: int, fact: Fact) -> list[TracedPrompt]:
        """Trace the fact's anchor, if it has one, and then its prompt."""
        tokenizer = self.context.tokenizer
        window = max(1, round(self.settings.window * self.context.model_info.n_layers))
        subject = fact.subject
        traced = []
        for role, prompt in (("anchor", fact.anchor), ("prompt", fact.prompt)):
            if prompt is None:
                continue
            completion = self.grader.completion(fact, prompt)
            subject = subject_in(prompt, subject) or self._guess_subject(case, role, prompt, completion)
            at = subject_tokens(tokenizer, prompt, subject)
            trace = analyses.trace.trace(self.context.engine, self._noised(completion, at), at[0], window)
            about = (case, role, prompt, self.grader.answer_text(fact), subject, window)
            tokens = token_labels(tokenizer, completion.prompt)
            traced.append(TracedPrompt(*about, completion, tokens, at, trace, self.settings.min_loss))
        return traced

    def _guess_subject(self, case: int, role: str, prompt: str, completion: "analyses.scoring.Completion") -> str:
        """Return the word whose noise lowers the answer's probability most."""
        words = re.findall(r"\w+(?:[-.]\w+)*", prompt) or prompt.split()
        rows: list[dict[str, Any]] = []
        for word in dict.fromkeys(words):
            noised = self._noised(completion, subject_tokens(self.context.tokenizer, prompt, word))
            probability = analyses.trace.noised_probability(self.context.engine, noised).mean()
            # The answer is read at the last word, so noise there hurts whatever the word means.
            candidate = word != words[-1] or len(set(words)) == 1
            rows.append({"case": case, "role": role, "word": word, "noised": probability, "candidate": candidate})
        self.words_tried += rows
        return str(min((row for row in rows if row["candidate"]), key=lambda row: row["noised"])["word"])

    def _noised(self, completion: "analyses.scoring.Completion", tokens: tuple[int, ...]) -> "analyses.trace.Noised":
        engine = self.context.engine
        return analyses.trace.with_noise(engine, completion, tokens, self.sd, self.settings.draws, self.context.seed)


def _report_maps(findings: Findings, prefix: str, traced: list[TracedPrompt], draws: int) -> None:
    """Report the maps' peaks, averaged over the prompts that the noise hurts."""

    def peak(kind: str, resample: Resample) -> np.ndarray:
        return np.mean([each.highest(kind, resample) for each in counted], axis=0)

    def mlp0(resample: Resample) -> np.ndarray:
        return np.mean([each.mlp0(resample) for each in counted], axis=0)

    hurt = [each for each in traced if each.hurt]
    counted = hurt or traced
    stem = f"causal_trace.{prefix}"
    note = "The answer's probability, with an interval over the noise draws."
    if len(traced) > 1:
        which = "anchors" if prefix else "prompts, without their anchors"
        note += f" It is the mean of {len(counted)} of the {len(traced)} traced {which}."
    no_loss = None if hurt else f"{NO_LOSS}. Check protocol.subject, protocol.answer and protocol.noise."
    why_not = {}
    for kind, name in KINDS.items():
        why_not[kind] = no_loss if kind in traced[0].kinds else f"This model has no {name} outputs to restore."
        peaks = 0 if why_not[kind] else sum(each.peak(kind) is not None for each in counted)
        flat = None if peaks else f"The {name} map has no peak: no site {STANDS_OUT}."
        # A mean over only the maps that have a peak would be too high.
        some = f" Only {peaks} of these have a peak; the others give their best site." if peaks < len(counted) else ""
        reason = why_not[kind] or flat
        findings.estimate(f"{stem}{kind}_peak", partial(peak, kind), draws, undefined_reason=reason, note=note + some)
    findings.estimate(f"{stem}mlp0", mlp0, draws, undefined_reason=why_not["mlp"], note=note)
    noised = np.mean([each.trace.noised for each in counted], axis=0)
    findings.estimate(f"{stem}noised", lambda resample: resample.mean(noised), draws, note=note)
    findings.exact(f"{stem}clean", float(np.mean([each.trace.clean for each in counted])))


def _report_patches(findings: Findings, patches: pd.DataFrame) -> None:
    findings.tables["patches"] = patches.drop(columns="clause")
    if len(failed := patches.loc[patches["failed"] != "undefined", "failed"] == "recall"):
        note = f"In {failed.sum()} of {len(failed)} cases, the anchor's MLP outputs bring the answer back."
        findings.exact("causal_trace.recall_failed", failed.mean(), n=len(failed), note=note)
    else:
        findings.undefined("causal_trace.recall_failed", f"In case {patches['case'][0]}, {patches['clause'][0]}")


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
    settings_words=eval_words(
        "The noise had {noise} times the embeddings' SD and was drawn {draws} times, and the window spanned "
        "{window:percent} of the depth.",
        "A peak was reported only if the noise took at least {min_loss:percent} of the answer's probability.",
        "The share that had to return was {min_recovery:percent}.",
    ),
    figures=[TableFigure("prompts", "follow_ups.traces")],
    run=run,
    settings=Settings,
    follows=(SCAN,),
    check=partial(given_facts, scan=SCAN),
    order=4,
)
