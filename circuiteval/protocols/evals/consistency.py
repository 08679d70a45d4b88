"""Consistency: does the answer survive a change of phrasing?"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.core import InputError, counted, quoted
from circuiteval.engine import analyses
from circuiteval.facts.datasets import ANCHOR, Fact
from circuiteval.facts.tokens import LEAD_IN, led_in
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals import knowledge
from circuiteval.protocols.evals.answers import Answers, own_answers
from circuiteval.protocols.evals.asking import asked_with
from circuiteval.protocols.evals.choices import Choices, Rival
from circuiteval.protocols.evals.fame import report_fame
from circuiteval.protocols.evals.knowledge import NONE_KNOWN, NONE_RIGHT, described, mean_of
from circuiteval.protocols.evals.settings import ScanSettings
from circuiteval.protocols.evals.steps import Steps, story_of
from circuiteval.results import Flag
from circuiteval.stats import means_by, ratio

KEY = ["row", "template"]  # of a phrasing
NO_ENTROPY = "The anchor's entropy is about 0, so there is no score. The table consistency.phrasings has the KLs."
NO_RIVAL = "To be ranked, a fact needs an `answer`, and a `domain` in which another fact has another answer."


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
    answers, choices = Answers(context, facts), Choices(context.tokenizer, facts)
    scored = answers.as_given(facts)
    phrasings, failed = _confirmed(context, scored, answers, choices, _phrasings(context, scored, answers, choices))
    by_row = dict(list(phrasings.groupby("row")))
    table = pd.DataFrame([described(fact, answers) | _summary(by_row[fact.row]) for fact in scored])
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
    _report_failures(settings, findings, failed, {fact.row: fact for fact in facts}, steps)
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
    if again := int((phrasings["asked_again"] != "").sum()):
        findings.method_notes.append(
            f"{counted(again, 'failed paraphrase')} with the subject at the first token, or with none given, counted "
            f"as changed or broken only on failing again with {quoted(LEAD_IN.strip())} in front."
        )


def _phrasings(context: RunContext, facts: Sequence[Fact], answers: Answers, choices: Choices) -> pd.DataFrame:
    groups = [[answers.completion(fact, prompt) for prompt in fact.templates.values()] for fact in facts]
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
            right = answers.is_right(fact, each)
            rival = None if right and not each.greedy else rival  # It gave another name for the answer.
            rows.append(
                {
                    "row": fact.row,
                    "template": template,
                    "prompt": prompt,
                    "answer": answers.text(fact),
                    "probability": each.probability,
                    "kl": each.kl,
                    "entropy": each.entropy,
                    "top_token": token_label(context.tokenizer, each.top),
                    "top_probability": each.top_probability,
                    "right": right,
                    "breaks": anchored and not right,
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
    failed, fact_of = [row for row in rows if row["breaks"] or row["changes"]], {fact.row: fact for fact in facts}
    for row, own in zip(failed, own_answers(context, [row["prompt"] for row in failed]), strict=True):
        row |= {"completion": own.completion, "mentions_answer": answers.mentions(fact_of[row["row"]], own.said)}
    return pd.DataFrame(rows)


def _confirmed(
    context: RunContext, facts: Sequence[Fact], answers: Answers, choices: Choices, phrasings: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Asks again where a failure may come from the first token. Returns all phrasings, and those that still fail."""
    fact_of, failed = {fact.row: fact for fact in facts}, phrasings.query("breaks or changes")
    texts: dict[int, dict[str, str]] = defaultdict(dict)
    for row, template, prompt in failed[[*KEY, "prompt"]].itertuples(index=False):
        if text := led_in(context.tokenizer, prompt, fact_of[row].subject):
            texts[row][template] = text
    if not texts:
        return phrasings.assign(asked_again=""), failed
    again = _phrasings(context, [replace(fact_of[row], paraphrases=texts[row]) for row in texts], answers, choices)
    first, again = phrasings.set_index(KEY), again[again["template"] != ANCHOR].set_index(KEY)
    again["changes"] &= first.loc[again.index, "changes"]
    first.loc[again.index, ["breaks", "changes"]] = again[["breaks", "changes"]]
    failed = pd.concat([first.drop(again.index), again]).reset_index().query("breaks or changes")
    return first.assign(asked_again=again["prompt"]).fillna({"asked_again": ""}).reset_index(), failed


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
    settings: Settings, findings: Findings, failed: pd.DataFrame, facts: Mapping[int, Fact], steps: Steps
) -> None:
    """Changed answers are flagged, by their rival's lead. A break is flagged where no rival can judge it."""
    anchors = findings.tables["facts"][["row", "subject", "answer_given", "prompt", "probability"]]
    anchors = anchors.rename(columns={"prompt": "anchor", "probability": "anchor_probability"})
    failed = failed.merge(anchors, on="row")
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
        answer = row["answer"] if row["answer_given"] else None
        trace = steps.trace("Trace it beside its anchor", row["prompt"], answer, fact.subject, fact.prompt)
        edit = steps.edit(fact, row["prompt"]) if row["changes"] and not row["mentions_answer"] else []
        kind, story = "Changes" if row["changes"] else "Breaks", story_of(findings.protocol, fact.row)
        findings.flags.append(Flag(_in_words(row), kind, story=story, steps=trace + steps.discover(fact) + edit))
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
    version=3,
    run=run,
    settings=Settings,
    check=check,
    order=1,
)
