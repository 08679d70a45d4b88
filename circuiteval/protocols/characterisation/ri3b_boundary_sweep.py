from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from circuiteval.circuits import Node
from circuiteval.core import InputError, Schema, note
from circuiteval.core.schema import UserPath
from circuiteval.protocols import Companion, Comparison, Findings, RunContext, SettingsWords, TableFigure, Threshold
from circuiteval.protocols.characterisation import heads
from circuiteval.protocols.framework.corpora import encode_texts, read_groups
from circuiteval.stats import Resample, Sample, mean_with_interval, observed, permutation_p, ratio

UNEVEN_LENGTHS = 1.15
NO_SCORES = "It reads attention's scores before the softmax, and this model's attention doesn't show them."


class Settings(Schema):
    threshold: float
    categories: UserPath | None


def read_inputs(context: RunContext, settings: Settings) -> dict[str, list[str]]:
    categories = read_groups(settings.categories, "ri3b_categories.yaml")
    if len(categories) < 2:
        raise InputError("RI3b compares categories, and its file has only one. Give two or more.")
    encode_texts([text for texts in categories.values() for text in texts], context.tokenizer)
    return categories


def contrast(member: np.ndarray, activation: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the largest category mean over the smallest."""
    means = resample.mean_where(activation, member)
    return ratio(means.max(axis=1), means.min(axis=1))


def best_head(member: np.ndarray, readings: np.ndarray) -> tuple[str, np.ndarray]:
    """Return the head with the highest contrast, in words, and its readings.

    No set of heads does better, since a ratio of sums can't exceed the largest ratio of their terms.
    """
    by_head = readings.reshape(len(readings), -1).T
    contrasts = [observed(partial(contrast, member, each), len(each)) for each in by_head]
    best = int(np.argmax(np.nan_to_num(contrasts, nan=np.inf)))
    return f"the best single head ({Node(*divmod(best, readings.shape[2]))})", by_head[best]


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    categories = read_inputs(context, settings)
    sentences = [text for texts in categories.values() for text in texts]
    category = np.repeat(np.arange(len(categories)), [len(texts) for texts in categories.values()])
    member = category[:, None] == np.arange(len(categories))
    n = len(sentences)
    read = heads.read_texts(context, sentences)
    sample = Sample.of_texts(sentences)
    by_category = sample.within(category)

    def measured(readings: np.ndarray) -> Comparison[np.ndarray]:
        evidence = heads.for_each_set(context, lambda each: heads.in_set(readings, each).mean(axis=1), by_category)
        return replace(evidence, ceiling=best_head(member, readings))

    scores = measured(heads.require_all(read.mean_abs_score, NO_SCORES))
    off_first = measured(read.off_first)
    statistic = partial(contrast, member)
    silent = "One category's activation is about 0, so there is no ratio."
    gate = findings.compare("RI3b.boundary_sweep", statistic, scores, why_undefined=silent)
    if gate.value is not None:
        p = permutation_p(lambda values: observed(partial(statistic, values), n), scores.own, sample, context.seed)
        findings.exact("RI3b.permutation_p", p, n=n)
    findings.compare("RI3b.off_first_ratio", statistic, off_first, why_undefined=silent)
    lengths = np.array([len(tokens) for tokens in encode_texts(sentences, context.tokenizer)])
    if (uneven := observed(partial(contrast, member, lengths), n)) > UNEVEN_LENGTHS:
        note(f"The categories aren't matched in length: one's sentences are {uneven:.2f} times as long.")

    ranking = pd.DataFrame(
        {"category": name, "n": int(inside.sum())}
        | mean_with_interval("activation", scores.own[inside], context.seed, sample.only(inside))
        | {"off_first": off_first.own[inside].mean()}
        for name, inside in zip(categories, member.T, strict=True)
    )
    findings.tables["categories"] = ranking.sort_values("activation", ascending=False, ignore_index=True)
    names = [list(categories)[index] for index in category]
    findings.tables["sentences"] = pd.DataFrame({"sentence": sentences, "category": names, "activation": scores.own})


PROTOCOL = heads.protocol_spec(
    id="ri3b",
    title="RI3b: boundary sweep",
    question="Does the circuit respond much more to one category of sentence than to another?",
    shows="the circuit responds differently to different categories of sentence",
    does_not_show="what causes the difference",
    method="The boundary sweep is the ratio of the largest to the smallest category mean of the circuit's absolute "
    "pre-softmax attention scores from the last token. Its companion is the same ratio for the attention that "
    "isn't paid to the first token.",
    validity="internal",
    criterion="construct boundary",
    version=2,
    run=run,
    settings=Settings,
    gates=lambda s: {"RI3b.boundary_sweep": Threshold(s.threshold)},
    companions=lambda s: {"RI3b.off_first_ratio": Companion("RI3b.boundary_sweep", Threshold(s.threshold))},
    check=read_inputs,
    order=18,
    nouns={"RI3b.boundary_sweep": "the ratio", "RI3b.off_first_ratio": "the ratio without the first token"},
    settings_words=SettingsWords(sentences=["The categories came from {categories:file}."]),
    figures=[TableFigure("categories", "curves.categories")],
)
