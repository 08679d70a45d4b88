"""The two methods: each turns a request into changes of weights."""

import numpy as np
import pandas as pd

from circuiteval import catalogue
from circuiteval.core import InputError, counted, listed, quoted
from circuiteval.engine import analyses
from circuiteval.models.edits import Change, Target
from circuiteval.protocols import Findings, RunContext
from circuiteval.protocols.attribution.edit.request import NEUTRAL, Request, Settings
from circuiteval.protocols.evals.answers import Answers
from circuiteval.protocols.evals.phrases import subject_spans
from circuiteval.protocols.evals.tokens import answer_tokens, subject_tokens

ABOUT_SUBJECT = "This text is about {}"  # where the edit should leave the next token alone
NOT_LOCATED = (
    "An edit that works doesn't confirm the trace: edits also work at layers where a trace finds nothing "
    "(Hase et al. 2023)."
)


def scale(request: Request, settings: Settings, findings: Findings) -> list[Change]:
    assert settings.factor is not None
    words = f"the output weights of {listed(list(map(str, request.nodes)))} were multiplied by {settings.factor:g}"
    findings.method = f"In the edit, {words}."
    return [
        Change(
            Target(layer=node.layer, head=None if node.is_mlp else node.head, factor=settings.factor, description=words)
        )
        for node in request.nodes
    ]


def rome(
    context: RunContext, request: Request, settings: Settings, findings: Findings, old: "analyses.scoring.Completion"
) -> list[Change]:
    """`old` is the prompt with the answer that it had."""
    wanted, tokenizer = request.wanted, context.tokenizer
    assert wanted and wanted.answer and wanted.subject
    layer, chosen = settings.layer, ""
    if layer is None:
        prompt, recalled = _what_it_recalls(context, request, old)
        layer = _traced_layer(context, prompt, wanted.subject, recalled)
        traced = f"{quoted(tokenizer.text_of(*recalled.answer).strip())} after {quoted(prompt)}"
        chosen = f" The layer is where the MLP map of the causal trace of {traced} peaks at the subject's last token."
    versions = [
        analyses.rome.Version(
            analyses.scoring.Completion(tokenizer.encode(prompt), answer_tokens(tokenizer, prompt, wanted.answer)),
            subject_tokens(context.tokenizer, prompt, wanted.subject)[-1],
        )
        for prompt in (wanted.prompt, *request.behind(NEUTRAL))
    ]
    neutral, corpus = (
        tokenizer.encode(ABOUT_SUBJECT.format(wanted.subject)),
        list(map(tokenizer.encode, request.corpus)),
    )
    found = analyses.rome.rank_one(context.engine, layer, versions, neutral, corpus, settings.steps)

    findings.exact("edit.layer", layer, note=chosen.strip() or None)
    findings.exact("edit.size", found.size, note="‖δ‖, over the norm of the MLP's unedited output.")
    findings.tables["steps"] = pd.DataFrame({"step": range(len(found.nll)), "nll": found.nll})
    words = (
        f"the MLP of layer {layer} was changed by ROME so that {quoted(wanted.prompt)} gives {quoted(wanted.answer)}"
    )
    findings.method = (
        f"In the edit, {words} (Meng et al. 2022). Its key is the mean input of the output matrix at the subject's "
        f"last token, over {len(versions)} versions of the prompt.{chosen} Its value took "
        f"{counted(len(found.nll) - 1, 'step')} of Adam, and the second moment of the keys is that of "
        f"{len(corpus)} sentences."
    )
    findings.method_notes.append(NOT_LOCATED)
    if found.nll[-1] >= analyses.rome.ENOUGH:
        findings.caveats.append(
            f"The search for δ stopped at protocol.steps={settings.steps}, with the answer's NLL at "
            f"{found.nll[-1]:.2g} a token, and not below {analyses.rome.ENOUGH}. More steps or another layer "
            "may do better."
        )
    if versions[0].subject == 0:
        findings.caveats.append(
            "The subject is the prompt's first token, whose activations are unlike any other's, so the edit may miss "
            "this very prompt. Put words before the subject."
        )
    if (tokens := sum(len(text) - 1 for text in corpus)) < len(found.direction):
        findings.caveats.append(
            f"The corpus has {tokens:,} tokens, and the MLP {len(found.direction):,} neurons, so the edit knows little "
            "of what to leave alone. Give more text as protocol.corpus."
        )
    return [Change(Target(layer=layer, head=None, factor=1.0, description=words), found.delta, found.direction)]


def _what_it_recalls(
    context: RunContext, request: Request, old: "analyses.scoring.Completion"
) -> tuple[str, "analyses.scoring.Completion"]:
    """A phrasing that fails may go on with mere filler, whose trace says nothing of the fact. Its anchor's does."""
    wanted = request.wanted
    assert wanted is not None
    if request.anchor and subject_spans(request.anchor, wanted.subject or ""):
        anchored = Answers(context, []).completion(wanted, request.anchor)
        if analyses.scoring.score_with(context.engine, anchored).greedy:
            return request.anchor, anchored
    return wanted.prompt, old


def _traced_layer(context: RunContext, prompt: str, name: str, completion: "analyses.scoring.Completion") -> int:
    """The peak of the MLP map at the subject's last token, with the settings of `+protocol=causal_trace`."""
    context.model_info.require_nodes(mlps=True)
    engine, usual = context.engine, catalogue.option("protocol", "causal_trace")
    subject = subject_tokens(context.tokenizer, prompt, name)
    sd = usual["noise"] * analyses.trace.embedding_sd(engine)
    noised = analyses.trace.with_noise(engine, completion, subject, sd, usual["draws"], context.seed)
    window = max(1, round(usual["window"] * context.model_info.n_layers))
    traced = analyses.trace.trace(engine, noised, subject[-1], window, ["mlp"])
    by_layer = traced.restored["mlp"].mean(0)[subject[-1]]
    least = traced.noised.mean() + usual["min_loss"] * traced.clean
    if min(traced.clean, by_layer.max()) <= least:
        raise InputError(
            f"The trace of {quoted(context.tokenizer.text_of(*completion.answer))} has no peak at {quoted(name)}, "
            "so it names no layer to edit. Give protocol.layer, such as the one that the trace of a known fact names."
        )
    return int(np.argmax(by_layer))
