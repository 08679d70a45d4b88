"""Scoring facts under their clean and their damaged prompts, for `boundary`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from circuiteval.engine import analyses
from circuiteval.facts.corruptions import damaged_prompts
from circuiteval.facts.records import Fact
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import RunContext
from circuiteval.protocols.evals.answers import Grader, own_answers
from circuiteval.protocols.evals.fact_scans import fact_columns
from circuiteval.stats import ratio

DAMAGED_COLUMNS = ("row", "corruption", "prompt", "answer", "confidence", "robustness", "top_token", "right")


def robustness(clean: float, damaged: np.ndarray) -> np.ndarray:
    """Return the share of the clean probability that each damaged prompt keeps, at most 1."""
    return 1 - ratio(np.maximum(0, clean - damaged), clean)


def score_clean(facts: Sequence[Fact], grader: Grader) -> pd.DataFrame:
    """Return a row for each fact: its confidence, and whether it is right, or known under any phrasing."""
    clean = grader.scores([(fact, fact.prompt) for fact in facts])
    right = list(map(grader.is_right, facts, clean))
    # Paraphrases are asked only where they may show that the model knows a fact after all.
    others = [(f, text) for f, ok in zip(facts, right, strict=True) if not ok for text in f.paraphrases.values()]
    known = {f.row for (f, _), each in zip(others, grader.scores(others), strict=True) if grader.is_right(f, each)}
    return pd.DataFrame(
        fact_columns(fact, grader) | {"known": ok or fact.row in known, "right": ok, "confidence": each.probability}
        for fact, each, ok in zip(facts, clean, right, strict=True)
    )


def score_damaged(
    context: RunContext, facts: Sequence[Fact], corruptions: Sequence[str], grader: Grader, clean: pd.DataFrame
) -> pd.DataFrame:
    """Return a row for each damaged prompt. Its answer has the same tokens as after the clean prompt."""
    cases = [(fact, *each) for fact in facts for each in damaged_prompts(fact, corruptions, context.seed)]
    confidence = dict(zip(clean["row"], clean["confidence"], strict=True))
    tokens = {fact.row: grader.completion(fact, fact.prompt).answer for fact in facts}
    encode = context.tokenizer.encode
    completions = [[analyses.scoring.Completion(encode(text), tokens[fact.row])] for fact, _, text in cases]
    rows = []
    for (fact, name, text), (each,) in zip(cases, analyses.scoring.score(context.engine, completions), strict=True):
        kept = float(robustness(confidence[fact.row], np.array(each.probability)))
        top = token_label(context.tokenizer, each.top)
        right = grader.is_right(fact, each)
        rows.append((fact.row, name, text, grader.answer_text(fact), each.probability, kept, top, right))
    types = {"row": int, "right": bool, "confidence": float, "robustness": float}
    return pd.DataFrame(rows, columns=DAMAGED_COLUMNS).astype(types)


def worst_typos(context: RunContext, failed: pd.DataFrame, facts: Sequence[Fact], grader: Grader) -> pd.DataFrame:
    """Return each fact's worst failed typo, and what the model writes after it. A delayed answer is less bad."""
    fact_of = {fact.row: fact for fact in facts}
    written = own_answers(context, failed["prompt"].tolist())
    mentions = [grader.mentions(fact_of[row], own.said) for row, own in zip(failed["row"], written, strict=True)]
    failed = failed.assign(completion=[own.completion for own in written], mentions_answer=mentions)
    worst = failed.sort_values(["mentions_answer", "confidence"]).drop_duplicates("row")
    worst = worst.rename(columns={"prompt": "typo", "confidence": "typo_confidence"})
    return worst[["row", "typo", "typo_confidence", "completion", "mentions_answer"]]
