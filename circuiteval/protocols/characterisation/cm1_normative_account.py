from functools import partial

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.circuits import Selection
from circuiteval.core import InputError, note
from circuiteval.core.limits import MOST_ITEMS
from circuiteval.core.schema import UserPath
from circuiteval.core.seeds import SetsFor
from circuiteval.protocols import Findings, RunContext, Sample, Schema, SettingsWords, Threshold
from circuiteval.protocols.characterisation import heads
from circuiteval.protocols.framework.corpora import contain_any, encode_texts, read_groups, read_lines
from circuiteval.stats import Resample, observed, permutation_p, ratio, with_interval

PERCENTILE = 75
NO_DIRECT_LOGITS = (
    "It reads the heads' direct logits, and this model's residual stream isn't a plain sum of what its heads and MLPs "
    "write, as when each layer norms the stream itself."
)


class Settings(Schema):
    separation: float
    rate_low: float
    rate_high: float
    percentile_sets: int = Field(ge=1, le=MOST_ITEMS)
    corpus: UserPath | None
    features: UserPath | None


def read_inputs(context: RunContext, settings: Settings) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return the sentences, and for each feature which of them have it."""
    sentences = read_lines(settings.corpus, "cm1_corpus.txt")
    encode_texts(sentences, context.tokenizer)
    features = read_groups(settings.features, "cm1_features.yaml")
    has = {name: contain_any(sentences, words) for name, words in features.items()}
    if absent := [name for name, found in has.items() if not found.any()]:
        raise InputError(f"No sentence of CM1's corpus has the feature {absent[0]!r}. Add some, or take it out.")
    return sentences, has


def largest_separation(has: np.ndarray, activation: np.ndarray, resample: Resample) -> np.ndarray:
    """Return the largest ratio of a feature's prevalence above the median activation to that in the rest."""
    high = resample.counts * (activation > resample.quantile(activation, 0.5)[:, None])
    above, below = (ratio(half @ has + 0.5, half.sum(axis=1, keepdims=True)) for half in (high, resample.counts - high))
    return (above / below).max(axis=1)


def correlation(x: np.ndarray, y: np.ndarray, resample: Resample) -> np.ndarray:
    def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return resample.mean(a * b) - resample.mean(a) * resample.mean(b)

    x = x - x.mean()
    y = y - y.mean()
    return ratio(covariance(x, y), np.sqrt(np.maximum(covariance(x, x) * covariance(y, y), 0)))


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    sentences, features = read_inputs(context, settings)
    has = np.stack(list(features.values()), axis=1).astype(float)
    n = len(sentences)
    rms = heads.require_all(heads.read_texts(context, sentences).logit_rms, NO_DIRECT_LOGITS)
    sample = Sample.of_texts(sentences)

    def activation(selection: Selection) -> np.ndarray:
        return heads.in_set(rms, selection).sum(axis=1)

    def above_peers(selection: Selection) -> np.ndarray:
        # Against its own percentile, any set would score 0.25.
        peers = selection.random_like(settings.percentile_sets, context.seed, "layer", SetsFor.PERCENTILE)
        return activation(selection) > np.percentile([activation(peer) for peer in peers], PERCENTILE)

    evidence = heads.for_each_set(context, activation, sample)
    own = evidence.own
    flat = "Half of the sentences or more share the highest activation, so there is no median split."
    statistic = partial(largest_separation, has)
    gate = findings.compare("CM1.normative_account", statistic, evidence, why_undefined=flat)
    rates = heads.for_each_set(context, above_peers, sample)
    rate = findings.compare("CM1.activation_rate", lambda above, resample: resample.mean(above), rates)
    if (gate.verdict, rate.verdict) == ("pass", "fail"):
        note(
            "Only CM1.activation_rate fails. It measures how large the circuit's heads are beside others of their "
            "layers, and not how selective they are."
        )
    if gate.value is not None:
        p = permutation_p(lambda values: observed(partial(statistic, values), n), own, sample, context.seed)
        findings.exact("CM1.permutation_p", p, n=n)
    lengths = np.array([len(tokens) for tokens in encode_texts(sentences, context.tokenizer)])
    constant = "The lengths, or the activations, are all the same."
    findings.estimate("CM1.length_correlation", partial(correlation, own, lengths), sample, why_undefined=constant)

    findings.tables["features"] = pd.DataFrame(
        {"feature": name, "n": int(found.sum())}
        | with_interval("separation", partial(largest_separation, found[:, None], own), sample, context.seed)
        for name, found in features.items()
    )
    named = [", ".join(name for name, found in features.items() if found[i]) for i in range(n)]
    findings.tables["sentences"] = pd.DataFrame({"sentence": sentences, "features": named, "activation": own})


PROTOCOL = heads.protocol_spec(
    id="cm1",
    title="CM1: normative account",
    question="Does the circuit respond selectively to one kind of word?",
    shows="the circuit is selective for a linguistic feature",
    does_not_show="that this feature is the right account of it",
    method="The normative account splits a corpus at the median of the circuit's activation (the sum over its heads of "
    "the RMS of their centred direct logits, at the last token), and gives the largest ratio of a word feature's "
    "prevalence between the halves, and the share of sentences above the 75th percentile of layer-matched random sets.",
    validity="external",
    criterion="normative account (proposed)",
    version=2,
    run=run,
    settings=Settings,
    gates=lambda s: {
        "CM1.normative_account": Threshold(s.separation),
        "CM1.activation_rate": Threshold(s.rate_low, s.rate_high),
    },
    check=read_inputs,
    order=16,
    nouns={"CM1.activation_rate": "the share", "CM1.normative_account": "the ratio"},
    settings_words=SettingsWords(
        sentences=[
            "The percentile came from {percentile_sets} sets.",
            "The word features came from {features:file}.",
            "The corpus was {corpus:file}.",
        ],
        told=["separation", "rate_low", "rate_high"],
    ),
)
