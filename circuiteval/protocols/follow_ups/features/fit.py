"""Whether the SAE fits these prompts, and the caveats about how it was fed."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from circuiteval.core import InputError, counted, name_list, note_method
from circuiteval.engine import analyses
from circuiteval.models.sae.sites import Z
from circuiteval.models.token_labels import token_labels
from circuiteval.prompts import Tokens
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.follow_ups.features.ablating import Ranked
from circuiteval.protocols.follow_ups.features.settings import Settings
from circuiteval.stats.bootstrap import Resample, Statistic

LEAST_EXPLAINED = 0.5
CLEARLY_BETTER = 0.01  # in variance explained
CENTRING_TEXTS = 32  # of the corpus, on which the two ways are tried
EXPLAINED, L0 = "features.variance_explained", "features.l0"
NO_TOKENS = "No token but the first is there to measure the SAE's fit on. Give a longer prompt, or model.bos=true."


def check_centring(sae: "analyses.sae_loading.Sae", settings: Settings) -> None:
    if settings.centred and sae.site.point == Z:
        raise InputError(f"protocol.centred is about the residual stream, and this SAE reads {Z}. Leave it out.")


def is_centred(
    context: RunContext, sae: "analyses.sae_loading.Sae", settings: Settings, corpus: Sequence[Tokens]
) -> bool:
    """Goes by the setting, the config or the fit. That is the corpus's, so that every prompt gets the same features."""
    if settings.centred is not None or sae.site.point == Z:
        return bool(settings.centred)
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


def fits_of(
    reader: "analyses.features.FeatureReader", ranked: Sequence[Ranked], mean: np.ndarray, centred: bool
) -> pd.DataFrame:
    """A row of sums for each text."""
    return pd.DataFrame({"case": each.case, **reader.fit(each.reading, mean, centred)._asdict()} for each in ranked)


def explained(fits: pd.DataFrame) -> float:
    return float(1 - fits["error"].sum() / (fits["spread"].sum() or np.nan))


def why_unfit(sae: "analyses.sae_loading.Sae", fits: pd.DataFrame) -> str | None:
    if not fits["tokens"].sum():
        return NO_TOKENS
    if explained(fits) >= LEAST_EXPLAINED:
        return None
    return (
        f"The SAE explains {explained(fits):.3g} of the variance at {sae.site.read_at} on these prompts, with "
        f"{fits['active'].sum() / fits['tokens'].sum():.3g} active features a token. Below {LEAST_EXPLAINED} it "
        "doesn't fit this model and hook, so no feature is reported. Check protocol.sae and protocol.centred."
    )


def report_fit(findings: Findings, fits: pd.DataFrame) -> None:
    """Intervals resample the cases, since the tokens of one text aren't independent."""
    sums = fits.groupby("case").sum()

    def per(top: str, bottom: str, resample: Resample) -> np.ndarray:
        below = resample.mean(sums[bottom].to_numpy(float))
        return resample.mean(sums[top].to_numpy(float)) / np.where(below > 0, below, np.nan)

    statistics: dict[str, Statistic] = {
        EXPLAINED: lambda resample: 1 - per("error", "spread", resample),
        L0: lambda resample: per("active", "tokens", resample),
    }
    for metric_id, statistic in statistics.items():
        if len(sums) == 1:
            findings.exact(metric_id, statistic(Resample.observed(1))[0])
        else:
            findings.estimate(metric_id, statistic, len(sums))


def centring_caveats(
    sae: "analyses.sae_loading.Sae", centred: bool, fits: pd.DataFrame, other_way: pd.DataFrame
) -> list[str]:
    if sae.site.point == Z or not explained(other_way) > max(explained(fits) + CLEARLY_BETTER, LEAST_EXPLAINED):
        return []
    return [
        f"The SAE may have been trained on {'an uncentred' if centred else 'a centred'} stream. It explains "
        f"{explained(fits):.3g} of the variance as it was run, and {explained(other_way):.3g} with "
        f"protocol.centred={str(not centred).lower()}."
    ]


def input_caveats(context: RunContext, sae: "analyses.sae_loading.Sae", ranked: Sequence[Ranked]) -> list[str]:
    tokenizer, caveats = context.tokenizer, []
    if sae.model_name is None:
        caveats.append("The SAE's config names no model, so only its width and its fit say that it is this one's.")
    if sae.bos is not None and sae.bos != tokenizer.bos and tokenizer.hf.bos_token_id is not None:
        caveats.append(
            f"The SAE was trained {'with' if sae.bos else 'without'} BOS, unlike the plain texts here. "
            f"model.bos={str(sae.bos).lower()} would match it."
        )
    longest = max(len(each.text.scored.tokens) for each in ranked)
    if sae.context_size is not None and longest > sae.context_size:
        caveats.append(
            f"The SAE was trained on texts of {counted(sae.context_size, 'token')}, and one here has {longest}. "
            "Its features may mean less at the later tokens."
        )
    huge = [
        token_labels(tokenizer, each.text.scored.tokens)[at]
        for each in ranked
        for at in np.flatnonzero(each.reading.huge)
    ]
    if huge:
        caveats.append(
            f"No feature is read at a token with over {analyses.features.HUGE} times its text's median norm, as a "
            f"first token often has: {name_list(list(dict.fromkeys(huge)))}. "
            "Its features count as silent, so if one is the subject, put some words before it."
        )
    if context.engine.model.dtype.itemsize < 4:
        caveats.append(
            "In half precision, rounding can be as large as a feature's exact effect. Use model.dtype=float32 for "
            "figures that you publish."
        )
    return caveats
