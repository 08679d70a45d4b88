import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from circuiteval.core import Schema, note_set_aside
from circuiteval.core.seeds import Stream, generator
from circuiteval.models import Tokenizer
from circuiteval.prompts import END, MIN_GROUP, PromptSet, TokenizedPrompt
from circuiteval.protocols import Companion, Comparison, Defines, Findings, RunContext, RunKind, Undefined, ablated_spec
from circuiteval.protocols.framework.runs import Runs, cannot_do_task, gap_sign, ld_ratio, normalized
from circuiteval.protocols.framework.spec import SettingsWords
from circuiteval.results.metric import NO_SCALE, NON_NEGATIVE, Threshold
from circuiteval.stats import Resample, Sample, observed, with_interval

LEAD_IN, APPENDED = KINDS = ("lead_in", "appended")
BREAK = "BREAK"
FIRST_WORD = re.compile(r"[A-Z][a-z]+\b|A(?= [a-z])")
GATE = "D07.generalization_gap"
COMPANION = "D07.normalized_padded"
Padding = Annotated[str, Field(pattern=r"^\S(.*\S)?$")]
RunsByPadding = dict[str, Runs]  # by kind of padding, and "plain"; on the same prompts, in the same order


@dataclass(frozen=True)
class PaddedPrompts:
    kept: np.ndarray  # the prompts that could be padded in both ways
    sets: dict[str, tuple[PromptSet, np.ndarray]]  # by kind: the padded set, and each kept prompt's index in it
    texts: dict[str, list[str]]  # by kind: each kept prompt's padding


def pad_prompts(
    prompts: PromptSet, tokenizer: Tokenizer, names: Sequence[str], paddings: Mapping[str, Sequence[str]], seed: int
) -> PaddedPrompts:
    """Pad the prompts in both ways, and keep the positions in `names`. The groups take the paddings in turn."""
    groups = {group: index for index, group in enumerate(sorted({item.group for item in prompts.items}))}
    proper = _proper_nouns(prompts, tokenizer)
    rng = generator(seed, Stream.PADDING)
    texts = {}
    padded = {}
    for kind in KINDS:
        turns = rng.permutation(max(len(groups), len(paddings[kind]))) % len(paddings[kind])
        texts[kind] = [paddings[kind][turns[groups[item.group]]] for item in prompts.items]
        padded[kind] = [
            _padded(item, kind, text, tokenizer, names, proper)
            for item, text in zip(prompts.items, texts[kind], strict=True)
        ]
    kept = [i for i in range(len(prompts)) if all(padded[kind][i] for kind in KINDS)]
    sets = {}
    for kind in KINDS:
        items = [item for i in kept if (item := padded[kind][i])]
        made = PromptSet(items)
        index = {id(item): i for i, item in enumerate(made.items)}
        sets[kind] = made, np.array([index[id(item)] for item in items], dtype=int)
    return PaddedPrompts(np.array(kept, dtype=int), sets, {kind: [texts[kind][i] for i in kept] for kind in KINDS})


def _padded(
    item: TokenizedPrompt, kind: str, padding: str, tokenizer: Tokenizer, names: Sequence[str], proper: set[str]
) -> TokenizedPrompt | None:
    """Pad one prompt. Return None if it no longer fits the model, or no longer lines up with its counterfactual."""
    first = len(tokenizer.prefix)
    before = item.positions.get(BREAK, first) if kind == APPENDED else first

    def insert(text: str, token: int) -> tuple[str, int]:
        """Return the text with the padding before one of its tokens, and the character at which it went in."""
        at = tokenizer.spans(text)[token][0] if before > first else 0
        if text[at].isspace():
            return f"{text[:at]}{' ' if at else ''}{padding}{text[at:]}", at
        rest = _mid_sentence(text, proper, tokenizer) if kind == LEAD_IN else text[at:]
        return f"{text[:at]}{padding} {rest}", at

    prompt = item.prompt
    text, at = insert(prompt.text, before)
    tokens = tokenizer.encode(text) + item.shared
    other = None
    counterfactual = None
    if prompt.counterfactual is not None and item.counterfactual is not None:
        # It goes after all that the tokens before it read.
        token = min(item.alignment[before - 1] + 1, item.alignment[before]) if before > first else first
        if token >= len(item.counterfactual) - len(item.shared):
            return None
        other = insert(prompt.counterfactual, token)[0]
        counterfactual = tokenizer.encode(other) + item.shared
        if len(counterfactual) - len(item.counterfactual) != len(tokens) - len(item.tokens):
            return None
    if replace(item, tokens=tokens, counterfactual=counterfactual).longest > tokenizer.n_ctx:
        return None

    spans = tokenizer.spans(prompt.text)

    def follow(index: int) -> int:
        """Return the index that a token has after padding."""
        if index < first:
            return index
        if index >= len(spans):  # among the tokens that the answers share
            return index + len(tokens) - len(item.tokens)
        character = spans[index][1] - 1
        return tokenizer.token_at(text, character + (len(text) - len(prompt.text)) * (character >= at))

    # Each name is resolved before the padding goes in, so `S1+1` stays on its token too.
    positions = {name: follow(item.index_of(name)) for name in item.simple_names(names) if name != END}
    # The length in the name keeps apart two groups that padding has made equally long.
    template = f"{prompt.template} ({len(item.tokens)})"
    described = replace(prompt, text=text, counterfactual=other, template=template, positions={})
    return replace(item, prompt=described, tokens=tokens, counterfactual=counterfactual, positions=positions)


def _mid_sentence(text: str, proper: set[str], tokenizer: Tokenizer) -> str:
    """Lower-case the first word, unless it looks like a name."""
    word = FIRST_WORD.match(text)
    if not word or word[0] in proper:
        return text
    common = len(tokenizer.pieces(f" {word[0].lower()}")) <= len(tokenizer.pieces(f" {word[0]}"))
    return text[0].lower() + text[1:] if common else text


def _proper_nouns(prompts: PromptSet, tokenizer: Tokenizer) -> set[str]:
    """Return the words that these prompts capitalise in mid-sentence or in an answer."""
    texts = [text for item in prompts.items for text in (item.prompt.text, item.prompt.counterfactual or "")]
    answers = {answer for item in prompts.items for answer in item.answers + item.wrongs}
    inside = {word for text in texts for word in re.findall(r"(?<=[a-z,] )[A-Z][a-z]+", text)}
    return inside | {word for answer in answers for word in tokenizer.text_of(*answer).split()}


class Settings(Schema):
    threshold: float
    faithfulness_padded: float
    overshoot: float
    lead_ins: list[Padding] = Field(min_length=1)
    appended: list[Padding] = Field(min_length=1)


def furthest_from(ideal: float, by_padding: list[np.ndarray]) -> np.ndarray:
    """Return, for each resample, the value of the padding that lies furthest from the ideal."""
    values = np.stack(by_padding)
    return np.take_along_axis(values, np.abs(values - ideal).argmax(axis=0)[None], axis=0)[0]


def gap(kind: str, runs: RunsByPadding, resample: Resample) -> np.ndarray:
    """Return how much one kind of padding lowers the ratio of the circuit-only LD to the full LD."""
    return ld_ratio(runs["plain"], resample) - ld_ratio(runs[kind], resample)


def signed_gap(runs: RunsByPadding, resample: Resample) -> np.ndarray:
    return furthest_from(0, [gap(kind, runs, resample) for kind in KINDS])


def lower_ratio(runs: RunsByPadding, resample: Resample) -> np.ndarray:
    return np.min([ld_ratio(runs[kind], resample) for kind in KINDS], axis=0)


def padded_faithfulness(runs: RunsByPadding, resample: Resample) -> np.ndarray:
    """Return the faithfulness under the kind of padding that takes it further from 1."""
    return furthest_from(1, [normalized(runs[kind], resample) for kind in KINDS])


def run(context: RunContext, settings: Settings, findings: Findings) -> None:
    if context.undefined_reason:
        raise Undefined(context.undefined_reason)
    paddings = dict(zip(KINDS, (settings.lead_ins, settings.appended), strict=True))
    padded = pad_prompts(context.prompts, context.tokenizer, context.selection.position_names, paddings, context.seed)
    kept = padded.kept
    lost = len(context.prompts) - len(kept)
    if lost:
        why = f"Padding changes how {lost} of the prompts, or their counterfactuals, split into tokens, or is too long."
        if len(kept) < MIN_GROUP:
            raise Undefined(f"{why} Begin each prompt with a word that it shares with its counterfactual.")
        note_set_aside(f"{why} They are left out on both sides.")

    sets = [context.selection, *context.random_sets()]
    sample = context.sample.only(kept)
    fewer = np.flatnonzero(np.isin(kept, context.subset))
    own = {}
    empty = {}
    compared = {}
    for kind, (prompts, order) in {"plain": (None, kept), **padded.sets}.items():
        runs_of = partial(context.runs, runner=context.runner_for(prompts) if prompts else None)
        own[kind], empty[kind] = runs_of([context.selection, context.nothing], RunKind.CIRCUIT, on=order)
        which = f"the prompts with {kind} padding" if prompts else "the prompts that can be padded"
        if reason := cannot_do_task(own[kind].full["ld"], sample, context.seed, which):
            raise Undefined(reason)
        compared[kind] = runs_of(sets, RunKind.CIRCUIT, on=order[fewer])
    evidence = Comparison(own, sample, empty=empty, match=context.match)
    if len(fewer):
        on_fewer, *random = (dict(zip(compared, each, strict=True)) for each in zip(*compared.values(), strict=True))
        evidence = replace(evidence, random=random, subset=(on_fewer, len(fewer)))

    have_scale = all(gap_sign(own[kind], sample, context.seed) > 0 for kind in KINDS)
    no_scale = context.no_scale or (None if have_scale else NO_SCALE)
    findings.compare(GATE, lambda runs, resample: abs(signed_gap(runs, resample)), evidence)
    findings.compare(COMPANION, padded_faithfulness, evidence, undefined_reason=no_scale)
    findings.compare("D07.faithfulness_padded", lower_ratio, evidence)
    findings.compare("D07.signed_gap", signed_gap, evidence)
    for kind, runs in own.items():
        findings.estimate(f"D07.faithfulness_{kind}", partial(ld_ratio, runs), sample)

    findings.tables["paddings"] = pd.DataFrame(
        _padding_row(kind, text, own, sample, np.flatnonzero([used == text for used in texts]), context.seed)
        for kind, texts in padded.texts.items()
        for text in sorted(set(texts))
    )
    columns = {}
    for kind, (prompts, order) in padded.sets.items():
        columns[f"prompt_{kind}"] = np.array([prompts.items[i].prompt.text for i in order])
    for kind, runs in own.items():
        columns |= {f"ld_full_{kind}": runs.full["ld"], f"ld_circuit_{kind}": runs.circuit["ld"]}
    findings.tables["prompts"] = context.prompt_table(columns, on=kept)


def _padding_row(kind: str, text: str, own: RunsByPadding, sample: Sample, rows: np.ndarray, seed: int) -> dict:
    here = {name: runs.only(rows) for name, runs in own.items()}
    return {
        "kind": kind,
        "padding": text,
        "n": len(rows),
        "faithfulness_plain": observed(partial(normalized, here["plain"]), len(rows)),
        "faithfulness_padded": observed(partial(normalized, here[kind]), len(rows)),
        **with_interval("gap", partial(gap, kind, here), sample.only(rows), seed),
    }


PROTOCOL = ablated_spec(
    id="d07",
    title="D07: generalisation gap",
    question="Is the circuit as faithful when the prompts are padded with neutral text?",
    shows="the circuit's faithfulness is robust to the prompts' format",
    does_not_show="that it is robust to a change of meaning",
    method="The generalisation gap is the absolute change in the ratio of the circuit-only LD to the full LD "
    "when prompts and counterfactuals get a neutral lead-in, or a neutral sentence before the one that calls for the "
    "answer, whichever changes it more; ablation values are taken anew on the padded prompts. Its companion is the "
    "faithfulness on the padded prompts, under the padding that takes it further from 1.",
    validity="external",
    criterion="E1 replication",
    run=run,
    settings=Settings,
    gates=lambda s: {GATE: Threshold(high=s.threshold)},
    companions=lambda s: {COMPANION: Companion(GATE, Threshold(s.faithfulness_padded, s.overshoot, ideal=1))},
    order=12,
    claims={COMPANION: Defines("general")},
    ranges={GATE: NON_NEGATIVE},
    nouns={GATE: "the gap", COMPANION: "padded faithfulness", "D07.faithfulness_padded": "the padded ratio"},
    settings_words=SettingsWords(
        sentences=["The lead-ins were drawn from {lead_ins}, and the sentences from {appended}."],
        told=["faithfulness_padded", "overshoot"],
    ),
)
