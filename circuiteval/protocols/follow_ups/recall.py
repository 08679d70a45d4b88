"""Did recall fail under a paraphrase, or only the phrasing? The anchor's MLP outputs are copied into it to see."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from circuiteval.core import quoted
from circuiteval.engine import analyses
from circuiteval.facts.phrases import subject_spans
from circuiteval.models import Tokenizer
from circuiteval.models.tokenizer import holder
from circuiteval.protocols import RunContext
from circuiteval.protocols.follow_ups.traced import Traced
from circuiteval.stats import ratio

RECALL, PHRASING, UNDEFINED = "recall", "phrasing", "undefined"


@dataclass(frozen=True)
class Patch:
    verdict: str  # what failed
    text: str  # the verdict as a clause, or why there is none
    figures: dict[str, Any] = field(default_factory=dict)


def patch_from_anchor(
    context: RunContext,
    anchor: Traced,
    prompt: Traced,
    is_right: Callable[["analyses.scoring.Score"], bool],
    min_recovery: float,
) -> Patch:
    source, target = (analyses.scoring.score_with(context.engine, each.completion) for each in (anchor, prompt))
    # At the last token, late MLPs write the answer itself, so copying those would bring any answer back.
    # At the first, early MLPs build the attention sink, which a copy would destroy or double.
    tokens = [token for token in anchor.subject if 0 < token < len(anchor.tokens) - 1]
    n_layers = context.model_info.n_layers
    obstacles = {
        "the model has no MLPs after layer 0": "mlp" not in anchor.kinds or n_layers < 2,
        "the anchor doesn't give the answer either": not is_right(source),
        "the prompt gives the answer too, so there is nothing to bring back": is_right(target),
        "noise on the subject hardly hurts the anchor": not anchor.hurt,
        "the two don't share a subject": anchor.about["subject"] != prompt.about["subject"],
        "the subject is the anchor's first or last token, whose MLPs have other work": not tokens,
    }
    if reason := next((reason for reason, holds in obstacles.items() if holds), None):
        return _untold(reason)

    if peak := anchor.peak("mlp", tokens):
        token, layers = peak.token, analyses.trace.layers_of("mlp", peak.layer, anchor.about["window"], n_layers)
    else:
        token, layers = tokens[-1], range(1, n_layers)
    into = _counterparts(context.tokenizer, anchor, token, prompt)
    if 0 in into:
        return _untold("the subject is its first token, which models use as an attention sink. Put a word before it")
    patched = analyses.trace.with_mlp_outputs(
        context.engine, prompt.completion, into, anchor.completion.prompt, token, layers
    )
    lost = source.probability - target.probability
    recovery = float(ratio(patched.probability - target.probability, lost)) if lost > 0 else np.nan
    back = is_right(patched) or recovery >= min_recovery
    site = f"{quoted(anchor.tokens[token])}, layers {layers[0]} to {layers[-1]}"
    site += " (its peak on the subject)" if peak else " (it has no peak on the subject)"
    change = f"p goes from {target.probability:.2g} to {patched.probability:.2g}"
    if back:
        text = f"recall failed: the anchor's MLP outputs at {site} bring the answer back, and {change}."
    else:
        text = (
            f"the phrasing failed, not recall at this site: with the anchor's MLP outputs at {site}, {change}, and "
            "the answer doesn't come back."
        )
    figures = {
        "token": anchor.tokens[token],
        "anchor_position": token,
        "position": into[-1],
        "first_layer": layers[0],
        "last_layer": layers[-1],
        "anchor_probability": source.probability,
        "probability": target.probability,
        "patched": patched.probability,
        "recovery": recovery,
        "right": is_right(patched),
    }
    return Patch(RECALL if back else PHRASING, text, figures)


def _untold(reason: str) -> Patch:
    return Patch(UNDEFINED, f"it can't be told whether recall failed: {reason}.")


def _counterparts(tokenizer: Tokenizer, anchor: Traced, token: int, prompt: Traced) -> list[int]:
    """In each of the prompt's mentions of the subject, the token that holds the anchor token's last character."""
    subject, source, target = anchor.about["subject"], anchor.about["prompt"], prompt.about["prompt"]
    source_spans, spans = tokenizer.spans(source), tokenizer.spans(target)
    end = source_spans[token][1]
    from_end = max(0, max(last for first, last in subject_spans(source, subject) if first < end) - end)
    later_byte = token - holder(source_spans, end - 1)  # one character may be several tokens
    offsets = (max(first, last - 1 - from_end) for first, last in subject_spans(target, subject))
    return [min(holder(spans, offset) + later_byte, len(spans) - 1) for offset in offsets]
