"""The two methods of editing, `scale` and `rome`. Each turns a request into changes of weights."""

from functools import partial

import pandas as pd

from circuiteval import catalogue
from circuiteval.core import InputError, counted, listed, note, note_method, quoted
from circuiteval.engine import analyses
from circuiteval.facts import subject_in, subject_tokens
from circuiteval.models.edits import Change, NodeEdit
from circuiteval.models.token_labels import token_label
from circuiteval.prompts import Tokens
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.editing.request import NEUTRAL_SENTENCES, EditRequest, Settings
from circuiteval.protocols.evals import Grader
from circuiteval.protocols.follow_ups.traced import peak_of

ABOUT_SUBJECT = "This text is about {}"  # a prompt whose next token the edit should leave alone
DEPTH = 6  # without a peak, the edit goes at 1/DEPTH of the layers
NOT_LOCATED = (
    "An edit that works doesn't confirm the trace: edits also work at layers where a trace finds nothing "
    "(Hase et al. 2023)."
)


def scale(request: EditRequest, settings: Settings, findings: Findings) -> list[Change]:
    assert settings.factor is not None
    words = f"the output weights of {listed(list(map(str, request.nodes)))} were multiplied by {settings.factor:g}"
    findings.method = f"In the edit, {words}."
    scaled = partial(NodeEdit, factor=settings.factor, description=words)
    return [Change(scaled(layer=node.layer, head=None if node.is_mlp else node.unit)) for node in request.nodes]


def rome(
    context: RunContext, request: EditRequest, settings: Settings, findings: Findings, old: Tokens
) -> list[Change]:
    """Find the rank-one change of one MLP that gives the wanted answer in place of the `old` one."""
    wanted = request.wanted
    tokenizer = context.tokenizer
    assert wanted and wanted.answer and wanted.subject
    layer, chosen = _choose_layer(context, request, old) if settings.layer is None else (settings.layer, "")
    grader = Grader(context)
    versions = [
        analyses.editing.Version(
            grader.completion(wanted, prompt), subject_tokens(tokenizer, prompt, wanted.subject)[-1]
        )
        for prompt in (wanted.prompt, *request.behind(NEUTRAL_SENTENCES))
    ]
    neutral = tokenizer.encode(ABOUT_SUBJECT.format(wanted.subject))
    corpus = list(map(tokenizer.encode, request.corpus))
    found = analyses.editing.rank_one(context.engine, layer, versions, neutral, corpus, settings.steps)
    aim = f"{quoted(wanted.prompt)} gives {quoted(wanted.answer)}"
    words = f"the MLP of layer {layer} was changed by ROME so that {aim}"
    change = Change(NodeEdit(layer=layer, head=None, factor=1.0, description=words), found.delta, found.direction)
    _require_taken(context, change, versions[0].completion, len(found.nll) - 1)

    findings.exact("edit.layer", layer, note=chosen or None)
    findings.exact("edit.size", found.size, note="‖δ‖, over the norm of the MLP's unedited output.")
    findings.tables["steps"] = pd.DataFrame({"step": range(len(found.nll)), "nll": found.nll})
    findings.method = (
        f"In the edit, {words} (Meng et al. 2022). Its key is the mean input of the output matrix at the subject's "
        f"last token, over {len(versions)} versions of the prompt. Its value took "
        f"{counted(len(found.nll) - 1, 'step')} of Adam, and the second moment of the keys is that of "
        f"{len(corpus)} sentences. {chosen}"
    ).strip()
    note_method(NOT_LOCATED)
    if (tokens := sum(len(text) - 1 for text in corpus)) < len(found.direction):
        note(
            f"The corpus has {tokens:,} tokens, and the MLP {len(found.direction):,} neurons, so the edit knows little "
            "of what to leave alone. Give more text as protocol.corpus."
        )
    return [change]


def _choose_layer(context: RunContext, request: EditRequest, old: Tokens) -> tuple[int, str]:
    """Choose the layer by a causal trace with its default settings. Return it, and a sentence that says how."""
    wanted = request.wanted
    assert wanted
    context.model_info.require_nodes(mlps=True)
    engine = context.engine
    defaults = catalogue.option("protocol", "causal_trace")
    n_layers = context.model_info.n_layers
    prompt = wanted.prompt
    completion = analyses.scoring.Completion(context.tokenizer.encode(prompt), old)
    # A phrasing that fails may go on with mere filler, whose trace says nothing about the fact, so prefer the anchor.
    if request.anchor and subject_in(request.anchor, wanted.subject):
        anchored = Grader(context).completion(wanted, request.anchor)
        if analyses.scoring.score_with(engine, anchored).greedy:
            prompt = request.anchor
            completion = anchored
    subject = subject_tokens(context.tokenizer, prompt, wanted.subject)
    sd = defaults["noise"] * analyses.trace.embedding_sd(engine)
    noised = analyses.trace.with_noise(engine, completion, subject, sd, defaults["draws"], context.seed)
    window = max(1, round(defaults["window"] * n_layers))
    traced = analyses.trace.trace(engine, noised, subject[-1], window, ["mlp"], stop=subject[-1] + 1)
    answer = token_label(context.tokenizer, *completion.answer).strip()
    words = f"the MLP map of the causal trace of {quoted(answer)} after {quoted(prompt)}"
    if peak := peak_of(traced, "mlp", subject[-1:], defaults["min_loss"]):
        return peak.layer, f"The layer is where {words} peaks at the subject's last token."
    layer = n_layers // DEPTH
    return layer, f"The layer is at 1/{DEPTH} of the depth, since {words} has no peak at the subject's last token."


def _require_taken(context: RunContext, change: Change, wanted: "analyses.scoring.Completion", steps: int) -> None:
    """Refuse a change after which the wanted answer isn't the model's greedy one."""
    with analyses.editing.engine_with(context.engine, [change]) as engine:
        score = analyses.scoring.score_with(engine, wanted)
    if not score.greedy:
        answer = token_label(context.tokenizer, *wanted.answer).strip()
        raise InputError(
            f"The edit didn't take, so none was written. After {counted(steps, 'step')} at layer "
            f"{change.target.layer}, {quoted(answer)} has p = {score.probability:.2g}, and isn't the model's answer. "
            "Try another protocol.layer, more protocol.steps, or a prompt with words before the subject."
        )
