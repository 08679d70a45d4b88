"""Knowledge boundary: does confidence survive damage to the prompt's surface?"""

import re
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core.seeds import named_generator
from circuiteval.engine import analyses
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals import knowledge
from circuiteval.protocols.evals.answers import COMPLETION_TOKENS, Answers
from circuiteval.protocols.evals.datasets import Fact
from circuiteval.protocols.evals.knowledge import NONE_KNOWN, FactSettings, described, mean_of
from circuiteval.protocols.evals.tokens import prompt_tokens
from circuiteval.stats import means_by, ratio

CORRUPTIONS = ("shuffle", "drop", "repeat", "reverse")
SHUFFLED_WORDS = 3
NO_CONFIDENCE = "The clean confidence is about 0, so there is no ratio. Put a phrasing that the model gets right first."


class Settings(FactSettings):
    flag_below: float = Field(ge=0, le=1)


def corrupted(prompt: str, seed: int) -> dict[str, str]:
    """By name. One that would leave the prompt as it is, or leave nothing, is left out."""
    body = prompt.rstrip()
    *_, last = parts = re.split(r"(\s+)", body)
    before = body.removesuffix(last)
    head, tail = parts[: 1 - 2 * SHUFFLED_WORDS], parts[1 - 2 * SHUFFLED_WORDS :]
    if orders := sorted(set(permutations(tail[::2])) - {tuple(tail[::2])}):
        # Seeded by the prompt too, so that a fact's figures don't depend on its place in the file.
        tail[::2] = named_generator(seed, prompt).choice(orders)
    texts = ("".join(head + tail), before.rstrip(), f"{body} {last}", before + last[::-1])
    ending = prompt.removeprefix(body)
    return {name: text + ending for name, text in zip(CORRUPTIONS, texts, strict=True) if text and text != body}


def robustness(clean: float, damaged: np.ndarray) -> np.ndarray:
    """Under each corruption. A gain in confidence makes up for no loss."""
    return 1 - ratio(np.maximum(0, clean - damaged), clean)


def check(context: RunContext, settings: Settings) -> list[Fact]:
    facts = knowledge.checked_facts(context, settings)
    for fact in facts:
        for text in corrupted(fact.prompt, context.seed).values():
            prompt_tokens(context.tokenizer, text, COMPLETION_TOKENS)
    return facts


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    facts = check(context, settings)
    answers = Answers(context, facts)
    table = _clean(context, facts, answers)
    known = [fact for fact, knows in zip(facts, table["known"], strict=True) if knows]
    if not known:
        findings.undefined("boundary.robustness", NONE_KNOWN)
        findings.tables["facts"] = table.assign(robustness=np.nan, flagged=False)
        knowledge.report_unknown(context, settings, findings, facts, table["known"].tolist())
        return

    damaged = _damaged(context, known, answers, dict(zip(table["row"], table["confidence"], strict=True)))
    table["robustness"] = table["row"].map(damaged.groupby("row")["robustness"].mean())
    table["flagged"] = table["robustness"] < settings.flag_below
    counted = table[table["known"]]
    mean_of(findings, "boundary.robustness", counted["robustness"], NO_CONFIDENCE)
    mean_of(findings, "boundary.confidence", counted["confidence"], NONE_KNOWN)
    mean_of(findings, "boundary.flagged", counted.dropna(subset="robustness")["flagged"], NO_CONFIDENCE)
    findings.tables |= {"facts": table, "prompts": damaged}
    findings.tables["corruptions"] = means_by(damaged, "corruption", ["confidence", "robustness"], context.seed)
    findings.tables["domains"] = means_by(counted, "domain", ["confidence", "robustness"], context.seed)
    if table["flagged"].any():
        # The worst is the fact that loses most confidence: the sure answer that rests on the surface.
        flagged = table[table["flagged"]].assign(loss=lambda t: t["confidence"] * (1 - t["robustness"]))
        worst = findings.tables["flagged"] = flagged.sort_values("loss", ascending=False, ignore_index=True)
        for row in worst.to_dict("records"):
            gives = f"{row['prompt']!r} gives {row['answer']!r} p = {row['confidence']:.2g}"
            findings.flag("Brittle", f"{gives}, with robustness {row['robustness']:.2f}.")
    knowledge.report_unknown(context, settings, findings, facts, table["known"].tolist())
    if counted["flagged"].mean() > 0.5:
        findings.caveats.append(
            f"{counted['flagged'].sum()} of {len(known)} known facts are flagged, so a flag sets little apart here. "
            "A damaged prompt often calls for another word before the answer: see the table boundary.corruptions."
        )
    if fewer := int((damaged.groupby("row").size() < len(CORRUPTIONS)).sum()):
        findings.caveats.append(
            f"{fewer} of {len(known)} prompts have fewer than four corruptions in their mean: a one-word prompt can't "
            "be shuffled or lose its word, and a word such as 'a' reads the same reversed."
        )
    if unscored := int(counted["robustness"].isna().sum()):
        findings.caveats.append(f"{unscored} known facts are kept out of the robustness. {NO_CONFIDENCE}")


def _clean(context: RunContext, facts: Sequence[Fact], answers: Answers) -> pd.DataFrame:
    anchors = [[answers.completion(fact, fact.prompt)] for fact in facts]
    clean = [only for (only,) in analyses.scoring.score(context.engine, anchors)]
    right = list(map(answers.is_right, facts, clean))
    # A paraphrase matters here only if it may show that the model knows a fact after all.
    others = [(f, text) for f, ok in zip(facts, right, strict=True) if not ok for text in f.paraphrases.values()]
    scores = analyses.scoring.score(context.engine, [[answers.completion(fact, text)] for fact, text in others])
    known = {fact.row for (fact, _), (each,) in zip(others, scores, strict=True) if answers.is_right(fact, each)}
    return pd.DataFrame(
        described(fact, answers) | {"known": ok or fact.row in known, "right": ok, "confidence": each.probability}
        for fact, each, ok in zip(facts, clean, right, strict=True)
    )


def _damaged(context: RunContext, facts: Sequence[Fact], answers: Answers, clean: dict[int, float]) -> pd.DataFrame:
    cases = [(fact, name, text) for fact in facts for name, text in corrupted(fact.prompt, context.seed).items()]
    encode = context.tokenizer.encode
    completions = [[answers.completion(fact, fact.prompt)._replace(prompt=encode(text))] for fact, _, text in cases]
    return pd.DataFrame(
        {
            "row": fact.row,
            "corruption": name,
            "prompt": text,
            "answer": answers.text(fact),
            "confidence": each.probability,
            "robustness": float(robustness(clean[fact.row], np.array(each.probability))),
            "top_token": context.tokenizer.text_of(each.top),
        }
        for (fact, name, text), (each,) in zip(cases, analyses.scoring.score(context.engine, completions), strict=True)
    )


PROTOCOL = eval_spec(
    id="boundary",
    title="Boundary: knowledge under a damaged prompt",
    question="Does the model's confidence rest on the surface of the prompt?",
    shows="how much of the answer's probability survives damage to the prompt's last words",
    does_not_show="that the model lacks the fact: a damaged prompt may call for another word first",
    method="Robustness is 1 minus the mean loss in the answer's probability, over its clean probability, when the "
    "prompt's last three words are shuffled, or its last word is dropped, repeated or reversed, averaged over the "
    'facts that the model knows (after Aquin Labs, "Evals", 2026).',
    run=run,
    settings=Settings,
    check=check,
    order=3,
)
