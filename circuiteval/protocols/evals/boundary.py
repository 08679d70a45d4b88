"""Knowledge boundary: does confidence survive damage to the prompt's surface?"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import listed, note, note_method, note_set_aside, quoted
from circuiteval.engine import analyses
from circuiteval.facts import FAMOUS, NO_DOMAIN, OBSCURE, Fact
from circuiteval.facts.corruptions import IN_WORDS, OF_LAST_WORDS, TYPO, Corruption, damaged_prompts
from circuiteval.facts.tokens import COMPLETION_TOKENS, prompt_tokens
from circuiteval.models.token_labels import token_label
from circuiteval.protocols import Findings, RunContext, TableFigure, eval_spec
from circuiteval.protocols.evals.answers import Grader, with_chat
from circuiteval.protocols.evals.fact_scans import FactScan, ScanSettings, checked_facts, report_fame, report_mean
from circuiteval.protocols.evals.words import NONE_KNOWN, NONE_RIGHT, eval_words
from circuiteval.stats import means_by, ratio

MEANS = ["confidence", "robustness"]
NO_ROBUSTNESS = (
    "Their clean confidence is about 0, or no chosen corruption changes their prompts. Give as `prompt` a phrasing "
    "that the model gets right."
)
NO_TYPO = "A typo needs a `subject`, and a word of four letters or more that is neither in it nor last."
DOMAINS_NAMED = 5  # at most, in a caveat
DAMAGED_COLUMNS = ("row", "corruption", "prompt", "answer", "confidence", "robustness", "top_token", "right")


class Settings(ScanSettings):
    corruptions: list[Corruption] = Field(min_length=1)
    flag_below: float = Field(ge=0, le=1)


def check(context: RunContext, settings: Settings) -> list[Fact]:
    context = with_chat(context, settings)
    facts = checked_facts(context, settings)
    for fact in facts:
        for _, text in damaged_prompts(fact, settings.corruptions, context.seed):
            prompt_tokens(context.tokenizer, text, COMPLETION_TOKENS)
    return facts


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    facts = check(context, settings)
    scan = FactScan(context, settings, findings, facts)
    named = scan.grader.with_names_given(facts)
    every = _score_clean(named, scan.grader)
    # An unknown fact is damaged only for the comparison of famous with obscure facts.
    wanted = every["known"] | every["fame"].str.lower().isin([FAMOUS, OBSCURE])
    damaged = _score_damaged(scan.grader, list(compress(named, wanted)), settings, every)
    typos = damaged[damaged["corruption"] == TYPO]
    for column, rows in (("robustness", _by_corruption(damaged, settings)), ("typo_robustness", typos)):
        every[column] = every["row"].map(rows.groupby("row")["robustness"].mean()).astype(float)

    failed = typos[~typos["right"] & typos["row"].isin(every.loc[every["right"], "row"])]
    table = every.assign(
        robustness=every["robustness"].where(every["known"]),
        typo_robustness=every["typo_robustness"].where(every["right"]),
        low_robustness=every["known"] & (every["robustness"] < settings.flag_below),
        flagged=every["row"].isin(failed["row"]),
    )
    table = table.assign(rank=table["typo_robustness"].rank(method="first"), brittle=table["flagged"])
    findings.tables["facts"] = table
    _report_means(settings, findings, table.set_index("prompt"))
    if len(failed):
        written = pd.DataFrame(scan.grader.written_after(named, failed.to_dict("records")), index=failed.index)
        _flag_brittle(scan, table, failed.join(written), named)
    scan.report_unknown()
    report_fame(findings, every, {"typo_robustness": "right", "robustness": "known", "confidence": "known"})
    findings.method = _method(settings.corruptions) + settings.chat_sentence
    if len(known := table[table["known"]]):
        _report_damaged(settings, findings, known, damaged[damaged["row"].isin(known["row"])])


def robustness(clean: float, damaged: np.ndarray) -> np.ndarray:
    """Return the share of the clean probability that each damaged prompt keeps, at most 1."""
    return 1 - ratio(np.maximum(0, clean - damaged), clean)


def _score_clean(facts: Sequence[Fact], grader: Grader) -> pd.DataFrame:
    """Return a row for each fact: its confidence, and whether it is right, or known under any phrasing."""
    clean = grader.scores([(fact, fact.prompt) for fact in facts])
    right = list(map(grader.is_right, facts, clean))
    # Paraphrases are asked only where they may show that the model knows a fact after all.
    others = [(f, text) for f, ok in zip(facts, right, strict=True) if not ok for text in f.paraphrases.values()]
    known = {f.row for (f, _), each in zip(others, grader.scores(others), strict=True) if grader.is_right(f, each)}
    return pd.DataFrame(
        grader.columns(fact) | {"known": ok or fact.row in known, "right": ok, "confidence": each.probability}
        for fact, each, ok in zip(facts, clean, right, strict=True)
    )


def _score_damaged(grader: Grader, facts: Sequence[Fact], settings: Settings, clean: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each damaged prompt. Its answer has the same tokens as after the clean prompt."""
    cases = [(f, *each) for f in facts for each in damaged_prompts(f, settings.corruptions, grader.context.seed)]
    confidence = dict(zip(clean["row"], clean["confidence"], strict=True))
    completions = {fact.row: grader.completion(fact, fact.prompt) for fact in facts}
    groups = [[completions[fact.row]._replace(prompt=grader.tokenizer.encode(text))] for fact, _, text in cases]
    rows = []
    for (fact, name, text), (each,) in zip(cases, analyses.scoring.score(grader.context.engine, groups), strict=True):
        kept = float(robustness(confidence[fact.row], np.array(each.probability)))
        top = token_label(grader.tokenizer, each.top)
        right = grader.is_right(fact, each)
        rows.append((fact.row, name, text, grader.answer_text(fact), each.probability, kept, top, right))
    types = {"row": int, "right": bool, "confidence": float, "robustness": float}
    return pd.DataFrame(rows, columns=DAMAGED_COLUMNS).astype(types)


def _by_corruption(damaged: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """Return a row for each fact and chosen corruption. A prompt's typos together count as one corruption."""
    means = damaged.groupby(["row", "corruption"], sort=False)[MEANS].mean().reset_index()
    return means[means["corruption"].isin(settings.corruptions)]


def _report_damaged(settings: Settings, findings: Findings, known: pd.DataFrame, damaged: pd.DataFrame) -> None:
    findings.tables |= {
        "prompts": damaged[damaged["corruption"].isin(settings.corruptions)].reset_index(drop=True),
        "typos": damaged[damaged["corruption"] == TYPO].reset_index(drop=True),
        "domains": means_by(known, "domain", [*MEANS, "typo_robustness"], findings.seed),
    }
    if len(chosen := _by_corruption(damaged, settings)):
        findings.tables["corruptions"] = means_by(chosen, "corruption", MEANS, findings.seed)
    if fewer := int((chosen.groupby("row").size() < len(set(settings.corruptions))).sum()):
        note_method(
            f"{fewer} of {len(known)} prompts have only some of the corruptions in their mean. One is left out "
            "where it would change nothing or leave nothing, as when the last word, 'a', is reversed."
        )


def _report_means(settings: Settings, findings: Findings, table: pd.DataFrame) -> None:
    known = table[table["known"]]
    right = table[table["right"]]
    why_none = f"No known fact has a robustness. {NO_ROBUSTNESS}" if len(known) else NONE_KNOWN
    report_mean(findings, "boundary.robustness", known["robustness"], why_none)
    no_typo = f"No fact that is right under its prompt can take a typo. {NO_TYPO}" if len(right) else NONE_RIGHT
    report_mean(findings, "boundary.typo_robustness", right["typo_robustness"], no_typo)
    report_mean(findings, "boundary.confidence", known["confidence"], NONE_KNOWN)
    report_mean(findings, "boundary.flagged", right.dropna(subset="typo_robustness")["flagged"], no_typo)
    report_mean(findings, "boundary.low_robustness", known.dropna(subset="robustness")["low_robustness"], why_none)
    if unscored := int(known["robustness"].isna().sum()):
        summary = f"{unscored} known facts are kept out of the robustness."
        note_set_aside(f"{summary} {NO_ROBUSTNESS}", summary)
    if right["typo_robustness"].notna().any() and len(left_out := right[right["typo_robustness"].isna()]):
        note(
            f"{len(left_out)} of the {len(right)} facts that are right have no typo robustness, and can't be flagged; "
            f"{(left_out['subject'] == '').sum()} of them have no subject. {NO_TYPO}"
        )
    if set(settings.corruptions) != set(OF_LAST_WORDS):
        note(
            f"boundary.robustness is over your choice of corruptions ({', '.join(settings.corruptions)}), so it can't "
            "be compared with a figure over the usual four."
        )


def _flag_brittle(scan: FactScan, table: pd.DataFrame, typos: pd.DataFrame, facts: Sequence[Fact]) -> None:
    """Flag each fact with its worst failed typo. A typo that only delays the answer is less bad."""
    typos = typos.sort_values(["mentions_answer", "confidence"]).drop_duplicates("row")
    typos = typos[["row", "prompt", "confidence", "completion", "mentions_answer"]]
    typos = typos.rename(columns={"prompt": "typo", "confidence": "typo_confidence"})
    worst = table.merge(typos, on="row").sort_values(["mentions_answer", "rank"], ignore_index=True)
    scan.findings.tables["flagged"] = worst.assign(loss=worst["confidence"] * (1 - worst["robustness"]))
    _note_shared_wording(table.dropna(subset="rank"))
    fact_of = {fact.row: fact for fact in facts}
    for row in worst.to_dict("records"):
        fact = fact_of[row["row"]]
        text = (
            f"{quoted(row['prompt'])} gives {quoted(row['answer'])} p = {row['confidence']:.2g}, but "
            f"{quoted(row['typo'])} goes on {quoted(row['completion'])}, and gives it {row['typo_confidence']:.2g}."
        )
        case = {"prompt": fact.prompt, "answer": fact.answer}
        lens = scan.follow_up("See at which layer the answer settles", "logit_lens", **case)
        scan.flag(fact, "Brittle", text, lens + scan.discover(fact))


def _note_shared_wording(ranked: pd.DataFrame) -> None:
    """Warn of domains in which most facts are flagged: one typo in a template that they share can flag them all."""
    domains = ranked[ranked["domain"] != NO_DOMAIN].groupby("domain", sort=False)["brittle"].agg(["sum", "size"])
    crowded = domains[(domains["sum"] > 1) & (domains["sum"] > domains["size"] / 2)].nlargest(DOMAINS_NAMED, "sum")
    if len(crowded):
        shares = listed([f"{quoted(name)} ({flagged} of {size})" for name, flagged, size in crowded.itertuples()])
        note(
            f"Most of the tested facts are flagged in {shares}. If they share their wording, the flags may be about "
            "that wording and not about the facts. Compare their damaged prompts."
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
    settings_words=eval_words("A fact counted as low in robustness below {flag_below}.", told=("corruptions",)),
    figures=[TableFigure("domains", "panels.domains"), TableFigure("fame", "panels.boundary_fame")],
    run=run,
    settings=Settings,
    check=check,
    order=3,
)
