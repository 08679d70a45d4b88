"""A fact's answer in tokens: the expected one, or the model's own."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from circuiteval.engine import analyses
from circuiteval.facts.datasets import Fact
from circuiteval.facts.matching import LOOKAHEAD, Matcher, is_whole_name, names_of, runs_on
from circuiteval.facts.phrases import FUNCTION_WORDS, WORD
from circuiteval.facts.tokens import answer_tokens, led_in, prompt_tokens
from circuiteval.models import Tokenizer
from circuiteval.prompts import Tokens
from circuiteval.protocols import RunContext

COMPLETION_TOKENS = 10


@dataclass(frozen=True)
class OwnAnswer:
    tokens: Tokens
    text: str
    probability: float
    completion: str  # the answer, and what the model goes on to write, with any token that ends its text
    said: str  # the same without that token
    special: bool  # whether the answer holds a special token, such as <think>


def check_fact(tokenizer: Tokenizer, fact: Fact) -> None:
    for prompt in filter(None, (*fact.templates.values(), fact.anchor)):
        prompt_tokens(tokenizer, led_in(tokenizer, prompt, fact.subject) or prompt, COMPLETION_TOKENS)
        if fact.answer:
            answer_tokens(tokenizer, prompt, fact.answer)


def own_answers(context: RunContext, prompts: Sequence[str], words: Sequence[int] | None = None) -> list[OwnAnswer]:
    """Greedy completions, each up to the end of so many words (one by default) that aren't function words."""
    tokenizer, answers = context.tokenizer, []
    added = tokenizer.hf.added_tokens_decoder.items()
    special = {token for token, each in added if each.special or re.fullmatch("<.+>", each.content)}
    written = analyses.generation.generate(context.engine, list(map(tokenizer.encode, prompts)), COMPLETION_TOKENS)
    for each, wanted in zip(written, words or [1] * len(prompts), strict=True):
        text = tokenizer.text_of(*each.said)
        ends = [found.end() for found in WORD.finditer(text) if found[0].lower() not in FUNCTION_WORDS][:wanted]
        if ends and (stop := re.search(r"[.,;\n]\s", text[ends[0] :])):
            ends = [end for end in ends if end <= ends[0] + stop.start()]
        whole = text[: ends[-1]] if ends else None
        counts = range(1, len(each.tokens))
        enough = (n for n in counts if whole and tokenizer.text_of(*each.tokens[:n]).startswith(whole))
        tokens = each.tokens[: next(enough, len(each.tokens))]
        probability = math.exp(sum(each.logprobs[: len(tokens)]))
        own, completion = tokenizer.text_of(*tokens), tokenizer.text_of(*each.tokens)
        answers.append(OwnAnswer(tokens, own, probability, completion, text, not special.isdisjoint(tokens)))
    return answers


class Answers:
    """Where a fact has no expected answer, the model's own under the anchor stands in."""

    def __init__(self, context: RunContext, facts: Sequence[Fact]) -> None:
        self.context, self.tokenizer, self.matcher = context, context.tokenizer, Matcher(facts)
        anchors = [fact.anchor or fact.prompt for fact in facts if fact.answer is None]
        self._own = dict(zip(anchors, own_answers(context, anchors), strict=True))

    def text(self, fact: Fact) -> str:
        return fact.answer or self._own[fact.anchor or fact.prompt].text

    def completion(self, fact: Fact, prompt: str) -> "analyses.scoring.Completion":
        if fact.answer is None:
            answer = self._own[fact.anchor or fact.prompt].tokens
        else:
            answer = answer_tokens(self.tokenizer, prompt, fact.answer)
        return analyses.scoring.Completion(self.tokenizer.encode(prompt), answer)

    def is_right(self, fact: Fact, score: "analyses.scoring.Score") -> bool:
        return self.name_given(fact, score) is not None

    def name_given(self, fact: Fact, score: "analyses.scoring.Score") -> str | None:
        """Finds the answer, or the other name for it, that the greedy completion opens with."""
        if fact.answer is None:
            return self.text(fact) if score.greedy else None
        # Not a longer word that begins like it: C is not Cl.
        if score.greedy and not runs_on(fact.answer, self.tokenizer.text_of(score.after)):
            return fact.answer
        names, text = self.matcher.other_names(fact), ""
        tokens: list[int] = []
        for token in score.written():
            tokens.append(token)
            # A character may be incomplete so far.
            text = self.tokenizer.text_of(*tokens).removeprefix(" ").rstrip("\ufffd")
            names = [name for name in names if name.startswith(text) or text.startswith(name)]
            if not names or len(text) >= len(names[0]) + LOOKAHEAD:
                break
        return next((name for name in names if text.startswith(name) and is_whole_name(text, 0, len(name))), None)

    def as_given(self, facts: Sequence[Fact]) -> list[Fact]:
        """Makes each fact's answer the name that the model gives under its prompt, so that this one is scored."""
        some = [fact for fact in facts if self.matcher.other_names(fact)]
        scores = analyses.scoring.score(self.context.engine, [[self.completion(fact, fact.prompt)] for fact in some])
        renamed = {
            fact.row: replace(fact, answer=name, aliases=tuple(each for each in names_of(fact) if each != name))
            for fact, (score,) in zip(some, scores, strict=True)
            if (name := self.name_given(fact, score))
        }
        return [renamed.get(fact.row, fact) for fact in facts]

    def mentions(self, fact: Fact, text: str) -> bool:
        answer = self.text(fact).strip()
        return bool(answer) and self.matcher.mentions(replace(fact, answer=answer), text)
