"""Consistency: does the answer survive a change of phrasing?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, counted, note, note_method, note_set_aside, quoted
from circuiteval.facts.records import DIRECT, Fact
from circuiteval.facts.rivals import RivalFinder
from circuiteval.facts.tokens import LEAD_IN
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals.answers import Grader, with_chat
from circuiteval.protocols.evals.fact_scans import (
    NONE_KNOWN,
    NONE_RIGHT,
    ScanSettings,
    checked_facts,
    fact_columns,
    report_mean,
)
from circuiteval.protocols.evals.fame import report_fame
from circuiteval.protocols.evals.flag_steps import FactSteps, story_of
from circuiteval.protocols.evals.phrasings import score_phrasings
from circuiteval.protocols.evals.unknown_facts import report_unknown
from circuiteval.protocols.evals.words import eval_words
from circuiteval.results import Flag
from circuiteval.stats import means_by, ratio

NO_ENTROPY = "The anchor's entropy is about 0, so there is no score. The table consistency.phrasings has the KLs."
NO_RIVAL = "To be ranked, a fact needs an `answer`, and a `domain` in which another fact has another answer."


class Settings(ScanSettings):
    flag_breaks: bool


def check(context: RunContext, settings: Settings) -> list[Fact]:
    facts = checked_facts(with_chat(context, settings), settings)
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
    context = with_chat(context, settings)
    grader = Grader(context, facts)
    scored = grader.with_names_given(facts)
    phrasings, failed = score_phrasings(context, scored, grader, RivalFinder(context.tokenizer, facts))
    by_row = dict(list(phrasings.groupby("row")))
    table = pd.DataFrame([fact_columns(fact, grader) | _fact_scores(by_row[fact.row]) for fact in scored])
    by_prompt = table.set_index("prompt")
    known = by_prompt[by_prompt["known"]]

    _report_means(findings, known, by_prompt[by_prompt["right"]])
    findings.tables |= {"facts": table, "phrasings": phrasings}
    steps = FactSteps(context, settings, [fact for fact, knows in zip(facts, table["known"], strict=True) if knows])
    _report_failures(settings, findings, failed, {fact.row: fact for fact in facts}, steps)
    report_unknown(context, settings, findings, facts, table["known"].tolist(), steps)
    if (unknown := by_prompt.loc[~by_prompt["known"], "choice"]).notna().any():
        report_mean(findings, "consistency.unknown_choice", unknown, NO_RIVAL)
    report_fame(findings, table, {"score": "known", "choice": "known"})
    findings.method = PROTOCOL.method + settings.chat_sentence
    if len(known):
        of_known = phrasings[phrasings["row"].isin(known["row"])]
        findings.tables["templates"] = means_by(of_known, "template", ["probability", "kl", "right"], context.seed)
        findings.tables["domains"] = means_by(known, "domain", ["score", "choice"], context.seed)
    _note_exceptions(known, phrasings)


def _report_means(findings: Findings, known: pd.DataFrame, right: pd.DataFrame) -> None:
    no_score = NO_ENTROPY if len(known) else NONE_KNOWN
    ranked = right.dropna(subset="choice")
    report_mean(findings, "consistency.score", known["score"], no_score)
    report_mean(findings, "consistency.changes", ranked["changes"], NO_RIVAL if len(right) else NONE_RIGHT)
    report_mean(findings, "consistency.choice", known["choice"], NO_RIVAL if len(known) else NONE_KNOWN)
    report_mean(findings, "consistency.breaks", right["breaks"], NONE_RIGHT)
    report_mean(findings, "consistency.raw_score", known["raw_score"], no_score)


def _note_exceptions(known: pd.DataFrame, phrasings: pd.DataFrame) -> None:
    """Note the facts that a mean lacks, and the phrasings that were asked twice."""
    if unscored := int(known["score"].isna().sum()):
        note_method(f"{unscored} known facts were kept out of the score, as their entropy is about 0.")
    if unranked := int(known["choice"].isna().sum()):
        summary = f"{unranked} of {len(known)} known facts are kept out of consistency.changes and .choice."
        risk = "Such a fact is flagged if it breaks, which may be no more than a change of wording."
        note_set_aside(f"{summary} {NO_RIVAL} {risk}", summary)
    if again := int((phrasings["asked_again"] != "").sum()):
        note_method(
            f"We asked {counted(again, 'failed paraphrase')} again with {quoted(LEAD_IN.strip())} in front, since the "
            "subject was at the first token or wasn't given. Only a second failure counted as a change or a break."
        )


def _fact_scores(phrasings: pd.DataFrame) -> dict[str, object]:
    """Summarise one fact's phrasings, of which the first is the anchor."""
    anchor = phrasings.iloc[0]
    variants = phrasings[phrasings["template"] != DIRECT]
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
    settings: Settings, findings: Findings, failed: pd.DataFrame, facts: Mapping[int, Fact], steps: FactSteps
) -> None:
    """List each failed fact's worst phrasing, and flag it if its answer changes or it breaks without having rivals."""
    anchors = findings.tables["facts"][["row", "subject", "answer_given", "prompt", "probability"]]
    anchors = anchors.rename(columns={"prompt": "anchor", "probability": "anchor_probability"})
    failed = failed.merge(anchors, on="row")
    if not len(failed):
        return
    failed["loss"] = failed["anchor_probability"] - failed["probability"]
    failed["lead"] = (failed["rival_probability"] - failed["own_probability"]).where(failed["changes"])
    # The worst is a change with a large lead for the rival. An answer that is only delayed is less bad.
    worst = failed.sort_values(["changes", "mentions_answer", "lead", "loss"], ascending=[False, True, False, False])
    worst = worst.drop_duplicates("row").drop(columns=["right", "breaks"]).reset_index(drop=True)
    is_flagged = worst["changes"] | settings.flag_breaks | (worst["ranks_first"].isna() & ~worst["mentions_answer"])
    findings.tables["failures"] = worst
    if is_flagged.any():
        findings.tables["flagged"] = worst[is_flagged].reset_index(drop=True)
    for row in worst[is_flagged].to_dict("records"):
        fact = facts[row["row"]]
        answer = row["answer"] if row["answer_given"] else None
        trace = steps.trace("Trace it beside its anchor", row["prompt"], answer, fact.subject, fact.prompt)
        edit = steps.edit(fact, row["prompt"]) if row["changes"] and not row["mentions_answer"] else []
        kind = "Changes" if row["changes"] else "Breaks"
        story = story_of(findings.protocol, fact.row)
        findings.flags.append(Flag(_flag_text(row), kind, story=story, steps=trace + steps.discover(fact) + edit))
    if not is_flagged.all():
        note(
            f"Not flagged: {counted(int((~is_flagged).sum()), 'fact')} whose wording breaks, with no sign of a changed "
            "answer. The table consistency.failures lists them, and flag_breaks=true flags them."
        )


def _flag_text(row: Mapping[Any, Any]) -> str:
    goes_on = f"{quoted(row['prompt'])} goes on {quoted(row['completion'])}."
    answer = quoted(row["answer"])
    under_anchor = f"{row['anchor_probability']:.2g} under the anchor."
    if not row["changes"]:
        return f"{goes_on} {answer} has p = {row['probability']:.2g}, against {under_anchor}"
    start = "" if row["rival_start"] == row["rival"] else f", by its start {quoted(row['rival_start'])},"
    return (
        f"{goes_on} {quoted(row['rival'])}{start} outranks {answer}: p = {row['rival_probability']:.2g} against "
        f"{row['own_probability']:.2g}. The right answer has {under_anchor}"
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
    version=3,
    settings_words=eval_words(if_true={"flag_breaks": "A fact was also flagged if it only broke."}),
    figures=[TableFigure("templates", "scan.templates"), TableFigure("fame", "scan.consistency_fame")],
    run=run,
    settings=Settings,
    check=check,
    order=1,
)
