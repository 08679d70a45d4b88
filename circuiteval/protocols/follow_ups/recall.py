"""Telling whether a paraphrase failed in recalling the fact, or only in its phrasing.

The anchor's MLP outputs at the subject are copied into the paraphrase. If the answer comes back, recall had failed.
"""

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
from circuiteval.protocols.follow_ups.traced_prompt import TracedPrompt
from circuiteval.stats import ratio

RECALL = "recall"
PHRASING = "phrasing"
UNDEFINED = "undefined"
SINK = "the subject is its first token, which models use as an attention sink. Put a word before it"


@dataclass(frozen=True)
class AnchorPatch:
    verdict: str  # what failed: RECALL, PHRASING or UNDEFINED
    text: str  # the verdict as a clause, or why there is none
    figures: dict[str, Any] = field(default_factory=dict)


def patch_from_anchor(
    context: RunContext,
    anchor: TracedPrompt,
    prompt: TracedPrompt,
    is_right: Callable[["analyses.scoring.Score"], bool],
    min_recovery: float,
) -> AnchorPatch:
    """Copy the MLP outputs of the anchor's peak at the subject, or else those of all layers after the first."""
    source = analyses.scoring.score_with(context.engine, anchor.completion)
    target = analyses.scoring.score_with(context.engine, prompt.completion)
    # At the last token, late MLPs write the answer itself, so copying those would bring any answer back.
    # At the first, early MLPs build the attention sink, which a copy would destroy or double.
    tokens = [token for token in anchor.subject_tokens if 0 < token < len(anchor.tokens) - 1]
    n_layers = context.model_info.n_layers
    obstacles = {
        "the model has no MLPs after layer 0": "mlp" not in anchor.kinds or n_layers < 2,
        "the anchor doesn't give the answer either": not is_right(source),
        "the prompt gives the answer too, so there is nothing to bring back": is_right(target),
        "noise on the subject hardly hurts the anchor": not anchor.hurt,
        "the two don't share a subject": anchor.subject != prompt.subject,
        "the subject is the anchor's first or last token, whose MLPs have other work": not tokens,
    }
    if reason := next((reason for reason, holds in obstacles.items() if holds), None):
        return _no_verdict(reason)

    if peak := anchor.peak("mlp", tokens):
        token = peak.token
        layers = analyses.trace.layers_of("mlp", peak.layer, anchor.window, n_layers)
    else:
        token = tokens[-1]
        layers = range(1, n_layers)
    into = _matching_tokens(context.tokenizer, anchor, token, prompt)
    if 0 in into:
        return _no_verdict(SINK)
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
    return AnchorPatch(RECALL if back else PHRASING, text, figures)


def _no_verdict(reason: str) -> AnchorPatch:
    return AnchorPatch(UNDEFINED, f"it can't be told whether recall failed: {reason}.")


def _matching_tokens(tokenizer: Tokenizer, anchor: TracedPrompt, token: int, prompt: TracedPrompt) -> list[int]:
    """Return, for each mention of the subject in the prompt, the token that holds the anchor token's last letter."""
    source_spans = tokenizer.spans(anchor.prompt)
    spans = tokenizer.spans(prompt.prompt)
    end = source_spans[token][1]
    from_end = max(0, max(last for first, last in subject_spans(anchor.prompt, anchor.subject) if first < end) - end)
    later_byte = token - holder(source_spans, end - 1)  # one character may be several tokens
    offsets = (max(first, last - 1 - from_end) for first, last in subject_spans(prompt.prompt, anchor.subject))
    return [min(holder(spans, offset) + later_byte, len(spans) - 1) for offset in offsets]
