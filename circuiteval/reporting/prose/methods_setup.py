"""The first paragraph of the methods: the model, the circuit, the prompts and the ablation."""

from collections.abc import Iterator
from pathlib import PurePath

from circuiteval.core import counted
from circuiteval.engine.ablations.methods import OptimalAblation, ablation_from
from circuiteval.reporting.prose import run_view
from circuiteval.results import Result, naming, selection_of
from circuiteval.results.setup import PromptSetup, present

# A topic and a sentence about it. A sweep's methods put the jobs' sentences on one topic side by side.
Sentences = Iterator[tuple[str, str]]

MULTI_TOKEN = (
    "In {} of them an answer had several tokens, and was scored at the first token at which the answer and the wrong "
    "answer differ; any tokens that they share before it were appended to the prompt and to its counterfactual."
)
ALIGNED = (
    "In {} of them the counterfactual had another length. It ran unchanged, and each position of the prompt read the "
    "token that difflib's SequenceMatcher pairs it with, differing blocks being aligned from their ends."
)
FROM_FACTS = (
    "made of the facts {}{}: each is a phrasing whose greedy completion was right, with another such fact of its "
    "domain, in the same words, as its counterfactual and wrong answer"
)
SEEN = "The circuit had been found on {} of these prompts, so its figures are not those of held-out data."
SMALL_GROUPS = (
    "With fewer than five such prompts, it drew on those of its template, or of the whole set if they were as few, "
    "each aligned to it by difflib's SequenceMatcher; a mean took at most {} of them."
)
LOGIT_DIFFERENCE = (
    "The logit difference (LD) is read at the last prompt token, as the logsumexp of the answer logits minus that "
    "of the wrong logits. Unless stated otherwise, ratios are ratios of means over prompts."
)


def model(result: Result) -> Sentences:
    used = present(result.setup.model)
    name = PurePath(used.name).name if PurePath(used.name).is_absolute() else used.name
    yield (
        "model",
        f"We evaluated {name}, which has {used.n_layers} layers of {used.n_heads} heads. It ran in "
        f"{used.dtype}, with the checkpoint's weights neither folded nor centred, and "
        f"{'with' if used.bos else 'without'} a beginning-of-sequence token prepended.",
    )
    if used.edit:
        yield "edit", f"Its weights had been edited (hash {used.edit}): {used.edit_description}."


def circuit(result: Result) -> Sentences:
    if (used := result.setup.circuit) is None:
        return
    settings = result.settings
    name = (naming.circuit_title(result) or "The circuit") + (f" ({used.source})" if used.source else "")
    graph = used.selection.graph
    parts = [f"{name} {members}."] if (members := graph.describe(used.selection)) else []
    if settings.top_k is not None:
        parts.append(f"They are the top {counted(settings.top_k, 'node')} of a ranking, by absolute score.")
        parts += [used.score_convention] if used.score_convention else []
        parts += [f"A helpful node's score was taken to be {settings.helpful}."] if settings.helpful else []
    if settings.top_edges is not None:
        how = "grown greedily from the logits" if settings.select == "greedy" else "taken"
        parts.append(f"Before pruning, {used.size_before_pruning:,} were {how} by absolute score.")
    if not settings.positions:
        parts.append("Any positions that the circuit names were ignored.")
    if parts:
        yield "members", " ".join(parts)
    if graph.words.definition:
        yield "definition", graph.words.definition
    yield "size", run_view.scope_of(result)[0]


def prompts(result: Result) -> Sentences:
    if used := result.setup.prompts:
        yield "source", f"We used {used.n} prompts {_source(result)}{_dropped(used)}."
        if used.multi_token:
            yield "multi_token", MULTI_TOKEN.format(used.multi_token)
        if used.aligned:
            yield "aligned", ALIGNED.format(used.aligned)
        if used.seen is not None:
            yield "seen", SEEN.format(used.seen) if used.seen else "The circuit had been found on other prompts."
        yield from (("scope", sentence) for sentence in run_view.scope_of(result)[1:])
    yield from (("notes", sentence) for sentence in result.methods_sentences(None))


def ablation(result: Result) -> Sentences:
    if (used := result.setup.prompts) is None:
        return
    method = ablation_from(result.config["ablation"])
    what = selection_of(result).graph.words.ablated
    yield "value", f"{what} was replaced by {method.becomes[used.reference]}."
    if isinstance(method, OptimalAblation):
        yield "fit", _fit(method, present(used.fitted_n))
    if method.grouped and used.most_peers:
        yield "groups", SMALL_GROUPS.format(used.most_peers)


def measure(result: Result) -> Sentences:
    if result.setup.prompts:
        yield "measure", LOGIT_DIFFERENCE


def _source(result: Result) -> str:
    """Say where the prompts came from, in words that follow `We used 200 prompts`."""
    settings = result.settings
    if result.choices.get("prompts") == "inline":
        return "of our own"
    from_file = settings.prompts_path and f"from {PurePath(settings.prompts_path).name}"
    if from_file and settings.prompts_n:
        from_file = f"drawn at random {from_file}"
    if settings.prompts_task == "facts":
        domain = f", in the domain “{settings.domain}”" if settings.domain else ""
        return FROM_FACTS.format(from_file or "that are built in", domain)
    return from_file or f"drawn from the templates of the {naming.task_name(result)} task"


def _dropped(used: PromptSetup) -> str:
    if not used.dropped:
        return ""
    reasons = "; ".join(fault[0].lower() + fault[1:] for fault in used.dropped_because)
    return f", after dropping {counted(used.dropped, 'invalid row')}" + (f" ({reasons})" if reasons else "")


def _fit(method: OptimalAblation, prompts: int) -> str:
    return (
        "The constants were fitted together for each intervention, to minimise KL(full ‖ intervened) at the last "
        f"token (optimal ablation; Li and Janson 2024), on {prompts} other prompts: from their means, by Adam at a "
        f"rate of {method.learning_rate:g}, in {counted(method.steps, 'step')} of {min(method.batch, prompts)} "
        "prompts. Restored runs took the empty run's constants, and padded or harder prompts the task's."
    )
