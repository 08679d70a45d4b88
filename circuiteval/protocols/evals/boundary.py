"""Knowledge boundary: does confidence survive damage to the prompt's surface?"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import counted, listed, quoted
from circuiteval.engine import analyses
from circuiteval.protocols import Findings, RunContext, eval_spec
from circuiteval.protocols.evals import knowledge
from circuiteval.protocols.evals.answers import COMPLETION_TOKENS, Answers
from circuiteval.protocols.evals.chat import asked_with
from circuiteval.protocols.evals.corruptions import IN_WORDS, OF_LAST_WORDS, TYPO, Corruption, corrupted, with_typos
from circuiteval.protocols.evals.datasets import NO_DOMAIN, Fact
from circuiteval.protocols.evals.fame import is_compared, report_fame
from circuiteval.protocols.evals.knowledge import NONE_KNOWN, NONE_RIGHT, described, mean_of
from circuiteval.protocols.evals.settings import ScanSettings
from circuiteval.protocols.evals.steps import Steps, story_of
from circuiteval.protocols.evals.tokens import prompt_tokens
from circuiteval.results import Flag
from circuiteval.stats import means_by, ratio

DAMAGED = ("row", "corruption", "prompt", "answer", "confidence", "robustness", "top_token")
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
    flag_share: float = Field(ge=0, le=1)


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
    every = _clean(context, facts, answers)
    known = [fact for fact, knows in zip(facts, every["known"], strict=True) if knows]
    # An unknown fact is scored only to see whether the scores tell fame.
    scored = [fact for fact, knows in zip(facts, every["known"], strict=True) if knows or is_compared(fact.fame)]
    damaged = _damaged(context, settings, scored, answers, dict(zip(every["row"], every["confidence"], strict=True)))
    # A prompt's typos together count as one corruption.
    by_corruption = damaged.groupby(["row", "corruption"], sort=False)[MEANS].mean().reset_index()
    chosen = by_corruption[by_corruption["corruption"].isin(settings.corruptions)]
    for column, rows in (("robustness", chosen), ("typo_robustness", damaged[damaged["corruption"] == TYPO])):
        every[column] = every["row"].map(rows.groupby("row")["robustness"].mean()).astype(float)

    table = every.assign(
        robustness=every["robustness"].where(every["known"]),
        typo_robustness=every["typo_robustness"].where(every["right"]),
        flagged=every["known"] & (every["robustness"] < settings.flag_below),
    )
    _report_scores(settings, findings, table.set_index("prompt"))
    steps = Steps(context, settings, known)
    findings.tables["facts"] = _flag_brittle(settings, findings, table, damaged, facts, steps)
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
        kept, top = float(robustness(clean[fact.row], np.array(each.probability))), context.tokenizer.text_of(each.top)
        rows.append((fact.row, name, text, answers.text(fact), each.probability, kept, top))
    return pd.DataFrame(rows, columns=DAMAGED).astype({"row": int, "confidence": float, "robustness": float})


def _report_scores(settings: Settings, findings: Findings, table: pd.DataFrame) -> None:
    known, right = table[table["known"]], table[table["right"]]
    why_none = f"No known fact has a robustness. {NO_ROBUSTNESS}" if len(known) else NONE_KNOWN
    mean_of(findings, "boundary.robustness", known["robustness"], why_none)
    no_typo = f"No fact that is right under its prompt can take a typo. {NO_TYPO}" if len(right) else NONE_RIGHT
    mean_of(findings, "boundary.typo_robustness", right["typo_robustness"], no_typo)
    mean_of(findings, "boundary.confidence", known["confidence"], NONE_KNOWN)
    below = f"The share of known facts with a robustness below {settings.flag_below:g}, not the share flagged."
    mean_of(findings, "boundary.flagged", known.dropna(subset="robustness")["flagged"], why_none, below)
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


def _flag_brittle(
    settings: Settings,
    findings: Findings,
    table: pd.DataFrame,
    damaged: pd.DataFrame,
    facts: Sequence[Fact],
    steps: Steps,
) -> pd.DataFrame:
    """Flags the least robust of the facts that are right. Returns `table` with each one's rank, from the worst."""
    by_typos = bool(table["typo_robustness"].notna().any())
    score, corruptions = ("typo_robustness", [TYPO]) if by_typos else ("robustness", list(settings.corruptions))
    name, rank = score.replace("_", " "), table[score].where(table["right"]).rank(method="first")
    ranked = int(rank.count())
    # A fact that loses nothing isn't brittle, however well the others do.
    limit = 1 if by_typos else settings.flag_below
    brittle = (rank <= math.floor(round(ranked * settings.flag_share, 6))) & (table[score] < limit)
    table = table.assign(rank=rank, brittle=brittle)
    if ranked:
        findings.caveats.append(
            f"Brittle is relative: it marks the lowest {settings.flag_share:.0%} by {name} of the "
            f"{counted(ranked, 'fact')} ranked, however robust the model is. That is {brittle.sum()} here."
        )
    if ranked and not by_typos:
        findings.caveats.append(
            f"No fact can take a typo, so the flags go by robustness, where it is below {settings.flag_below:g}. That "
            f"says less, since damage to the last words often calls for another word before the answer. {NO_TYPO}"
        )
    if not brittle.any():
        return table
    worst = table[brittle].sort_values("rank", ignore_index=True)
    findings.tables["flagged"] = worst.assign(loss=worst["confidence"] * (1 - worst["robustness"]))
    _note_shared_wording(findings, table.dropna(subset="rank"))
    hardest = damaged[damaged["corruption"].isin(corruptions)].sort_values("confidence").drop_duplicates("row")
    hardest_of, fact_of = hardest.set_index("row").to_dict("index"), {fact.row: fact for fact in facts}
    for row in worst.to_dict("records"):
        fact, example = fact_of[row["row"]], hardest_of[row["row"]]
        text = (
            f"{quoted(row['prompt'])} gives {quoted(row['answer'])} p = {row['confidence']:.2g}, and "
            f"{quoted(example['prompt'])} gives it {example['confidence']:.2g}. Its {name} is {row[score]:.2g}, "
            f"which ranks {row['rank']:.0f} of {ranked} from the bottom."
        )
        story = story_of(findings.protocol, fact.row)
        findings.flags.append(Flag(text, "Brittle", story=story, steps=steps.lens(fact) + steps.discover(fact)))
    return table


def _note_shared_wording(findings: Findings, ranked: pd.DataFrame) -> None:
    """A domain's facts often share a template, and then one word that is hard to read misspelt flags them all."""
    domains = ranked[ranked["domain"] != NO_DOMAIN].groupby("domain", sort=False)["brittle"].agg(["sum", "size"])
    crowded = domains[(domains["sum"] > 1) & (domains["sum"] > domains["size"] / 2)].nlargest(NAMED, "sum")
    if len(crowded):
        shares = listed([f"{quoted(name)} ({flagged} of {size})" for name, flagged, size in crowded.itertuples()])
        findings.caveats.append(
            f"Most of the ranked facts are flagged in {shares}. Where facts share their wording, that says more of "
            "the wording than of any one fact: compare their damaged prompts."
        )


def _method(corruptions: Sequence[str]) -> str:
    damage = ", or ".join(IN_WORDS[name] for name in dict.fromkeys(corruptions))
    return (
        "Robustness is 1 minus the mean loss in the answer's probability, over its clean probability, when a prompt is "
        f"damaged: {damage}. It is averaged over the facts that the model knows (after Aquin Labs, “Evals”, 2026). "
        "Typo robustness is the same over the prompts that each swap two middle letters of one word of four letters or "
        "more, neither in the subject nor last, averaged over the facts that are right under their clean prompt."
    )


PROTOCOL = eval_spec(
    id="boundary",
    title="Boundary: knowledge under a damaged prompt",
    question="Does the model's confidence rest on the surface of the prompt?",
    shows="how much of the answer's probability survives a typo, or damage to the prompt's last words",
    does_not_show="that the model lacks the fact: a damaged prompt may call for another word first",
    method=_method(OF_LAST_WORDS),
    version=2,
    run=run,
    settings=Settings,
    check=check,
    order=3,
)
