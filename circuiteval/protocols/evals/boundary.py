"""Knowledge boundary: does confidence survive damage to the prompt's surface?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import listed, quoted
from circuiteval.engine import analyses
from circuiteval.facts.datasets import NO_DOMAIN, Fact
from circuiteval.facts.tokens import prompt_tokens
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals import knowledge
from circuiteval.protocols.evals.answers import COMPLETION_TOKENS, Answers, own_answers
from circuiteval.protocols.evals.asking import asked_with
from circuiteval.protocols.evals.corruptions import IN_WORDS, OF_LAST_WORDS, TYPO, Corruption, corrupted, with_typos
from circuiteval.protocols.evals.fame import is_compared, report_fame
from circuiteval.protocols.evals.knowledge import NONE_KNOWN, NONE_RIGHT, described, mean_of
from circuiteval.protocols.evals.settings import ScanSettings
from circuiteval.protocols.evals.steps import Steps, story_of
from circuiteval.results import Flag
from circuiteval.stats import means_by, ratio

DAMAGED = ("row", "corruption", "prompt", "answer", "confidence", "robustness", "top_token", "right")
MEANS = ["confidence", "robustness"]
NO_ROBUSTNESS = (
    "Their clean confidence is about 0, or no chosen corruption changes their prompts. Put a phrasing that the model "
    "gets right first."
)
NO_TYPO = "A typo needs a `subject`, and a word of four letters or more that is neither in it nor last."
NAMED = 5  # templates in a caveat


class Settings(ScanSettings):
    corruptions: list[Corruption] = Field(min_length=1)
    flag_below: float = Field(ge=0, le=1)


def robustness(clean: float, damaged: np.ndarray) -> np.ndarray:
    """Under each corruption. A gain in confidence makes up for no loss."""
    return 1 - ratio(np.maximum(0, clean - damaged), clean)


def check(context: RunContext, settings: Settings) -> list[Fact]:
    context = asked_with(context, settings)
    facts = knowledge.checked_facts(context, settings)
    for fact in facts:
        for _, text in _versions(fact, settings, context.seed):
            prompt_tokens(context.tokenizer, text, COMPLETION_TOKENS)
    return facts


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    facts = check(context, settings)
    context = asked_with(context, settings)
    answers = Answers(context, facts)
    as_given = answers.as_given(facts)
    every = _clean(context, as_given, answers)
    known = [fact for fact, knows in zip(facts, every["known"], strict=True) if knows]
    # An unknown fact is scored only to see whether the scores tell fame.
    scored = [fact for fact, knows in zip(as_given, every["known"], strict=True) if knows or is_compared(fact.fame)]
    damaged = _damaged(context, settings, scored, answers, dict(zip(every["row"], every["confidence"], strict=True)))
    # A prompt's typos together count as one corruption.
    by_corruption = damaged.groupby(["row", "corruption"], sort=False)[MEANS].mean().reset_index()
    chosen = by_corruption[by_corruption["corruption"].isin(settings.corruptions)]
    for column, rows in (("robustness", chosen), ("typo_robustness", damaged[damaged["corruption"] == TYPO])):
        every[column] = every["row"].map(rows.groupby("row")["robustness"].mean()).astype(float)

    lost = damaged[(damaged["corruption"] == TYPO) & ~damaged["right"]]
    table = every.assign(
        robustness=every["robustness"].where(every["known"]),
        typo_robustness=every["typo_robustness"].where(every["right"]),
        low_robustness=every["known"] & (every["robustness"] < settings.flag_below),
        flagged=every["right"] & every["row"].isin(lost["row"]),
    )
    _report_scores(settings, findings, table.set_index("prompt"))
    steps = Steps(context, settings, known)
    table = findings.tables["facts"] = table.assign(
        rank=table["typo_robustness"].rank(method="first"), brittle=table["flagged"]
    )
    if table["flagged"].any():
        _flag_brittle(findings, table, _worst_typos(context, table, lost, as_given, answers), as_given, steps)
    knowledge.report_unknown(context, settings, findings, facts, table["known"].tolist(), steps)
    report_fame(findings, every, {"typo_robustness": "right", "robustness": "known", "confidence": "known"})
    findings.method = _method(settings.corruptions) + settings.method
    findings.tables["inputs"] = knowledge.inputs_table(settings)
    if known:
        known_rows = [fact.row for fact in known]
        of_known = damaged[damaged["row"].isin(known_rows)]
        findings.tables |= {
            "prompts": of_known[of_known["corruption"].isin(settings.corruptions)].reset_index(drop=True),
            "typos": of_known[of_known["corruption"] == TYPO].reset_index(drop=True),
            "domains": means_by(table[table["known"]], "domain", [*MEANS, "typo_robustness"], context.seed),
        }
        if len(chosen := chosen[chosen["row"].isin(known_rows)]):
            findings.tables["corruptions"] = means_by(chosen, "corruption", MEANS, context.seed)
        if fewer := int((chosen.groupby("row").size() < len(set(settings.corruptions))).sum()):
            findings.method_notes.append(
                f"{fewer} of {len(known)} prompts have only some of the corruptions in their mean. One is left out "
                "where it would change nothing or leave nothing, as when the last word, 'a', is reversed."
            )


def _versions(fact: Fact, settings: Settings, seed: int) -> list[tuple[str, str]]:
    """The damaged prompts, each with its corruption. Typos are always among them."""
    chosen = [(name, text) for name, text in corrupted(fact.prompt, seed).items() if name in settings.corruptions]
    return chosen + [(TYPO, text) for text in with_typos(fact.prompt, fact.subject)]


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


def _damaged(
    context: RunContext, settings: Settings, facts: Sequence[Fact], answers: Answers, clean: dict[int, float]
) -> pd.DataFrame:
    cases = [(fact, name, text) for fact in facts for name, text in _versions(fact, settings, context.seed)]
    tokens = {fact.row: answers.completion(fact, fact.prompt).answer for fact in facts}
    encode = context.tokenizer.encode
    completions = [[analyses.scoring.Completion(encode(text), tokens[fact.row])] for fact, _, text in cases]
    rows = []
    for (fact, name, text), (each,) in zip(cases, analyses.scoring.score(context.engine, completions), strict=True):
        kept, top = (
            float(robustness(clean[fact.row], np.array(each.probability))),
            token_label(context.tokenizer, each.top),
        )
        rows.append(
            (fact.row, name, text, answers.text(fact), each.probability, kept, top, answers.is_right(fact, each))
        )
    return pd.DataFrame(rows, columns=DAMAGED).astype({"row": int, "right": bool} | dict.fromkeys(MEANS, float))


def _report_scores(settings: Settings, findings: Findings, table: pd.DataFrame) -> None:
    known, right = table[table["known"]], table[table["right"]]
    why_none = f"No known fact has a robustness. {NO_ROBUSTNESS}" if len(known) else NONE_KNOWN
    mean_of(findings, "boundary.robustness", known["robustness"], why_none)
    no_typo = f"No fact that is right under its prompt can take a typo. {NO_TYPO}" if len(right) else NONE_RIGHT
    mean_of(findings, "boundary.typo_robustness", right["typo_robustness"], no_typo)
    mean_of(findings, "boundary.confidence", known["confidence"], NONE_KNOWN)
    mean_of(findings, "boundary.flagged", right.dropna(subset="typo_robustness")["flagged"], no_typo)
    mean_of(findings, "boundary.low_robustness", known.dropna(subset="robustness")["low_robustness"], why_none)
    if unscored := int(known["robustness"].isna().sum()):
        findings.caveats.append(f"{unscored} known facts are kept out of the robustness. {NO_ROBUSTNESS}")
    if right["typo_robustness"].notna().any() and len(left_out := right[right["typo_robustness"].isna()]):
        findings.caveats.append(
            f"{len(left_out)} of the {len(right)} facts that are right have no typo robustness, and can't be flagged; "
            f"{(left_out['subject'] == '').sum()} of them have no subject. {NO_TYPO}"
        )
    if set(settings.corruptions) != set(OF_LAST_WORDS):
        findings.caveats.append(
            f"boundary.robustness is over your choice of corruptions ({', '.join(settings.corruptions)}), so it can't "
            "be compared with a figure over the usual four."
        )


def _worst_typos(
    context: RunContext, table: pd.DataFrame, lost: pd.DataFrame, facts: Sequence[Fact], answers: Answers
) -> pd.DataFrame:
    """Finds each flagged fact's worst typo, and what the model writes after it. A delayed answer is less bad."""
    lost, fact_of = lost[lost["row"].isin(table.loc[table["flagged"], "row"])], {fact.row: fact for fact in facts}
    written = own_answers(context, lost["prompt"].tolist())
    lost = lost.assign(
        completion=[own.completion for own in written],
        mentions_answer=[
            answers.mentions(fact_of[row], own.said) for row, own in zip(lost["row"], written, strict=True)
        ],
    )
    worst = lost.sort_values(["mentions_answer", "confidence"]).drop_duplicates("row")
    worst = worst.rename(columns={"prompt": "typo", "confidence": "typo_confidence"})
    return worst[["row", "typo", "typo_confidence", "completion", "mentions_answer"]]


def _flag_brittle(
    findings: Findings, table: pd.DataFrame, typos: pd.DataFrame, facts: Sequence[Fact], steps: Steps
) -> None:
    worst = table.merge(typos, on="row").sort_values(["mentions_answer", "rank"], ignore_index=True)
    findings.tables["flagged"] = worst.assign(loss=worst["confidence"] * (1 - worst["robustness"]))
    _note_shared_wording(findings, table.dropna(subset="rank"))
    fact_of = {fact.row: fact for fact in facts}
    for row in worst.to_dict("records"):
        fact, story = fact_of[row["row"]], story_of(findings.protocol, row["row"])
        text = (
            f"{quoted(row['prompt'])} gives {quoted(row['answer'])} p = {row['confidence']:.2g}, but "
            f"{quoted(row['typo'])} goes on {quoted(row['completion'])}, and gives it {row['typo_confidence']:.2g}."
        )
        findings.flags.append(Flag(text, "Brittle", story=story, steps=steps.lens(fact) + steps.discover(fact)))


def _note_shared_wording(findings: Findings, ranked: pd.DataFrame) -> None:
    """A domain's facts often share a template, and then one word that is hard to read misspelt flags them all."""
    domains = ranked[ranked["domain"] != NO_DOMAIN].groupby("domain", sort=False)["brittle"].agg(["sum", "size"])
    crowded = domains[(domains["sum"] > 1) & (domains["sum"] > domains["size"] / 2)].nlargest(NAMED, "sum")
    if len(crowded):
        shares = listed([f"{quoted(name)} ({flagged} of {size})" for name, flagged, size in crowded.itertuples()])
        findings.caveats.append(
            f"Most of the tested facts are flagged in {shares}. Where facts share their wording, that says more of "
            "the wording than of any one fact: compare their damaged prompts."
        )


def _method(corruptions: Sequence[str]) -> str:
    damage = ", or ".join(IN_WORDS[name] for name in dict.fromkeys(corruptions))
    return (
        "Robustness is 1 minus the mean loss in the answer's probability, over its clean probability, when a prompt is "
        f"damaged: {damage}. It is averaged over the facts that the model knows (after Aquin Labs, “Evals”, 2026). "
        "Typo robustness is the same over the prompts that each swap two middle letters of one word of four letters or "
        "more, neither in the subject nor last, averaged over the facts that are right under their clean prompt. Such "
        "a fact is flagged as brittle if one of its typos changes its greedy answer."
    )


PROTOCOL = eval_spec(
    id="boundary",
    title="Boundary: knowledge under a damaged prompt",
    question="Does the model's confidence rest on the surface of the prompt?",
    shows="how much of the answer's probability survives a typo, or damage to the prompt's last words",
    does_not_show="that the model lacks the fact: a damaged prompt may call for another word first",
    method=_method(OF_LAST_WORDS),
    version=3,
    run=run,
    settings=Settings,
    check=check,
    order=3,
)
