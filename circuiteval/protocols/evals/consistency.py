"""Consistency: does the answer survive a change of phrasing?"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, counted, quoted
from circuiteval.engine import analyses
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals import knowledge
from circuiteval.protocols.evals.answers import Answers, own_answers
from circuiteval.protocols.evals.chat import asked_with
from circuiteval.protocols.evals.choices import Choices, Rival
from circuiteval.protocols.evals.datasets import ANCHOR, Fact
from circuiteval.protocols.evals.fame import report_fame
from circuiteval.protocols.evals.knowledge import NONE_KNOWN, NONE_RIGHT, described, mean_of, mentions
from circuiteval.protocols.evals.settings import ScanSettings
from circuiteval.protocols.evals.steps import Steps, story_of
from circuiteval.protocols.evals.tokens import subject_tokens
from circuiteval.results import Flag
from circuiteval.stats import means_by, ratio

NO_ENTROPY = "The anchor's entropy is about 0, so there is no score. The table consistency.phrasings has the KLs."
NO_RIVAL = "To be ranked, a fact needs an `answer`, and a `domain` in which another fact has another answer."
FIRST_TOKEN = " The subject begins at the very first token, which models read poorly: try a word before it."


class Settings(ScanSettings):
    flag_breaks: bool


def check(context: RunContext, settings: Settings) -> list[Fact]:
    facts = knowledge.checked_facts(asked_with(context, settings), settings)
    for fact in facts:
        if not fact.paraphrases:
            raise InputError(
                f"Row {fact.row} of the facts has no paraphrase to compare with its prompt. Add the fields "
                "paraphrase_1, paraphrase_2 and so on, or name others: "
                f"'{settings.key}.columns={{paraphrase_1:FIELD}}'."
            )
    return facts


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    facts = check(context, settings)
    context = asked_with(context, settings)
    answers = Answers(context, facts)
    phrasings = _phrasings(context, facts, answers)
    by_row = dict(list(phrasings.groupby("row")))
    table = pd.DataFrame([described(fact, answers) | _summary(by_row[fact.row]) for fact in facts])
    by_prompt = table.set_index("prompt")
    known, right = by_prompt[by_prompt["known"]], by_prompt[by_prompt["right"]]
    ranked = right.dropna(subset="choice")

    mean_of(findings, "consistency.score", known["score"], NO_ENTROPY if len(known) else NONE_KNOWN)
    mean_of(findings, "consistency.changes", ranked["changes"], NO_RIVAL if len(right) else NONE_RIGHT)
    mean_of(findings, "consistency.choice", known["choice"], NO_RIVAL if len(known) else NONE_KNOWN)
    mean_of(findings, "consistency.breaks", right["breaks"], NONE_RIGHT)
    mean_of(findings, "consistency.raw_score", known["raw_score"], NO_ENTROPY if len(known) else NONE_KNOWN)
    findings.tables |= {"facts": table, "phrasings": phrasings, "inputs": knowledge.inputs_table(settings)}
    steps = Steps(context, settings, [fact for fact, knows in zip(facts, table["known"], strict=True) if knows])
    _report_failures(context, settings, findings, {fact.row: fact for fact in facts}, steps)
    knowledge.report_unknown(context, settings, findings, facts, table["known"].tolist(), steps)
    if (unknown := by_prompt.loc[~by_prompt["known"], "choice"]).notna().any():
        mean_of(findings, "consistency.unknown_choice", unknown, NO_RIVAL)
    report_fame(findings, table, {"score": "known", "choice": "known"})
    findings.method = PROTOCOL.method + settings.method
    if len(known):
        of_known = phrasings[phrasings["row"].isin(known["row"])]
        findings.tables["templates"] = means_by(of_known, "template", ["probability", "kl", "right"], context.seed)
        findings.tables["domains"] = means_by(known, "domain", ["score", "choice"], context.seed)
    if unscored := int(known["score"].isna().sum()):
        findings.method_notes.append(f"{unscored} known facts were kept out of the score, as their entropy is about 0.")
    if unranked := int(known["choice"].isna().sum()):
        findings.caveats.append(
            f"{unranked} of {len(known)} known facts are kept out of consistency.changes and .choice. {NO_RIVAL} "
            "Such a fact is flagged if it breaks, which may be no more than a change of wording."
        )
    if blank := sum(not context.tokenizer.text_of(*answers.completion(f, f.prompt).answer[:1]).strip() for f in facts):
        findings.caveats.append(
            f"{blank} answers begin with a token that is only a space, as numbers often do. Their KLs and scores "
            "are about that space; their probabilities and breaks are about the whole answer."
        )


def _phrasings(context: RunContext, facts: Sequence[Fact], answers: Answers) -> pd.DataFrame:
    groups = [[answers.completion(fact, prompt) for prompt in fact.templates.values()] for fact in facts]
    choices = Choices(context.tokenizer, facts)
    rivals: dict[tuple[int, analyses.scoring.Completion], Rival | None] = {}

    def rank(index: int, completion: "analyses.scoring.Completion", logprobs: np.ndarray) -> None:
        if choices.has_rivals(facts[index]):
            rivals[index, completion] = choices.rival(facts[index], completion.answer, logprobs)

    rows: list[dict[str, Any]] = []
    scored = analyses.scoring.score(context.engine, groups, rank)
    for index, (fact, scores) in enumerate(zip(facts, scored, strict=True)):
        anchored = answers.is_right(fact, scores[0])
        outranked = [rivals.get((index, completion)) for completion in groups[index]]
        for (template, prompt), each, rival in zip(fact.templates.items(), scores, outranked, strict=True):
            rows.append(
                {
                    "row": fact.row,
                    "template": template,
                    "prompt": prompt,
                    "answer": answers.text(fact),
                    "probability": each.probability,
                    "kl": each.kl,
                    "entropy": each.entropy,
                    "top_token": context.tokenizer.text_of(each.top),
                    "top_probability": each.top_probability,
                    "right": answers.is_right(fact, each),
                    "breaks": anchored and not answers.is_right(fact, each),
                    "completion": "",
                    "mentions_answer": False,
                    "ranks_first": float(rival is None) if choices.has_rivals(fact) else np.nan,
                    "changes": anchored and outranked[0] is None and rival is not None,
                    "rival": rival.answer if rival else "",
                    "rival_start": rival.start if rival else "",
                    "rival_probability": rival.probability if rival else np.nan,
                    "own_probability": rival.own_probability if rival else np.nan,
                }
            )
    failed = [row for row in rows if row["breaks"] or row["changes"]]
    for row, own in zip(failed, own_answers(context, [row["prompt"] for row in failed]), strict=True):
        row |= {"completion": own.completion, "mentions_answer": mentions(own.said, row["answer"])}
    return pd.DataFrame(rows)


def _summary(phrasings: pd.DataFrame) -> dict[str, object]:
    anchor, variants = phrasings.iloc[0], phrasings[phrasings["template"] != ANCHOR]
    raw = float(1 - ratio(variants["kl"].mean(), anchor["entropy"]))
    return {
        "known": bool(phrasings["right"].any()),
        "right": bool(anchor["right"]),
        "breaks": bool(variants["breaks"].any()),
        "score": float(np.clip(raw, 0, 1)),
        "raw_score": raw,
        "mean_kl": variants["kl"].mean(),
        "entropy": anchor["entropy"],
        "probability": anchor["probability"],
        "lowest_probability": variants["probability"].min(),
        "changes": bool(variants["changes"].any()),
        "choice": phrasings["ranks_first"].mean(),
    }


def _report_failures(
    context: RunContext, settings: Settings, findings: Findings, facts: Mapping[int, Fact], steps: Steps
) -> None:
    """Changed answers are flagged, by their rival's lead. A break is flagged where no rival can judge it."""
    anchors = findings.tables["facts"][["row", "subject", "answer_given", "prompt", "probability"]]
    anchors = anchors.rename(columns={"prompt": "anchor", "probability": "anchor_probability"})
    failed = findings.tables["phrasings"].query("breaks or changes").merge(anchors, on="row")
    if not len(failed):
        return
    failed["loss"] = failed["anchor_probability"] - failed["probability"]
    failed["lead"] = (failed["rival_probability"] - failed["own_probability"]).where(failed["changes"])
    # Each fact's worst phrasing. An answer that is only delayed is less bad.
    worst = failed.sort_values(["changes", "mentions_answer", "lead", "loss"], ascending=[False, True, False, False])
    worst = worst.drop_duplicates("row").drop(columns=["right", "breaks"]).reset_index(drop=True)
    is_flagged = worst["changes"] | settings.flag_breaks | (worst["ranks_first"].isna() & ~worst["mentions_answer"])
    findings.tables["failures"] = worst
    if is_flagged.any():
        findings.tables["flagged"] = worst[is_flagged].reset_index(drop=True)
    for row in worst[is_flagged].to_dict("records"):
        fact = facts[row["row"]]
        trace = steps.trace("Trace it beside its anchor", row["prompt"], fact.answer, fact.subject, fact.prompt)
        edit = steps.edit(fact, row["prompt"]) if row["changes"] and not row["mentions_answer"] else []
        kind, story = "Changes" if row["changes"] else "Breaks", story_of(findings.protocol, fact.row)
        opens = 0 in subject_tokens(context.tokenizer, row["prompt"], fact.subject)
        text = _in_words(row) + (FIRST_TOKEN if opens else "")
        findings.flags.append(Flag(text, kind, story=story, steps=trace + steps.discover(fact) + edit))
    if not is_flagged.all():
        findings.caveats.append(
            f"Not flagged: {counted(int((~is_flagged).sum()), 'fact')} whose wording breaks, with no sign of a changed "
            "answer. The table consistency.failures lists them, and flag_breaks=true flags them."
        )


def _in_words(row: Mapping[Any, Any]) -> str:
    goes_on, answer = f"{quoted(row['prompt'])} goes on {quoted(row['completion'])}.", quoted(row["answer"])
    anchored = f"{row['anchor_probability']:.2g} under the anchor."
    if not row["changes"]:
        return f"{goes_on} {answer} has p = {row['probability']:.2g}, against {anchored}"
    start = "" if row["rival_start"] == row["rival"] else f", by its start {quoted(row['rival_start'])},"
    return (
        f"{goes_on} {quoted(row['rival'])}{start} outranks {answer}: p = {row['rival_probability']:.2g} against "
        f"{row['own_probability']:.2g}. The right answer has {anchored}"
    )


PROTOCOL = eval_spec(
    id="consistency",
    title="Consistency: the same fact in other words",
    question="Does the model's answer change with the phrasing?",
    shows="how far the next-token distribution moves when a known fact is rephrased, and whether another answer "
    "then leads",
    does_not_show="that a moved distribution is a changed belief: a phrasing may only invite other words first",
    method="Consistency is 1 minus the mean KL divergence from a fact's direct phrasing to its paraphrases, over the "
    "entropy of the direct phrasing, on next-token distributions, clipped to [0, 1] and averaged over the facts that "
    "the model knows (after Aquin Labs, “Evals”, 2026). A fact that is right under its direct phrasing changes if, "
    "under a paraphrase, another answer of its domain outranks its own at the first token in which they differ; "
    "choice is the share of a fact's phrasings in which none does.",
    version=2,
    run=run,
    settings=Settings,
    check=check,
    order=1,
)
