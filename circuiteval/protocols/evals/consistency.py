"""Consistency: does the answer survive a change of phrasing?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from circuiteval.core import InputError
from circuiteval.engine import analyses
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals import knowledge
from circuiteval.protocols.evals.answers import Answers, own_answers
from circuiteval.protocols.evals.datasets import ANCHOR, Fact
from circuiteval.protocols.evals.knowledge import NONE_KNOWN, FactSettings, described, mean_of, mentions
from circuiteval.results import Flag
from circuiteval.stats import means_by, ratio

NO_ENTROPY = "The anchor's entropy is about 0, so there is no score. The table consistency.phrasings has the KLs."
NONE_RIGHT = "No fact is right under its anchor, so none can break. Give easier facts, or choose a stronger model."


def check(context: RunContext, settings: FactSettings) -> list[Fact]:
    facts = knowledge.checked_facts(context, settings)
    for fact in facts:
        if not fact.paraphrases:
            raise InputError(
                f"Row {fact.row} of the facts has no paraphrase to compare with its prompt. Add the fields "
                "paraphrase_1, paraphrase_2 and so on, or name others: 'protocol.columns={paraphrase_1:FIELD}'."
            )
    return facts


def run(context: RunContext, settings: FactSettings, findings: Findings) -> None:
    facts = check(context, settings)
    answers = Answers(context, facts)
    phrasings = _phrasings(context, facts, answers)
    by_row = dict(list(phrasings.groupby("row")))
    table = pd.DataFrame([described(fact, answers) | _summary(by_row[fact.row]) for fact in facts])
    known = table[table["known"]]

    mean_of(findings, "consistency.score", known["score"], NO_ENTROPY if len(known) else NONE_KNOWN)
    mean_of(findings, "consistency.raw_score", known["raw_score"], NO_ENTROPY if len(known) else NONE_KNOWN)
    mean_of(findings, "consistency.breaks", table.loc[table["right"], "breaks"], NONE_RIGHT)
    findings.tables |= {"facts": table, "phrasings": phrasings}
    knowledge.report_unknown(context, settings, findings, facts, table["known"].tolist())
    if len(known):
        counted = phrasings[phrasings["row"].isin(known["row"])]
        findings.tables["templates"] = means_by(counted, "template", ["probability", "kl", "right"], context.seed)
        findings.tables["domains"] = means_by(known, "domain", ["score"], context.seed)
    if unscored := int(known["score"].isna().sum()):
        findings.caveats.append(f"{unscored} known facts are kept out of the score. {NO_ENTROPY}")
    if blank := sum(not context.tokenizer.text_of(*answers.completion(f, f.prompt).answer[:1]).strip() for f in facts):
        findings.caveats.append(
            f"{blank} answers begin with a token that is only a space, as numbers often do. Their KLs and scores "
            "are about that space; their probabilities and breaks are about the whole answer."
        )
    if phrasings["breaks"].any():
        _report_breaks(findings, table, phrasings)


def _phrasings(context: RunContext, facts: Sequence[Fact], answers: Answers) -> pd.DataFrame:
    groups = [[answers.completion(fact, prompt) for prompt in fact.templates.values()] for fact in facts]
    table = pd.DataFrame(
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
            "breaks": answers.is_right(fact, scores[0]) and not answers.is_right(fact, each),
            "completion": "",
        }
        for fact, scores in zip(facts, analyses.scoring.score(context.engine, groups), strict=True)
        for (template, prompt), each in zip(fact.templates.items(), scores, strict=True)
    )
    broken = table.index[table["breaks"]]
    table.loc[broken, "completion"] = [own.completion for own in own_answers(context, list(table["prompt"][broken]))]
    table["mentions_answer"] = list(map(mentions, table["completion"], table["answer"]))
    return table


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
    }


def _report_breaks(findings: Findings, facts: pd.DataFrame, phrasings: pd.DataFrame) -> None:
    """Each fact's worst phrasing. A changed answer is worse than a delayed one; then the larger loss is."""
    anchors = facts[["row", "subject", "answer_given", "prompt", "probability"]]
    anchors = anchors.rename(columns={"prompt": "anchor", "probability": "anchor_probability"})
    broken = phrasings[phrasings["breaks"]].merge(anchors, on="row")
    broken["loss"] = broken["anchor_probability"] - broken["probability"]
    worst = broken.sort_values(["mentions_answer", "loss"], ascending=[True, False]).drop_duplicates("row")
    findings.tables["flagged"] = worst.drop(columns=["right", "breaks"]).reset_index(drop=True)
    texts = [
        f"{row['prompt']!r} goes on {row['completion']!r}. {row['answer']!r} has p = "
        f"{row['probability']:.2g}, against {row['anchor_probability']:.2g} under the anchor."
        for _, row in worst.iterrows()
    ]
    findings.flags[:0] = [Flag(text, "Breaks") for text in texts]
    if delayed := int(worst["mentions_answer"].sum()):
        findings.caveats.append(
            f"In {delayed} of the {len(worst)} facts that break, the model still writes the answer a few tokens later."
        )


PROTOCOL = eval_spec(
    id="consistency",
    title="Consistency: the same fact in other words",
    question="Does the model's answer change with the phrasing?",
    shows="how far the next-token distribution moves when a known fact is rephrased",
    does_not_show="that a moved distribution is a changed belief: a phrasing may only invite other words first",
    method="Consistency is 1 minus the mean KL divergence from a fact's direct phrasing to its paraphrases, over the "
    "entropy of the direct phrasing, on next-token distributions, clipped to [0, 1] and averaged over the facts that "
    'the model knows (after Aquin Labs, "Evals", 2026).',
    run=run,
    settings=FactSettings,
    check=check,
    order=1,
)
