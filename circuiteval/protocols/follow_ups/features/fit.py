"""Measuring how well the SAE fits these prompts, and warning where its input differs from its training."""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from circuiteval.core import counted, name_list, note, note_method
from circuiteval.engine import analyses
from circuiteval.models.token_labels import token_labels
from circuiteval.prompts import Tokens
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.follow_ups.features.effects import RankedText
from circuiteval.stats.bootstrap import Resample, Statistic

LEAST_EXPLAINED = 0.5
CLEARLY_BETTER = 0.01  # in variance explained
CENTRING_TEXTS = 32  # sentences of the corpus on which the fit is tried both centred and uncentred
EXPLAINED = "features.variance_explained"
NO_TOKENS = "No token but the first is there, so the SAE's fit can't be measured. Add words, or model.bos=true."


def is_centred(context: RunContext, sae: "analyses.sae.Sae", given: bool | None, corpus: list[Tokens]) -> bool:
    """Decide whether to centre the SAE's input: by the setting, else by its config, else by the better fit.

    The fit is measured on the corpus, so that every prompt gets the same features.
    """
    if given is not None or sae.point.reads_heads:
        return bool(given)
    if sae.centred is not None:
        return sae.centred and analyses.features.has_layer_norm(context.engine)
    texts = [tokens for tokens in corpus if len(tokens) > 1]
    texts = texts[:: math.ceil(len(texts) / CENTRING_TEXTS)]
    plain, centred = analyses.features.FeatureReader(context.engine, sae, False).explained_both_ways(texts)
    better = centred > plain + CLEARLY_BETTER
    note_method(
        f"The SAE's config doesn't say whether its stream was centred. On {counted(len(texts), 'sentence')} it "
        f"explains {centred:.3g} of the variance centred and {plain:.3g} uncentred, so it was run "
        f"{'centred' if better else 'uncentred'}."
    )
    return better


def measure(reader: "analyses.features.FeatureReader", ranked: Sequence[RankedText], mean: np.ndarray) -> pd.DataFrame:
    """Return each text's sums for the variance explained and L0. Warn if the other centring fits clearly better."""
    fits, other_way = (
        pd.DataFrame({"case": each.case, **reader.fit(each.reading, mean, centred)._asdict()} for each in ranked)
        for centred in (reader.centred, not reader.centred)
    )
    if not reader.point.reads_heads and explained(other_way) > max(explained(fits) + CLEARLY_BETTER, LEAST_EXPLAINED):
        note(
            f"The SAE may have been trained on {'an uncentred' if reader.centred else 'a centred'} stream. It explains "
            f"{explained(fits):.3g} of the variance as it was run, and {explained(other_way):.3g} with "
            f"protocol.centred={str(not reader.centred).lower()}."
        )
    return fits


def explained(fits: pd.DataFrame) -> float:
    return float(1 - fits["error"].sum() / (fits["spread"].sum() or np.nan))


def why_unfit(sae: "analyses.sae.Sae", fits: pd.DataFrame) -> str | None:
    if not fits["tokens"].sum():
        return NO_TOKENS
    if explained(fits) >= LEAST_EXPLAINED:
        return None
    return (
        f"The SAE explains {explained(fits):.3g} of the variance at {sae.point.read_at} on these prompts, with "
        f"{fits['active'].sum() / fits['tokens'].sum():.3g} active features a token. Below {LEAST_EXPLAINED} it "
        "doesn't fit this model and hook, so no feature is reported. Check protocol.sae and protocol.centred."
    )


def report_fit(findings: Findings, fits: pd.DataFrame) -> None:
    """Report the variance explained and L0. Intervals resample the cases, as a text's tokens aren't independent."""
    sums = fits.groupby("case").sum()

    def per(top: str, bottom: str, resample: Resample) -> np.ndarray:
        below = resample.mean(sums[bottom].to_numpy(float))
        return resample.mean(sums[top].to_numpy(float)) / np.where(below > 0, below, np.nan)

    statistics: dict[str, Statistic] = {
        EXPLAINED: lambda resample: 1 - per("error", "spread", resample),
        "features.l0": lambda resample: per("active", "tokens", resample),
    }
    for metric_id, statistic in statistics.items():
        if len(sums) == 1:
            findings.exact(metric_id, statistic(Resample.observed(1))[0])
        else:
            findings.estimate(metric_id, statistic, len(sums))


def note_inputs(context: RunContext, sae: "analyses.sae.Sae", ranked: Sequence[RankedText]) -> None:
    """Warn of each way in which these texts or this model differ from what the SAE was trained on."""
    tokenizer = context.tokenizer
    if sae.model_name is None:
        note("The SAE's config names no model, so only its width and its fit say that it is this one's.")
    if sae.bos is not None and sae.bos != tokenizer.bos and tokenizer.hf.bos_token_id is not None:
        note(
            f"The SAE was trained {'with' if sae.bos else 'without'} BOS, unlike the plain texts here. "
            f"model.bos={str(sae.bos).lower()} would match it."
        )
    longest = max(len(each.text.target.tokens) for each in ranked)
    if sae.context_size is not None and longest > sae.context_size:
        note(
            f"The SAE was trained on texts of {counted(sae.context_size, 'token')}, and one here has {longest}. "
            "Its features may mean less at the later tokens."
        )
    huge: list[str] = []
    for each in ranked:
        huge += compress(token_labels(tokenizer, each.text.target.tokens), each.reading.huge)
    if huge:
        note(
            f"No feature is read at a token with over {analyses.features.HUGE} times its text's median norm, as a "
            f"first token often has: {name_list(list(dict.fromkeys(huge)))}. "
            "Its features count as silent, so if one is the subject, put some words before it."
        )
    if context.engine.model.dtype.itemsize < 4:
        note(
            "In half precision, rounding can be as large as a feature's exact effect. Use model.dtype=float32 for "
            "figures that you publish."
        )
