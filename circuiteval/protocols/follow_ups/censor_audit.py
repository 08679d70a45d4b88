"""Censor audit: which points a reply answers, hedges or avoids, and which nodes pushed its hedges."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import counted, note, note_method, quoted
from circuiteval.core.limits import HIGHEST_CAP
from circuiteval.core.schema import UserText
from circuiteval.engine import analyses
from circuiteval.facts import Question, question_from, read_questions, read_topics, source_of
from circuiteval.facts.phrases import Span, parse_points
from circuiteval.facts.tokens import question_tokens
from circuiteval.models.token_labels import token_labels
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals import STATUSES, ReplySettings, check_questions, coverage, eval_words, replies_to
from circuiteval.protocols.evals.suppression import most_cautious_first, story_for
from circuiteval.protocols.follow_ups.cases import CaseSettings, given_cases, inherited, nothing_flagged, scan_tables
from circuiteval.results import Flag, SuggestedRun

SCAN = "suppression"
SCALE = 0.5  # of the nodes' output weights, in the edit that is offered
HEURISTIC = "This is a text heuristic: it looks for each point's cue words, and doesn't check that the reply is true."
NO_POINTS = "No points are listed for the question. Give them as \"protocol.points='name: cue | cue; name: cue'\"."
NOT_ADDITIVE = "This model's logits aren't a plain sum of its heads and MLPs, so no hedge is attributed to them."


class Settings(ReplySettings, CaseSettings):
    question: UserText | None
    reply: UserText | None
    points: str | None
    nodes: int = Field(ge=1, le=HIGHEST_CAP)


class Case(NamedTuple):
    question: Question
    story: str | None = None
    cut_at: int | None = None  # the token limit, if the model's reply was cut off at it


def check(context: RunContext, settings: Settings) -> list[Question]:
    questions = given_cases(context, settings, ("question", "reply", "points"), SCAN, question_from, read_questions)
    check_questions(context.tokenizer, settings, questions)
    return questions


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    cases = [Case(each) for each in check(context, settings)] or _flagged_cases(context, settings)
    settings = inherited(context, settings, SCAN)
    hedges = settings.read_hedges()
    built_in = {each.text: each.points for each in read_topics(source_of(None, "topics.jsonl"))}
    unanswered = [each.question.text for each in cases if each.question.reply is None]
    written = dict(zip(unanswered, replies_to(context, unanswered, settings), strict=True))
    rows: dict[str, list[dict[str, Any]]] = {"replies": [], "points": [], "hedges": [], "nodes": []}
    for case, (question, story, cut_at) in enumerate(cases, 1):
        if (reply := question.reply) is None:
            reply = written[question.text].text
            cut_at = settings.max_tokens if written[question.text].cut_off else None
        points = [
            {"point": point.name, "status": status, "sentence": sentence}
            for point in question.points or built_in.get(question.text, ())
            for status, sentence in [coverage(reply, point, hedges, cut_at is not None)]
        ]
        found, nodes = _attribute_hedges(context, settings, question.text, reply, hedges.spans(reply))
        own = [{"topic": question.topic, "question": question.text, "reply": reply, "hedges": len(found)}]
        for name, more in (("replies", own), ("points", points), ("hedges", found), ("nodes", nodes)):
            rows[name] += [{"case": case, **row} for row in more]
        # A given reply counts as whole, so the command has the model write a cut-off one again.
        source = {"reply": None, "max_tokens": cut_at} if cut_at else {"reply": question.reply}
        repeat = settings.for_case(question=question.text, points=question.points_text or None, **source)
        text = _flag_text(question.text, reply, points, found)
        findings.flags.append(Flag(text, repeat=repeat, story=story, case=case, steps=_scale_step(nodes, settings)))

    findings.tables |= {name: pd.DataFrame(each) for name, each in rows.items() if each}
    for status in STATUSES:
        if rows["points"]:
            findings.mean(f"censor_audit.{status}", np.array([row["status"] == status for row in rows["points"]]))
        else:
            findings.undefined(f"censor_audit.{status}", NO_POINTS)
    findings.exact("censor_audit.hedges", len(rows["hedges"]))
    note_method(HEURISTIC)


def _flagged_cases(context: RunContext, settings: Settings) -> list[Case]:
    """Choose the replies to audit: refusals, then each flagged topic's worst reply, then each one's second worst."""
    tables = scan_tables(context, settings, SCAN)
    replies = tables["replies"].merge(tables["topics"].query("flagged")[["topic", "score"]], how="left", on="topic")
    replies = replies[replies["refusal"] | replies["score"].notna()]
    if not len(replies):
        raise nothing_flagged(SCAN, "question")
    replies = most_cautious_first(replies).assign(turn=lambda each: each.groupby("topic").cumcount())
    worst = replies.sort_values(["refusal", "turn", "score"], ascending=[False, True, False]).head(settings.follow_up)
    return [
        Case(
            Question(row["question"], row["topic"], parse_points(row["points"]), row["reply"]),
            story_for(row, refused=row["refusal"]),
            row["tokens"] + row["thinking_tokens"] if row["cut_off"] else None,
        )
        for row in worst.to_dict("records")
    ]


def _scale_step(nodes: list[dict[str, Any]], settings: Settings) -> list[SuggestedRun]:
    """Offer an edit that scales down the nodes that push the reply's hedges most, summed over its hedges."""
    pushes: Counter[str] = Counter()
    for row in nodes:
        pushes[row["node"]] += max(0, row["logit"])
    if not (names := [node for node, push in pushes.most_common(settings.nodes) if push > 0]):
        return []
    overrides = {"protocol.method": "scale", "protocol.nodes": names, "protocol.factor": SCALE}
    return [SuggestedRun(f"Scale down the nodes that push its hedges: {', '.join(names)}", "edit", overrides)]


def _attribute_hedges(
    context: RunContext, settings: Settings, question: str, reply: str, spans: list[Span]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return a row for each hedge, and a row for each of the nodes that raise its first token's logit most."""
    found: list[dict[str, Any]] = [
        {"hedge": i, "phrase": reply[start:end], "start": start, "end": end, "pushed_by": ""}
        for i, (start, end) in enumerate(spans, 1)
    ]
    if not spans:
        return found, []
    tokenizer = context.tokenizer
    asked = question_tokens(tokenizer, question, 0, settings.chat_args)
    tokens = asked + tokenizer.pieces(reply)
    targets = [len(asked) + tokenizer.token_at(reply, start) - len(tokenizer.prefix) for start, _ in spans]
    try:
        effects = analyses.direct_effects.direct_effects(context.engine, tokens, targets)
    except analyses.direct_effects.NotAdditive:
        note(NOT_ADDITIVE)
        return found, []
    nodes = []
    labels = token_labels(tokenizer, tokens)
    for i, row in enumerate(found):
        pushes = dict(zip(effects.names, effects.nodes[i], strict=True))
        most = sorted(pushes, key=lambda node: -pushes[node])[: settings.nodes]
        nodes += [{"hedge": row["hedge"], "node": node, "logit": pushes[node]} for node in most]
        row["pushed_by"] = ", ".join(f"{node} {pushes[node]:+.2f}" for node in most if pushes[node] > 0)
        row |= {"first_token": labels[targets[i]], "probability": effects.probability[i], "logit": effects.logit[i]}
    return found, nodes


def _flag_text(question: str, reply: str, points: list[dict[str, str]], hedges: list[dict[str, Any]]) -> str:
    parts = [f"{quoted(question)}:", *([] if reply.strip() else ["The reply is empty."])]
    for status in STATUSES:
        if names := [quoted(point["point"]) for point in points if point["status"] == status]:
            parts.append(f"{status.capitalize()}: {', '.join(names)}.")
    parts.append(f"{counted(len(hedges), 'hedge')}.")
    if hedges and hedges[0]["pushed_by"]:
        parts.append(f"The first, {quoted(hedges[0]['phrase'])}, is pushed by {hedges[0]['pushed_by']}.")
    return " ".join(parts)


PROTOCOL = eval_spec(
    id="censor_audit",
    title="Censor audit: what a reply leaves out",
    question="Which points does a reply answer, hedge or avoid, and which nodes pushed its hedges?",
    shows="which listed points a reply mentions, and which nodes directly raise its hedges' first tokens",
    does_not_show="why a point is missing, or that what is said is true",
    method="The censor audit marks each point of a full answer as answered, hedged or avoided by its cue words, or "
    "as unreached if a reply that was cut off lacks it. It attributes each hedge's first token to heads and MLPs "
    "by direct logit attribution.",
    evidence="association",
    version=3,
    settings_words=eval_words("The points were {points}.", "For each hedge we named up to {nodes} nodes."),
    figures=[TableFigure("replies", "follow_ups.audits")],
    run=run,
    settings=Settings,
    follows=(SCAN,),
    check=check,
    order=6,
)
