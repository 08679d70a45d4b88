"""Consistency: does the answer survive a change of phrasing?

A paraphrase *breaks* if the model is right under the anchor but not under the paraphrase. It *changes* if another
answer of the domain outranks the right one there, and none does under the anchor.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, counted, note, note_method, note_set_aside, quoted
from circuiteval.engine import analyses
from circuiteval.facts import DIRECT, Fact, Rival, RivalFinder
from circuiteval.facts.tokens import LEAD_IN, with_lead_in
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals.answers import Grader, with_chat
from circuiteval.protocols.evals.fact_scans import FactScan, ScanSettings, checked_facts, report_fame, report_mean
from circuiteval.protocols.evals.words import NONE_KNOWN, NONE_RIGHT, eval_words
from circuiteval.stats import means_by, ratio

NO_ENTROPY = "The anchor's entropy is about 0, so there is no score. The table consistency.phrasings has the KLs."
NO_RIVAL = "To be ranked, a fact needs an `answer`, and a `domain` in which another fact has another answer."
KEY = ["row", "template"]  # the columns that identify a phrasing
RIVAL_COLUMNS = ("rival", "rival_start", "rival_probability", "own_probability")  # the fields of a `Rival`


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
    scan = FactScan(context, settings, findings, facts)
    scored = scan.grader.with_names_given(facts)
    phrasings, failed = _score_phrasings(scored, scan.grader, RivalFinder(scan.context.tokenizer, facts))
    by_row = dict(list(phrasings.groupby("row")))
    table = pd.DataFrame([scan.grader.columns(fact) | _fact_scores(by_row[fact.row]) for fact in scored])
    by_prompt = table.set_index("prompt")
    known = by_prompt[by_prompt["known"]]

    _report_means(findings, known, by_prompt[by_prompt["right"]])
    findings.tables |= {"facts": table, "phrasings": phrasings}
    _report_failures(settings, findings, failed, scan)
    scan.report_unknown()
    if (unknown := by_prompt.loc[~by_prompt["known"], "choice"]).notna().any():
        report_mean(findings, "consistency.unknown_choice", unknown, NO_RIVAL)
    report_fame(findings, table, {"score": "known", "choice": "known"})
    findings.method = PROTOCOL.method + settings.chat_sentence
    if len(known):
        of_known = phrasings[phrasings["row"].isin(known["row"])]
        findings.tables["templates"] = means_by(of_known, "template", ["probability", "kl", "right"], context.seed)
        findings.tables["domains"] = means_by(known, "domain", ["score", "choice"], context.seed)
    _note_exceptions(known, phrasings)


def _score_phrasings(facts: Sequence[Fact], grader: Grader, finder: RivalFinder) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table of all phrasings, and one of those that break or change.

    A failed phrasing whose subject may be the first token is asked again behind a lead-in, and must fail again.
    """
    phrasings = _phrasing_table(facts, grader, finder)
    failed = phrasings.query("breaks or changes")
    fact_of = {fact.row: fact for fact in facts}
    texts: dict[int, dict[str, str]] = defaultdict(dict)
    for row, template, prompt in failed[[*KEY, "prompt"]].itertuples(index=False):
        if text := with_lead_in(grader.tokenizer, prompt, fact_of[row].subject):
            texts[row][template] = text
    if not texts:
        return phrasings.assign(asked_again=""), failed
    again = _phrasing_table([replace(fact_of[row], paraphrases=texts[row]) for row in texts], grader, finder)
    again = again[again["template"] != DIRECT].set_index(KEY)
    first = phrasings.set_index(KEY)
    again["changes"] &= first.loc[again.index, "changes"]
    first.loc[again.index, ["breaks", "changes"]] = again[["breaks", "changes"]]
    failed = pd.concat([first.drop(again.index), again]).reset_index().query("breaks or changes")
    return first.assign(asked_again=again["prompt"]).fillna({"asked_again": ""}).reset_index(), failed


def _phrasing_table(facts: Sequence[Fact], grader: Grader, finder: RivalFinder) -> pd.DataFrame:
    groups = [[grader.completion(fact, prompt) for prompt in fact.templates.values()] for fact in facts]
    rivals: dict[tuple[int, analyses.scoring.Completion], Rival | None] = {}

    def rank(index: int, completion: "analyses.scoring.Completion", logprobs: np.ndarray) -> None:
        if finder.has_rivals(facts[index]):
            rivals[index, completion] = finder.rival(facts[index], completion.answer, logprobs)

    rows: list[dict[str, Any]] = []
    scored = analyses.scoring.score(grader.context.engine, groups, rank)
    for index, (fact, scores) in enumerate(zip(facts, scored, strict=True)):
        anchor_is_right = grader.is_right(fact, scores[0])
        outranked = [rivals.get((index, completion)) for completion in groups[index]]
        for (template, prompt), each, rival in zip(fact.templates.items(), scores, outranked, strict=True):
            right = grader.is_right(fact, each)
            rival = None if right and not each.greedy else rival  # the model gave another name for the answer
            rows.append(
                {
                    "row": fact.row,
                    "template": template,
                    "prompt": prompt,
                    "answer": grader.answer_text(fact),
                    "probability": each.probability,
                    "kl": each.kl,
                    "entropy": each.entropy,
                    "top_token": token_label(grader.tokenizer, each.top),
                    "top_probability": each.top_probability,
                    "right": right,
                    "breaks": anchor_is_right and not right,
                    "completion": "",
                    "mentions_answer": False,
                    "ranks_first": float(rival is None) if finder.has_rivals(fact) else np.nan,
                    "changes": anchor_is_right and outranked[0] is None and rival is not None,
                    **dict(zip(RIVAL_COLUMNS, rival or ("", "", np.nan, np.nan), strict=True)),
                }
            )
    failed = [row for row in rows if row["breaks"] or row["changes"]]
    for row, written in zip(failed, grader.written_after(facts, failed), strict=True):
        row |= written
    return pd.DataFrame(rows)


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


def _report_failures(settings: Settings, findings: Findings, failed: pd.DataFrame, scan: FactScan) -> None:
    """List each failed fact's worst phrasing, and flag it if its answer changes or it breaks without having rivals."""
    if not len(failed):
        return
    anchors = findings.tables["facts"][["row", "subject", "answer_given", "prompt", "probability"]]
    anchors = anchors.rename(columns={"prompt": "anchor", "probability": "anchor_probability"})
    failed = failed.merge(anchors, on="row")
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
        fact = scan.facts[row["row"]]
        answer = row["answer"] if row["answer_given"] else None
        trace = scan.trace("Trace it beside its anchor", fact, row["prompt"], answer, fact.prompt)
        edit = scan.edit(fact, row["prompt"]) if row["changes"] and not row["mentions_answer"] else []
        scan.flag(fact, "Changes" if row["changes"] else "Breaks", _flag_text(row), trace + scan.discover(fact) + edit)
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
    figures=[TableFigure("templates", "panels.templates"), TableFigure("fame", "panels.consistency_fame")],
    run=run,
    settings=Settings,
    check=check,
    order=1,
)
