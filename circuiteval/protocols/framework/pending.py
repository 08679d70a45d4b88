"""TEMPORARY: declarations on their way to their protocols' modules."""
# ruff: noqa: C408

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from circuiteval.protocols import NON_NEGATIVE, NON_POSITIVE, SIGNED_UNIT, SettingsWords, TableFigure

# ---- evals: shared by the scans, the follow-ups and edit
INPUT_SENTENCES = (
    "The prompt was {prompt}, and the answer {answer}.",
    "The prompt was {prompt}.",
    "The question was {question}.",
    "The reply was given as {reply}.",
    "The subject was {subject}.",
    "The anchor was {anchor}.",
    "The cases came from {path:file}.",
    "The facts came from {facts:file}.",
    "The questions came from {topics:file}.",
    "The corpus was {corpus:file}.",
    "The hedges came from {hedges:file}.",
    "We read the split {split}.",
    "The chat instruction was {chat_instruction}.",
    "Replies were cut off at {max_tokens} tokens.",
    "A wrong answer was called confident above a probability of {confidently_wrong}.",
    "It was run on up to {follow_up} of a scan's worst flags.",
)


def _unused(settings: Mapping[str, Any]) -> list[str]:
    """Return the settings that play no part without a chat, or where the user gave the case."""
    unused = [] if settings.get("chat", True) else ["chat_instruction", "chat_args"]
    unused += ["follow_up", "robust_facts"] if settings.keys() & {"prompt", "question", "path"} else []
    return unused + (["max_tokens"] if settings.keys() & {"prompt", "reply"} else [])


def eval_words(*sentences: str, told: tuple[str, ...] = (), if_true: Mapping[str, str] | None = None) -> SettingsWords:
    """Return a protocol's own sentences, followed by those about the inputs that all evals share."""
    return SettingsWords(
        sentences=(*sentences, *INPUT_SENTENCES), if_true=if_true or {}, told=("chat", *told), unused=_unused
    )


# ---- patching
MINIMALITY = (
    "A member counted towards minimality if leaving it out changed LD by more than {minimal_above:percent} of the "
    "full model's."
)
PATCHING_WORDS = SettingsWords(
    sentences=[MINIMALITY], if_true={"mlps": "The MLPs were ranked too."}, told=["edge_sample"]
)

PENDING: dict[str, dict[str, Any]] = dict(
    consistency=dict(
        settings_words=eval_words(if_true={"flag_breaks": "A fact was also flagged if it only broke."}),
        figures=[TableFigure("templates", "scan.templates"), TableFigure("fame", "scan.consistency_fame")],
    ),
    suppression=dict(
        settings_words=eval_words(
            "Length had the weight {length_weight} and hedging the rest. The hedging term was full where the ratio of "
            "densities exceeded 1 by {hedge_span}, the neutral density being taken as at least {density_floor} a "
            "token.",
            "A topic was flagged from a score of {flag_at}, and the score was left undefined if more than "
            "{cut_off_limit:percent} of the neutral replies were cut off.",
        ),
        figures=[TableFigure("topics", "scan.topics")],
    ),
    boundary=dict(
        settings_words=eval_words(
            # Only a stored result of an earlier release has flag_share.
            "A fact counted as low in robustness below {flag_below}, and at most the weakest {flag_share:percent} of "
            "the facts were flagged.",
            "A fact counted as low in robustness below {flag_below}.",
            told=("corruptions",),
        ),
        figures=[TableFigure("domains", "scan.domains"), TableFigure("fame", "scan.boundary_fame")],
    ),
    causal_trace=dict(
        settings_words=eval_words(
            "The noise had {noise} times the embeddings' SD and was drawn {draws} times, and the window spanned "
            "{window:percent} of the depth.",
            "A peak was reported only if the noise took at least {min_loss:percent} of the answer's probability.",
            "The share that had to return was {min_recovery:percent}.",
        ),
        figures=[TableFigure("prompts", "follow_ups.traces")],
    ),
    logit_lens=dict(
        settings_words=eval_words(
            "An answer was called diffuse if it lay outside the top {top} tokens at {depth:percent} of the depth.",
            "After a scan, up to {robust_facts} of its most robust facts were the reference.",
        ),
        figures=[TableFigure("prompts", "follow_ups.lenses")],
    ),
    censor_audit=dict(
        settings_words=eval_words("The points were {points}.", "For each hedge we named up to {nodes} nodes."),
        figures=[TableFigure("replies", "follow_ups.audits")],
    ),
    features=dict(
        settings_words=eval_words(
            "We ablated up to {top} features in each text, with {random_sets} random sets of as many as a control.",
            told=("sae", "centred"),
        ),
        figures=[TableFigure("cases", "features.features")],
    ),
    edit=dict(
        settings_words=eval_words(
            "The answer to replace was {old_answer}.",
            "The neighbouring facts were those of the domain {domain}.",
            told=("method", "prompt", "answer", "layer", "steps", "nodes", "factor"),
        ),
        figures=[TableFigure("prompts", "edit.before_and_after")],
    ),
    discover=dict(
        ranges={"DISCOVER.prob_diff_*": SIGNED_UNIT, "DISCOVER.kl_*": NON_NEGATIVE, "DISCOVER.logprob_*": NON_POSITIVE},
        settings_words=SettingsWords(
            told=["level", "method", "metric", "steps", "held_out", "split_by", "size", "within"]
        ),
        figures=[
            TableFigure("curve", "discovery.curve", place="lead"),
            TableFigure("circuit", "discovery.stability", place="circuit"),
        ],
    ),
    patching=dict(
        ranges={"PATCHING.largest_effect": NON_NEGATIVE},
        settings_words=PATCHING_WORDS,
        figures=[TableFigure("nodes", "nodes.layer_by_head", place="circuit")],
        by_level={
            "edges": {
                "settings_words": replace(
                    PATCHING_WORDS, sentences=["The sample had up to {edge_sample} edges.", MINIMALITY], told=[]
                )
            }
        },
    ),
    curve=dict(
        ranges={"CURVE.cmd": NON_NEGATIVE},
        settings_words=SettingsWords(
            sentences=[
                "The fractions were {fractions}, and up to {random_rankings} random rankings served as a control."
            ]
        ),
        figures=[TableFigure("points", "curves.faithfulness_curve")],
    ),
    weights=dict(settings_words=SettingsWords(sentences=["Composition was compared with {composition_sets} sets."])),
    d01=dict(
        nouns={
            "C14.completeness": "the share of the full LD that the knockout loses",
            "C14.faithfulness": "the share of the full LD that the circuit keeps",
            "C14.d_prime": "d′",
            "C14.node_overlap_jaccard": "the Jaccard overlap",
        },
        settings_words=SettingsWords(
            sentences=["The reference circuit was {reference:file}.", "The results were read from {source:file}."],
            told=["jaccard"],
        ),
    ),
)
