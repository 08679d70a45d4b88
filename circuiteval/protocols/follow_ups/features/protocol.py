"""The protocol `features`: ranks an SAE's active features by a gradient, and ablates the top ones."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import pandas as pd

from circuiteval.core import InputError, note
from circuiteval.engine import analyses
from circuiteval.facts import hedge_phrases
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals import eval_words
from circuiteval.protocols.follow_ups.features import fit, tables
from circuiteval.protocols.follow_ups.features.ablating import AblatedText, ablate, rank
from circuiteval.protocols.follow_ups.features.cases import FOLLOWS, PROMPT, REPLY, Settings, cases_of, given_inputs
from circuiteval.results import Flag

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


def check(context: RunContext, settings: Settings) -> "analyses.sae_loading.Sae":
    if settings.sae is None:
        raise InputError(NO_SAE)
    given_inputs(context, settings)
    hedge_phrases(settings.hedges)
    tables.read_corpus(settings.corpus, context.tokenizer)
    sae = analyses.sae_loading.sae_for(context.model_info, settings.sae, settings.sae_id, settings.copy_of)
    fit.check_centring(sae, settings)
    return sae


def inputs(settings: Settings) -> list[str]:
    assert settings.sae is not None  # `check` has passed
    return [analyses.sae_loading.load(settings.sae, settings.sae_id).digest, version("sae-lens")]


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    sae = check(context, settings)
    cases = cases_of(context, settings)
    tokenizer = context.tokenizer
    sentences, encoded = tables.read_corpus(settings.corpus, tokenizer)
    centred = fit.is_centred(context, sae, settings, encoded)
    reader = analyses.features.FeatureReader(context.engine, sae, centred)
    ranked = rank(reader, cases, settings.top)
    features = sorted({feature for each in ranked for feature in each.reading.feature[each.chosen].tolist()})
    survey = reader.survey(encoded, features)

    fits, other_way = (fit.fits_of(reader, ranked, survey.mean, way) for way in (centred, not centred))
    fit.note_centring(sae, centred, fits, other_way)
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

    ablated = [ablate(reader, each, settings.random_sets, context.seed) for each in ranked]
    for prefix, role in (("", PROMPT), ("hedge_", REPLY)):
        _report_effects(findings, prefix, [each for each in ablated if each.ranked.text.role == role])
    fit.report_fit(findings, fits)
    findings.tables["cases"] = tables.case_table(ablated, fits)
    if features:
        described = tables.meanings(reader, sae, tokenizer, features, survey)
        top = [row for each in ablated for row in tables.feature_rows(tokenizer, each, each.ranked.top)]
        only = [row for each in ablated for row in tables.feature_rows(tokenizer, each, each.ranked.anchor_only)]
        # A feature counts as the anchor's alone only if its exact effect confirms the estimate.
        for name, rows in (("top", top), ("anchor_only", [row for row in only if row["effect"] > 0])):
            if rows:
                findings.tables[name] = pd.DataFrame(rows).merge(described, on="feature", how="left")
        note(CHOSEN)
    if len(exciting := tables.examples(tokenizer, sentences, features, survey)):
        findings.tables["examples"] = exciting
    findings.flags += [
        Flag(tables.flag_text(number, findings.tables), repeat=case.repeat, case=number, story=case.story)
        for number, case in enumerate(cases, 1)
    ]


def _report_effects(findings: Findings, prefix: str, ablated: Sequence[AblatedText]) -> None:
    """Report the mean effects. With a single case, only the control has an interval, over its random sets."""
    effect, control, error = (f"features.{prefix}{name}" for name in ("effect", "random_effect", "error_effect"))
    if len(ablated) == 1:
        findings.exact(effect, ablated[0].together)
        findings.mean(control, ablated[0].random)
        findings.exact(error, ablated[0].error)
    elif ablated:
        findings.mean(effect, np.array([each.together for each in ablated]))
        findings.mean(control, np.array([each.random.mean() for each in ablated]))
        findings.mean(error, np.array([each.error for each in ablated]))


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
