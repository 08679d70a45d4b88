"""Scoring every phrasing of every fact, for `consistency`.

A paraphrase *breaks* if the model is right under the anchor but not under the paraphrase. It *changes* if another
answer of the domain outranks the right one there, and none does under the anchor.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from circuiteval.engine import analyses
from circuiteval.facts.records import DIRECT, Fact
from circuiteval.facts.rivals import Rival, RivalFinder
from circuiteval.facts.tokens import with_lead_in
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals.answers import Grader, own_answers

KEY = ["row", "template"]  # the columns that identify a phrasing


def score_phrasings(
    context: RunContext, facts: Sequence[Fact], grader: Grader, finder: RivalFinder
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a table of all phrasings, and one of those that break or change.

    A failed phrasing whose subject may be the first token is asked again behind a lead-in, and must fail again.
    """
    phrasings = _phrasing_table(context, facts, grader, finder)
    failed = phrasings.query("breaks or changes")
    fact_of = {fact.row: fact for fact in facts}
    texts: dict[int, dict[str, str]] = defaultdict(dict)
    for row, template, prompt in failed[[*KEY, "prompt"]].itertuples(index=False):
        if text := with_lead_in(context.tokenizer, prompt, fact_of[row].subject):
            texts[row][template] = text
    if not texts:
        return phrasings.assign(asked_again=""), failed
    again = _phrasing_table(context, [replace(fact_of[row], paraphrases=texts[row]) for row in texts], grader, finder)
    again = again[again["template"] != DIRECT].set_index(KEY)
    first = phrasings.set_index(KEY)
    again["changes"] &= first.loc[again.index, "changes"]
    first.loc[again.index, ["breaks", "changes"]] = again[["breaks", "changes"]]
    failed = pd.concat([first.drop(again.index), again]).reset_index().query("breaks or changes")
    return first.assign(asked_again=again["prompt"]).fillna({"asked_again": ""}).reset_index(), failed


def _phrasing_table(context: RunContext, facts: Sequence[Fact], grader: Grader, finder: RivalFinder) -> pd.DataFrame:
    groups = [[grader.completion(fact, prompt) for prompt in fact.templates.values()] for fact in facts]
    rivals: dict[tuple[int, analyses.scoring.Completion], Rival | None] = {}

    def rank(index: int, completion: "analyses.scoring.Completion", logprobs: np.ndarray) -> None:
        if finder.has_rivals(facts[index]):
            rivals[index, completion] = finder.rival(facts[index], completion.answer, logprobs)

    rows: list[dict[str, Any]] = []
    scored = analyses.scoring.score(context.engine, groups, rank)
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
                    "top_token": token_label(context.tokenizer, each.top),
                    "top_probability": each.top_probability,
                    "right": right,
                    "breaks": anchor_is_right and not right,
                    "completion": "",
                    "mentions_answer": False,
                    "ranks_first": float(rival is None) if finder.has_rivals(fact) else np.nan,
                    "changes": anchor_is_right and outranked[0] is None and rival is not None,
                    "rival": rival.answer if rival else "",
                    "rival_start": rival.start if rival else "",
                    "rival_probability": rival.probability if rival else np.nan,
                    "own_probability": rival.own_probability if rival else np.nan,
                }
            )
    failed = [row for row in rows if row["breaks"] or row["changes"]]
    fact_of = {fact.row: fact for fact in facts}
    for row, own in zip(failed, own_answers(context, [row["prompt"] for row in failed]), strict=True):
        row |= {"completion": own.completion, "mentions_answer": grader.mentions(fact_of[row["row"]], own.said)}
    return pd.DataFrame(rows)
