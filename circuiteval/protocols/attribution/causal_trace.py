"""Causal trace (Meng et al. 2022): at which token and layer is an answer recalled?"""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.engine import analyses
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.attribution.cases import CaseSettings, given_facts, worst_flags
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.datasets import Fact
from circuiteval.protocols.evals.phrases import subject_spans
from circuiteval.protocols.evals.tokens import tokens_in
from circuiteval.results import Flag
from circuiteval.stats import Resample

AFTER = "consistency"
KINDS = {"mlp": "MLP", "attention": "attention", "residual": "residual"}
NO_LOSS = "Noise on the subject hardly lowers the answer's probability, so there is nothing to recover"


class Settings(CaseSettings):
    prompt: str | None
    answer: str | None
    subject: str | None
    anchor: str | None
    noise: float = Field(ge=0)
    draws: int = Field(ge=1)
    window: float = Field(gt=0, le=1)
    min_loss: float = Field(ge=0.001, lt=1)


@dataclass(frozen=True)
class Traced:
    about: dict[str, Any]  # the columns that name it in a table
    tokens: list[str]
    subject: tuple[int, ...]
    trace: "analyses.trace.Trace"
    hurt: bool

    @property
    def kinds(self) -> dict[str, str]:
        """Those of `KINDS` that the model has."""
        return {kind: name for kind, name in KINDS.items() if kind in self.trace.restored}

    def candidates(self, kind: str) -> np.ndarray:
        """The tokens at which a peak is sought. The last one's stream recovers everything by construction."""
        tokens = np.arange(self.subject[0], len(self.tokens))
        return tokens[:-1] if kind == "residual" and len(tokens) > 1 else tokens

    def peak(self, kind: str, resample: Resample) -> np.ndarray:
        """Sought anew in each resample of the noise draws."""
        cells = self.trace.restored[kind][:, self.candidates(kind)]
        return resample.mean(cells.reshape(len(cells), -1)).max(axis=1)

    def site(self, kind: str) -> tuple[int, int]:
        means = self.trace.restored[kind].mean(0)[self.candidates(kind)]
        row, layer = np.unravel_index(means.argmax(), means.shape)
        return int(self.candidates(kind)[row]), int(layer)


def check(context: RunContext, settings: Settings) -> list[Fact]:
    return given_facts(context, settings, ("prompt", "answer", "subject", "anchor"), AFTER)


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    facts = check(context, settings) or [_flagged(row) for row in worst_flags(context, settings, AFTER)]
    answers, sd = Answers(context, facts), settings.noise * analyses.trace.embedding_sd(context.engine)
    every: list[Traced] = []
    words: list[dict[str, Any]] = []
    for case, fact in enumerate(facts, 1):
        subject, both = fact.subject, []
        for role, prompt in (("anchor", fact.anchor), ("prompt", fact.prompt)):
            if prompt is None:
                continue
            completion = answers.completion(fact, prompt)
            about: dict[str, Any] = {"case": case, "role": role}
            if not (subject and subject_spans(prompt, subject)):
                tried = _noise_each_word(context, settings, prompt, completion, sd)
                subject = min((each for each in tried if each["candidate"]), key=lambda each: each["noised"])["word"]
                words += [about | each for each in tried]
            about |= {"prompt": prompt, "answer": answers.text(fact), "subject": subject}
            both.append(_traced(context, settings, about, completion, sd))
        every += both
        text = " Its anchor: ".join(map(_in_words, reversed(both)))
        repeat = settings.for_case(prompt=fact.prompt, answer=fact.answer, subject=fact.subject, anchor=fact.anchor)
        findings.flags.append(Flag(text, repeat=repeat))

    _metrics(findings, [each for each in every if each.about["role"] == "prompt"], settings.draws)
    findings.tables["prompts"] = pd.DataFrame(map(_summary, every))
    findings.tables["cells"] = pd.DataFrame(row for each in every for row in _cells(each))
    if words:
        findings.tables["words"] = pd.DataFrame(words)
        findings.caveats.append(
            "Where no subject was given, it is the one word whose noise hurts most, the last word aside. "
            "The table causal_trace.words has each word's effect; protocol.subject sets another."
        )


def _flagged(row: dict[Any, Any]) -> Fact:
    fact = Fact(row["prompt"], row["answer"] if row["answer_given"] else None, anchor=row["anchor"])
    named = row["subject"] and subject_spans(fact.prompt, row["subject"])
    return replace(fact, subject=row["subject"]) if named else fact


def _noise_each_word(
    context: RunContext, settings: Settings, prompt: str, completion: "analyses.scoring.Completion", sd: float
) -> list[dict[str, Any]]:
    found = re.findall(r"\w+(?:[-.]\w+)*", prompt) or prompt.split()
    rows = []
    for word in dict.fromkeys(found):
        tokens = tokens_in(context.tokenizer, prompt, subject_spans(prompt, word))
        noisy = analyses.trace.with_noise(context.engine, completion, tokens, sd, settings.draws, context.seed)
        noised = analyses.trace.noised_probability(context.engine, noisy)
        # The answer is read at the last word, so noise there hurts whatever the word means.
        rows.append({"word": word, "noised": noised.mean(), "candidate": word != found[-1] or len(set(found)) == 1})
    return rows


def _traced(
    context: RunContext, settings: Settings, about: dict[str, Any], completion: "analyses.scoring.Completion", sd: float
) -> Traced:
    subject = tokens_in(context.tokenizer, about["prompt"], subject_spans(about["prompt"], about["subject"]))
    window = max(1, round(settings.window * context.model_info.n_layers))
    noised = analyses.trace.with_noise(context.engine, completion, subject, sd, settings.draws, context.seed)
    done = analyses.trace.trace(context.engine, noised, subject[0], window)
    tokens = [context.tokenizer.text_of(token) for token in completion.prompt]
    hurt = bool(done.noised.mean() < (1 - settings.min_loss) * done.clean)
    return Traced(about | {"window": window}, tokens, subject, done, hurt)


def _metrics(findings: Findings, traced: list[Traced], draws: int) -> None:
    def peak(kind: str, resample: Resample) -> np.ndarray:
        return np.mean([each.peak(kind, resample) for each in counted], axis=0)

    hurt = [each for each in traced if each.hurt]
    counted = hurt or traced
    note = "The answer's probability, with an interval over the noise draws."
    if len(traced) > 1:
        note += f" It is the mean of {len(counted)} of the {len(traced)} traced prompts, without their anchors."
    blocked = None if hurt else f"{NO_LOSS}. Check protocol.subject, protocol.answer and protocol.noise."
    for kind, name in KINDS.items():
        why_not = blocked if kind in traced[0].kinds else f"This model has no {name} outputs to restore."
        findings.estimate(f"causal_trace.{kind}_peak", partial(peak, kind), draws, blocked=why_not, note=note)
    noised = np.mean([each.trace.noised for each in counted], axis=0)
    findings.estimate("causal_trace.noised", lambda resample: resample.mean(noised), draws, note=note)
    findings.exact("causal_trace.clean", float(np.mean([each.trace.clean for each in counted])))


def _summary(traced: Traced) -> dict[str, Any]:
    row = traced.about | {"clean": traced.trace.clean, "noised": traced.trace.noised.mean(), "has_peak": traced.hurt}
    for kind in traced.kinds:
        token, layer = traced.site(kind)
        values = {"peak": traced.trace.restored[kind][:, token, layer].mean(), "position": token, "layer": layer}
        row |= {f"{kind}_{name}": float(value) if traced.hurt else np.nan for name, value in values.items()}
    return row


def _cells(traced: Traced) -> list[dict[str, Any]]:
    return [
        {
            "case": traced.about["case"],
            "role": traced.about["role"],
            "kind": kind,
            "position": position,
            "token": traced.tokens[position],
            "in_subject": position in traced.subject,
            "layer": layer,
            "probability": probability,
        }
        for kind, restored in traced.trace.restored.items()
        for (position, layer), probability in np.ndenumerate(restored.mean(0))
    ]


def _in_words(traced: Traced) -> str:
    about, done = traced.about, traced.trace
    text = (
        f"{about['prompt']!r} gives {about['answer']!r} p = {done.clean:.2g}, and {done.noised.mean():.2g} with noise "
        f"on {about['subject']!r}."
    )
    if not traced.hurt:
        return f"{text} {NO_LOSS}."
    peaks = []
    for kind, name in traced.kinds.items():
        token, layer = traced.site(kind)
        value = done.restored[kind][:, token, layer].mean()
        peaks.append(f"{name} {value:.2g} at {traced.tokens[token]!r}, layer {layer}")
    return f"{text} Peaks: {'; '.join(peaks)}."


PROTOCOL = eval_spec(
    id="causal_trace",
    title="Causal trace: where an answer is recalled",
    question="Which token and layer bring the answer back when the subject is noised?",
    shows="which states suffice to carry the subject to the answer",
    does_not_show="that the fact is stored only there, or that editing there would change it",
    method="The causal trace (Meng et al. 2022) adds Gaussian noise to the subject's embeddings, restores one token's "
    "residual stream at one layer, or its MLP or attention outputs over a window of layers, and gives the answer's "
    "probability, averaged over the noise draws.",
    evidence="intervention",
    run=run,
    settings=Settings,
    follows=(AFTER,),
    check=check,
    order=4,
)
