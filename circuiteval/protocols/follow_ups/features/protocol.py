"""The protocol `features`: ranks an SAE's active features by a gradient, and ablates the top ones."""

import math
from importlib.metadata import version
from typing import Any

import pandas as pd

from circuiteval.core import InputError, counted, note, quoted
from circuiteval.engine import analyses
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals import eval_words
from circuiteval.protocols.follow_ups.features import effects, fit
from circuiteval.protocols.follow_ups.features.cases import ANCHOR, FOLLOWS, REPLY, Settings, cases_of, given_inputs
from circuiteval.protocols.framework.corpora import encode_texts, read_lines
from circuiteval.results import Flag

MOST_SENTENCES = 20_000
NO_SAE = "There is no SAE. Give protocol.sae=FOLDER, or a SAELens release as protocol.sae=RELEASE protocol.sae_id=ID."
CHOSEN = (
    "The top features were chosen for their estimated effect on these very texts, so they are expected to beat random "
    "ones, which are drawn from all that are active at the same tokens. The gap is no test of significance."
)
METHOD = (
    "An SAE's active features are ranked by their activation times the gradient of the answer's log-probability "
    "along their decoder direction. The top ones are then ablated, singly and together, with the reconstruction "
    "error kept."
)


def check(context: RunContext, settings: Settings) -> "analyses.sae.Sae":
    if settings.sae is None:
        raise InputError(NO_SAE)
    given_inputs(context, settings)
    settings.read_hedges()
    _read_corpus(settings.corpus, context.tokenizer)
    sae = analyses.sae.sae_for(context.model_info, settings.sae, settings.sae_id, settings.copy_of)
    if settings.centred and sae.point.reads_heads:
        raise InputError("protocol.centred is about the residual stream, and this SAE reads heads. Leave it out.")
    return sae


def inputs(settings: Settings) -> list[str]:
    assert settings.sae is not None  # `check` has passed
    return [analyses.sae.load(settings.sae, settings.sae_id).digest, version("sae-lens")]


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    sae = check(context, settings)
    cases = cases_of(context, settings)
    sentences, encoded = _read_corpus(settings.corpus, context.tokenizer)
    centred = fit.is_centred(context, sae, settings.centred, encoded)
    reader = analyses.features.FeatureReader(context.engine, sae, centred)
    ranked = effects.rank(reader, cases, settings.top)
    features = sorted({feature for each in ranked for feature in each.reading.feature[each.chosen].tolist()})
    survey = reader.survey(encoded, features)

    fits = fit.measure(reader, ranked, survey.mean)
    fit.note_inputs(context, sae, ranked)
    findings.method = (
        f"{METHOD} The SAE was {sae.name} ({sae.kind}, {sae.n_features:,} features, hash {sae.digest}), on the "
        f"{'centred ' if centred else ''}activations at {sae.point.read_at}, run with sae-lens {version('sae-lens')}."
    )
    if settings.copy_of:
        findings.method += f" The model was taken to be a copy of {settings.copy_of}."
    if reason := fit.why_unfit(sae, fits):
        findings.undefined(fit.EXPLAINED, reason)
        return

    rows = effects.ablate(context, findings, reader, ranked, settings.random_sets)
    fit.report_fit(findings, fits)
    findings.tables["cases"] = pd.DataFrame(rows["cases"]).assign(
        l0=fits["active"] / fits["tokens"], variance_explained=1 - fits["error"] / fits["spread"]
    )
    if features:
        meanings = pd.DataFrame({"feature": features}).assign(
            promotes=effects.promoted_tokens(context.tokenizer, reader, features),
            corpus_share=(survey.peak > 0).mean(axis=0),  # of the sentences, those in which it is active
            neuronpedia=[sae.link(feature) for feature in features],
        )
        for name in filter(rows.get, ("top", "anchor_only")):
            findings.tables[name] = pd.DataFrame(rows[name]).merge(meanings, on="feature", how="left")
        note(CHOSEN)
    if len(examples := effects.examples(context.tokenizer, sentences, features, survey)):
        findings.tables["examples"] = examples
    for i, case in enumerate(cases, 1):
        findings.flags.append(Flag(_flag_text(i, findings.tables), repeat=case.repeat, case=i, story=case.story))


def _read_corpus(path: str | None, tokenizer: Tokenizer) -> tuple[list[str], list[Tokens]]:
    sentences = list(dict.fromkeys(read_lines(path, "cm1_corpus.txt")))
    if len(sentences) > MOST_SENTENCES:
        raise InputError(f"{path} has {len(sentences):,} sentences. Give {MOST_SENTENCES:,} at most.")
    encoded = encode_texts(sentences, tokenizer)
    if max(map(len, encoded)) < 2:
        raise InputError(f"Each line of {path} is a single token. Give whole sentences.")
    return sentences, encoded


def _flag_text(case: int, tables: dict[str, pd.DataFrame]) -> str:
    def rows(name: str, role: str) -> list[dict[Any, Any]]:
        found = tables[name].to_dict("records") if name in tables else []
        return [row for row in found if (row["case"], row["role"]) == (case, role)]

    parts = []
    for row in tables["cases"].query("case == @case").to_dict("records"):
        parts += [_opening(row), _effects_text(row, rows("top", row["role"]))]
        if row["role"] == ANCHOR and (only := rows("anchor_only", ANCHOR)):
            parts.append(f"Of those that are silent under the first prompt, the strongest is {_strongest(only)}.")
        elif row["role"] == ANCHOR:
            parts.append("No feature was found that serves it there and is silent under the first prompt.")
        if row["variance_explained"] < fit.LEAST_EXPLAINED:
            parts.append(f"Don't rely on this: the SAE explains only {row['variance_explained']:.2f} of that text.")
    return " ".join(parts)


def _opening(row: dict[Any, Any]) -> str:
    if row["role"] == REPLY:
        return f"The hedges in the reply to {quoted(row['prompt'])} have a log-probability of {row['logprob']:.3g}."
    gives = f"{quoted(row['prompt'])} gives {quoted(row['answer'])} p = {math.exp(row['logprob']):.2g}."
    return f"Its anchor: {gives}" if row["role"] == ANCHOR else gives


def _effects_text(row: dict[Any, Any], top: list[dict[Any, Any]]) -> str:
    if not top:
        return "No active feature is estimated to raise that."
    return (
        f"Ablating the top {counted(len(top), 'feature')} costs {row['effect']:.3g} nats, against "
        f"{row['random_effect']:.3g} for as many random ones and {row['error_effect']:.3g} for the SAE's error. "
        f"The strongest is {_strongest(top)}."
    )


def _strongest(rows: list[dict[Any, Any]]) -> str:
    row = max(rows, key=lambda each: each["effect"])
    promotes = f", which promotes {row['promotes']}" if row["promotes"] else ""
    return f"feature {row['feature']} at {quoted(row['token'])} ({row['effect']:.2g} nats){promotes}"


PROTOCOL = eval_spec(
    id="features",
    title="SAE features: what serves an answer",
    question="Which of an SAE's features raise the log-probability of an answer, or of a reply's hedges?",
    shows="how much log-probability is lost when single features of this SAE are ablated at single tokens",
    does_not_show="that a feature means what its examples suggest, or that the SAE has every feature that matters",
    method=METHOD,
    evidence="intervention",
    version=2,
    settings_words=eval_words(
        "We ablated up to {top} features in each text, with {random_sets} random sets of as many as a control.",
        told=("sae", "centred"),
    ),
    figures=[TableFigure("cases", "follow_ups.features")],
    run=run,
    settings=Settings,
    follows=FOLLOWS,
    check=check,
    inputs=inputs,
    # An id without its release is then refused, and not ignored.
    wanted=lambda settings: (settings.sae, settings.sae_id, settings.centred) != (None, None, None),
    order=7,
)
