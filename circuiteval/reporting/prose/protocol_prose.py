"""A protocol's gates and settings, as sentences for the methods.

What has no words here, as in a user's own protocol, is told by its name.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from string import Formatter
from typing import Any

from circuiteval.core import listed, quoted
from circuiteval.results import Metric

LONGEST_LIST = 12
# Where the end of a metric's id doesn't read as a noun.
METRICS = {
    "A5.epistemic_gradient": "the gradient",
    "C14.completeness": "the share of the full LD that the knockout loses",
    "C14.faithfulness": "the share of the full LD that the circuit keeps",
    "C14.d_prime": "d′",
    "C14.node_overlap_jaccard": "the Jaccard overlap",
    "C20.corrupt_restore": "the restored share",
    "C21.output_variants": "that spread",
    "C22.mean_centered_logit": "the ratio of the two",
    "CM1.activation_rate": "the share",
    "CM1.normative_account": "the ratio",
    "CM2.error_boundary_analysis": "that share",
    "D04.ce_delta": "that ratio",
    "D05.per_token_nll": "the rise in nats at the answer",
    "D06.calibration_ece": "the error",
    "D06.ece_ratio": "the ratio",
    "D07.faithfulness_padded": "the padded ratio",
    "D07.normalized_padded": "padded faithfulness",
    "D07.generalization_gap": "the gap",
    "D08.kl_coding_cost": "the coding cost",
    "D08.mdl_compression": "compression",
    "D09.advantage": "its advantage over random sets",
    "D09.margin_advantage": "its advantage over random sets",
    "D09.margin_probe": "the accuracy from LD alone",
    "D09.margin_z": "its z-score",
    "D09.subnetwork_probe": "the probe's accuracy",
    "D09.z_score": "its z-score",
    "E6b.tasks_above_baseline": "that count",
    "FAITH.normalized": "faithfulness",
    "HYP.equivalence_p": "the p-value for equivalence",
    "HYP.independence_p": "the p-value for independence",
    "HYP.necessity_p": "the p-value for necessity",
    "HYP.sufficiency_p": "the p-value for sufficiency",
    "HYP.superfluous": "the number of superfluous members",
    "RI3b.boundary_sweep": "the ratio",
    "RI3b.off_first_ratio": "the ratio without the first token",
}
# A sentence is used where all of its settings have a value, and none of them has been told yet.
SENTENCES = {
    "a5": (
        "The levels were the openings {openings}. Each one's control was the first of these with as many tokens: "
        "{controls}.",
    ),
    "boundary": (
        "A fact counted as low in robustness below {flag_below}, and at most the weakest {flag_share} of the facts "
        "were flagged.",  # of a stored result that had this setting
        "A fact counted as low in robustness below {flag_below}.",
    ),
    "causal_trace": (
        "The noise had {noise} times the embeddings' SD and was drawn {draws} times, and the window spanned {window} "
        "of the depth.",
        "A peak was reported only if the noise took at least {min_loss} of the answer's probability.",
        "The share that had to return was {min_recovery}.",
    ),
    "censor_audit": ("The points were {points}.", "For each hedge we named up to {nodes} nodes."),
    "cm1": ("The percentile came from {percentile_sets} sets.", "The word features came from {features}."),
    "cm2": ("The cut-off was {faithful_above}, and each level had up to {per_level} prompts.",),
    "curve": ("The fractions were {fractions}, and up to {random_rankings} random rankings served as a control.",),
    "d01": ("The reference circuit was {reference}.", "The results were read from {source}."),
    "d06": ("We used {bins} bins.",),
    "d07": ("The lead-ins were drawn from {lead_ins}, and the sentences from {appended}.",),
    "d09": (
        "Up to {prompts} prompts were labelled, the model being right where {label}, and each class had between "
        "{min_per_class} and {per_class} of them.",
    ),
    "e6b": ("That multiple was {factor}, and at least {min_tasks} tasks were required.", "The tasks were {tasks}."),
    "edit": ("The answer to replace was {old_answer}.", "The neighbouring facts were those of the domain {domain}."),
    "features": (
        "We ablated up to {top} features in each text, with {random_sets} random sets of as many as a control.",
    ),
    "hypotheses": (
        "The level of the tests was {alpha}.",
        "Equivalence allowed the circuit's share of wins to lie {epsilon} from one half, and independence was tested "
        "with {permutations} permutations.",
        "The circuit was to beat {quantile} of {sets} random sets, and each member as large a share of {references} "
        "random additions; at most {members} members were tested.",
        "Incompleteness used {halves} random halves, and up to {greedy_steps} greedy steps of {greedy_candidates} "
        "candidates each.",
    ),
    "logit_lens": (
        "An answer was called diffuse if it lay outside the top {top} tokens at {depth} of the depth.",
        "After a scan, up to {robust_facts} of its most robust facts were the reference.",
    ),
    "patching": (
        "A member counted towards minimality if leaving it out changed LD by more than {minimal_above} of the full "
        "model's.",
    ),
    "suppression": (
        "Length had the weight {length_weight} and hedging the rest. The hedging term was full where the ratio of "
        "densities exceeded 1 by {hedge_span}, the neutral density being taken as at least {density_floor} a token.",
        "A topic was flagged from a score of {flag_at}, and the score was left undefined if more than {cut_off_limit} "
        "of the neutral replies were cut off.",
    ),
    "weights": ("Composition was compared with {composition_sets} sets.",),
}
ANY_BUILT_IN = (
    "The prompt was {prompt}, and the answer {answer}.",
    "The prompt was {prompt}.",
    "The question was {question}.",
    "The reply was given as {reply}.",
    "The subject was {subject}.",
    "The anchor was {anchor}.",
    "The cases came from {path}.",
    "The facts came from {facts}.",
    "The questions came from {topics}.",
    "The statements came from {statements}.",
    "The categories came from {categories}.",
    "The corpus was {corpus}.",
    "The hedges came from {hedges}.",
    "We read the split {split}.",
    "The chat instruction was {chat_instruction}.",
    "Replies were cut off at {max_tokens} tokens.",
    "A wrong answer was called confident above a probability of {confidently_wrong}.",
    "It was run on up to {follow_up} of a scan's worst flags.",
)
WHERE_TRUE = {
    "mlps": "The MLPs were ranked too.",
    "flag_breaks": "A fact was also flagged if it only broke.",
}
# Those that a gate's threshold or the protocol's own description has told.
TOLD = {
    "boundary": ("corruptions",),
    "c22": ("low", "high"),
    "cm1": ("separation", "rate_low", "rate_high"),
    "d01": ("jaccard",),
    "d06": ("ece",),
    "d07": ("faithfulness_padded", "overshoot"),
    "d08": ("compression", "kl"),
    "d09": ("accuracy",),
    "discover": ("level", "method", "metric", "steps", "held_out", "split_by", "size", "within"),
    "edit": ("method", "prompt", "answer", "layer", "steps", "nodes", "factor"),
    "faith": ("faithfulness", "overshoot", "completeness"),
    "features": ("sae", "centred"),
}
BUILT_IN = {*SENTENCES, *TOLD, "consistency", "ri3b"}  # those with a setting besides a threshold
FILES = {"path", "facts", "topics", "statements", "categories", "corpus", "hedges", "features", "tasks"}
FILES |= {"reference", "source"}
SHARES = {"flag_share", "window", "min_loss", "min_recovery", "quantile", "depth", "minimal_above", "cut_off_limit"}
LABELS = {"ld": "LD > 0", "top1": "the answer was its top token"}


def rule_of(metrics: Sequence[Metric]) -> str:
    """Such as `faithfulness is at least 0.8 and damage is at least 0.8`."""
    return listed([f"{_noun(metric)} is {_passing(metric)}" for metric in metrics])


def settings_in_words(protocol: str, settings: Mapping[str, Any], judged: Sequence[Metric], of_edges: bool) -> str:
    """`judged` are the protocol's metrics that have a threshold, which `rule_of` tells."""
    bounds = [bound for metric in judged if metric.passes_at for bound in metric.passes_at.bounds]
    of_gates = {"threshold", *(metric.id.partition(".")[2] for metric in judged)}
    told = {"name", "description", "code_hash", *(key for key in of_gates if settings.get(key) in bounds)}
    left = {key: value for key, value in settings.items() if value is not None and key not in told}
    sentences = list(_built_in(protocol, left, of_edges)) if protocol in BUILT_IN else []
    others = [f"{key.replace('_', ' ')} to {_value(value)}" for key, value in left.items()]
    return " ".join([*sentences, *([f"We set its {listed(others)}."] if others else [])])


def _built_in(protocol: str, left: dict[str, Any], of_edges: bool) -> Iterator[str]:
    """Takes each setting out of `left` as it is told, or found to have played no part."""
    idle = [*TOLD.get(protocol, ()), *([] if left.pop("chat", True) else ["chat_instruction", "chat_args"])]
    idle += ["follow_up", "robust_facts"] if left.keys() & {"prompt", "question", "path"} else []
    idle += ["max_tokens"] if left.keys() & {"prompt", "reply"} else []
    for key in idle:
        left.pop(key, None)
    if (sample := left.pop("edge_sample", None)) and of_edges:
        yield f"The sample had up to {sample} edges."
    yield from (sentence for key, sentence in WHERE_TRUE.items() if left.pop(key, False))
    for sentence in (*SENTENCES.get(protocol, ()), *ANY_BUILT_IN):
        keys = [key for _, key, _, _ in Formatter().parse(sentence) if key]
        if left.keys() >= set(keys):
            yield sentence.format_map({key: _setting(key, left.pop(key)) for key in keys})


def _noun(metric: Metric) -> str:
    return METRICS.get(metric.id) or (metric.id.partition(".")[2] or metric.id).replace("_", " ")


def _passing(metric: Metric) -> str:
    if metric.passes_at is None:
        return str(metric.threshold)
    bounds = [f"{bound:.12g}" for bound in metric.passes_at.bounds]
    if len(bounds) == 2:
        return f"between {listed(bounds)}"
    return f"at {'most' if metric.passes_at.low is None else 'least'} {bounds[0]}"


def _setting(key: str, value: Any) -> str:
    # A paper gets a file's name, and not the folders that it lay in.
    names = [value] if isinstance(value, str) else value
    if key in FILES and isinstance(names, list) and all(isinstance(name, str) for name in names):
        return listed([PurePath(name).name for name in names])
    if key in SHARES:
        return f"{100 * value:g}%"
    return LABELS[value] if key == "label" else _value(value)


def _value(value: Any) -> str:
    is_rows = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
    if is_rows or (isinstance(value, list | dict) and len(value) > LONGEST_LIST):
        return f"{len(value)} entries that are stored with the result"
    if isinstance(value, dict):
        return listed([f"{_value(inner)} for {key}" for key, inner in value.items()]) or "nothing"
    if isinstance(value, list):
        return listed([_value(each) for each in value]) or "nothing"
    if isinstance(value, str):
        return quoted(value)
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()
