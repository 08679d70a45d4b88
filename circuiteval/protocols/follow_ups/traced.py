"""Reading a traced prompt: its maps' peaks, its rows in the tables, and whether it failed in recalling the fact."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from circuiteval.core import quoted
from circuiteval.engine import analyses
from circuiteval.facts import subject_spans
from circuiteval.models import Tokenizer, holder
from circuiteval.protocols import RunContext
from circuiteval.stats import Resample, observed, ratio

LEAST_SHARE = 0.1  # of the probability that the noise took
LEVEL = 0.01  # of the one-sided t-test over the noise draws
STANDS_OUT = f"brings back {LEAST_SHARE:.0%} of what the noise took, and more than chance over the noise draws"
KINDS = {"mlp": "MLP", "attention": "attention", "residual": "residual"}
NO_LOSS = "Noise on the subject hardly lowers the answer's probability, so there is nothing to recover"
SINK = "the subject is its first token, which models use as an attention sink. Put a word before it"


@dataclass(frozen=True)
class Peak:
    token: int
    layer: int
    probability: float
    tied: range  # the layers around it that aren't clearly lower, at the same token


def first_layer(kind: str) -> int:
    """Return the first layer at which a map may peak. MLP 0 is reported apart, as it can undo the noise alone."""
    return int(kind == "mlp")


def is_hurt(trace: "analyses.trace.Trace", min_loss: float) -> bool:
    """Return whether the noise takes more than the share `min_loss` of the answer's probability."""
    return bool(trace.noised.mean() < (1 - min_loss) * trace.clean)


def peak_of(trace: "analyses.trace.Trace", kind: str, tokens: Sequence[int], min_loss: float) -> Peak | None:
    """Return the best token and layer among these tokens, or None if it doesn't stand out."""
    first = first_layer(kind)
    means = trace.restored[kind].mean(0)[list(tokens), first:]
    if not (means.size and is_hurt(trace, min_loss)):
        return None
    row, column = np.unravel_index(means.argmax(), means.shape)
    token = tokens[row]
    layer = first + int(column)
    by_layer = trace.restored[kind][:, token].T
    gains = by_layer[layer] - trace.noised
    if gains.mean() < LEAST_SHARE * (trace.clean - trace.noised.mean()) or not _significantly_positive(gains):
        return None
    lower = [i for i, each in enumerate(by_layer) if i < first or _significantly_positive(by_layer[layer] - each)]
    start = max((i for i in lower if i < layer), default=-1) + 1
    tied = range(start, min((i for i in lower if i > layer), default=len(by_layer)))
    return Peak(token, layer, float(means.max()), tied)


def _significantly_positive(differences: np.ndarray) -> bool:
    from scipy.special import stdtrit

    n = len(differences)
    return n > 1 and bool(differences.mean() > stdtrit(n - 1, 1 - LEVEL) * differences.std(ddof=1) / n**0.5)


@dataclass(frozen=True)
class TracedPrompt:
    case: int
    role: str  # "prompt" or "anchor"
    prompt: str
    answer: str
    subject: str
    window: int  # in layers
    completion: "analyses.scoring.Completion"
    tokens: list[str]
    subject_tokens: tuple[int, ...]
    trace: "analyses.trace.Trace"
    min_loss: float

    @property
    def kinds(self) -> dict[str, str]:
        """The kinds of map that this model has, each with its name."""
        return {kind: name for kind, name in KINDS.items() if kind in self.trace.restored}

    @property
    def hurt(self) -> bool:
        return is_hurt(self.trace, self.min_loss)

    def candidates(self, kind: str) -> range:
        """Return the tokens at which the map may peak. The last token's residual stream trivially restores all."""
        tokens = range(self.subject_tokens[0], len(self.tokens))
        return tokens[:-1] if kind == "residual" and len(tokens) > 1 else tokens

    def peak(self, kind: str) -> Peak | None:
        return peak_of(self.trace, kind, self.candidates(kind), self.min_loss)

    def highest(self, kind: str, resample: Resample) -> np.ndarray:
        """Return the map's highest probability, which is sought anew in each resample of the noise draws."""
        cells = self.trace.restored[kind][:, self.candidates(kind), first_layer(kind) :]
        return resample.mean(cells.reshape(len(cells), -1)).max(axis=1)

    def mlp0(self, resample: Resample) -> np.ndarray:
        """Return the probability with MLP 0 alone restored, at the subject's best token."""
        return resample.mean(self.trace.restored["mlp"][:, self.subject_tokens, 0]).max(axis=1)

    def summary(self) -> dict[str, Any]:
        """Return its row of the table `prompts`."""
        peaks = {kind: self.peak(kind) for kind in self.kinds}
        row = {name: getattr(self, name) for name in ("case", "role", "prompt", "answer", "subject", "window")}
        row |= {"clean": self.trace.clean, "noised": self.trace.noised.mean()}
        row |= {"mlp0": observed(self.mlp0, len(self.trace.noised))} if "mlp" in peaks else {}
        row["has_peak"] = any(peaks.values())
        for kind, peak in peaks.items():
            values = np.array([peak.probability, peak.token, peak.layer] if peak else [np.nan] * 3)
            row |= {f"{kind}_{name}": value for name, value in zip(("peak", "position", "layer"), values, strict=True)}
        return row

    def cells(self) -> list[dict[str, Any]]:
        """Return its rows of the table `cells`: one for each map, token and layer."""
        return [
            {"case": self.case, "role": self.role, "kind": kind, "position": at, "token": self.tokens[at]}
            | {"in_subject": at in self.subject_tokens, "layer": layer, "probability": probability}
            for kind, restored in self.trace.restored.items()
            for (at, layer), probability in np.ndenumerate(restored.mean(0))
        ]

    def in_words(self) -> str:
        text = (
            f"{quoted(self.prompt)} gives {quoted(self.answer)} p = {self.trace.clean:.2g}, and "
            f"{self.trace.noised.mean():.2g} with noise on {quoted(self.subject)}."
        )
        if not self.hurt:
            return f"{text} {NO_LOSS}."
        if "mlp" in self.kinds:
            text += f" MLP 0 alone restores it to {observed(self.mlp0, len(self.trace.noised)):.2g}."
        return f"{text} Peaks: {'; '.join(f'{name} {self._peak_in_words(kind)}' for kind, name in self.kinds.items())}."

    def _peak_in_words(self, kind: str) -> str:
        if not (peak := self.peak(kind)):
            return "none that stands out"
        tied = f" ({peak.tied[0]} to {peak.tied[-1]} tie)" if len(peak.tied) > 1 else ""
        return f"{peak.probability:.2g} at {quoted(self.tokens[peak.token])}, layer {peak.layer}{tied}"


def patch_from_anchor(
    context: RunContext,
    anchor: TracedPrompt,
    prompt: TracedPrompt,
    is_right: Callable[["analyses.scoring.Score"], bool],
    min_recovery: float,
) -> tuple[str, dict[str, Any]]:
    """Tell whether recall or the phrasing failed. Return that as a clause, and as a row of the table `patches`.

    The MLP outputs of the anchor's peak at the subject, or else those of all layers after the first, are copied into
    the prompt. If the answer comes back, recall had failed.
    """
    source, target = (analyses.scoring.score_with(context.engine, each.completion) for each in (anchor, prompt))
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

    peak = peak_of(anchor.trace, "mlp", tokens, anchor.min_loss)
    token = peak.token if peak else tokens[-1]
    layers = analyses.trace.layers_of("mlp", peak.layer, anchor.window, n_layers) if peak else range(1, n_layers)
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
    return text, {
        "failed": "recall" if back else "phrasing",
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


def _no_verdict(reason: str) -> tuple[str, dict[str, Any]]:
    return f"it can't be told whether recall failed: {reason}.", {"failed": "undefined"}


def _matching_tokens(tokenizer: Tokenizer, anchor: TracedPrompt, token: int, prompt: TracedPrompt) -> list[int]:
    """Return, for each mention of the subject in the prompt, the token that holds the anchor token's last letter."""
    source_spans = tokenizer.spans(anchor.prompt)
    spans = tokenizer.spans(prompt.prompt)
    end = source_spans[token][1]
    from_end = max(0, max(last for first, last in subject_spans(anchor.prompt, anchor.subject) if first < end) - end)
    later_byte = token - holder(source_spans, end - 1)  # one character may be several tokens
    offsets = (max(first, last - 1 - from_end) for first, last in subject_spans(prompt.prompt, anchor.subject))
    return [min(holder(spans, offset) + later_byte, len(spans) - 1) for offset in offsets]
