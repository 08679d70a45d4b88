"""Asking a model for facts, and grading its answers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from circuiteval.core import InputError
from circuiteval.engine import analyses
from circuiteval.facts import ChatSettings, Fact, answer_tokens
from circuiteval.facts.circuit_prompts import Phrasing
from circuiteval.facts.matching import LOOKAHEAD, Matcher, continues_word, is_whole_name
from circuiteval.facts.phrases import FUNCTION_WORDS, WORD, content_words
from circuiteval.facts.tokens import COMPLETION_TOKENS, ChatTokenizer
from circuiteval.prompts import Tokens
from circuiteval.protocols import RunContext


def with_chat(context: RunContext, settings: ChatSettings) -> RunContext:
    """Return a context whose tokenizer puts prompts into the chat template, if the settings ask for that."""
    if not settings.chat:
        # A bundle's chat_args may be meant for suppression alone, which always uses the template.
        if settings.chat_args and "suppression" not in context.planned:
            raise InputError("chat_args are the chat template's arguments. Set chat=true beside them.")
        return context
    tokenizer = ChatTokenizer(context.tokenizer, settings)
    return replace(context, model_info=replace(context.model_info, tokenizer=tokenizer))


@dataclass(frozen=True)
class OwnAnswer:
    """The first words that the model writes after a prompt."""

    tokens: Tokens
    text: str
    probability: float
    completion: str  # the answer and what follows it, with any end-of-text token
    said: str  # the completion without that token
    special: bool  # whether the answer holds a special token, such as <think>


def own_answers(context: RunContext, prompts: Sequence[str], expected: Sequence[str] | None = None) -> list[OwnAnswer]:
    """Return the model's greedy answers. Each has as many content words as the `expected` answer, or else one."""
    tokenizer = context.tokenizer
    added = tokenizer.hf.added_tokens_decoder.items()
    special = {token for token, each in added if each.special or re.fullmatch("<.+>", each.content)}
    written = analyses.generation.generate(context.engine, list(map(tokenizer.encode, prompts)), COMPLETION_TOKENS)
    answers = []
    for each, like in zip(written, expected or [""] * len(prompts), strict=True):
        said = tokenizer.text_of(*each.said)
        words = _first_words(said, len(content_words(like)) or 1)
        lengths = range(1, len(each.tokens))
        enough = (n for n in lengths if words and tokenizer.text_of(*each.tokens[:n]).startswith(words))
        tokens = each.tokens[: next(enough, len(each.tokens))]
        probability = math.exp(sum(each.logprobs[: len(tokens)]))
        completion = tokenizer.text_of(*each.tokens)
        is_special = not special.isdisjoint(tokens)
        answers.append(OwnAnswer(tokens, tokenizer.text_of(*tokens), probability, completion, said, is_special))
    return answers


def _first_words(text: str, count: int) -> str:
    """Return the text up to its `count`th content word, or to an earlier end of the clause."""
    ends = [found.end() for found in WORD.finditer(text) if found[0].lower() not in FUNCTION_WORDS][:count]
    if ends and (stop := re.search(r"[.,;\n]\s", text[ends[0] :])):
        ends = [end for end in ends if end <= ends[0] + stop.start()]
    return text[: ends[-1]] if ends else ""


class Grader:
    """Scores facts' answers, and decides whether the model gave them.

    For those of `facts` that have no answer, the model's own answer to the anchor counts as the right one.
    """

    def __init__(self, context: RunContext, facts: Sequence[Fact] = ()) -> None:
        self.context = context
        self.tokenizer = context.tokenizer
        self.matcher = Matcher(facts)
        anchors = [fact.anchor or fact.prompt for fact in facts if fact.answer is None]
        self._own = dict(zip(anchors, own_answers(context, anchors), strict=True))

    def answer_text(self, fact: Fact) -> str:
        return fact.answer or self._own[fact.anchor or fact.prompt].text

    def completion(self, fact: Fact, prompt: str) -> "analyses.scoring.Completion":
        """Return the tokens of the prompt, and of the fact's answer after it."""
        if fact.answer is None:
            answer = self._own[fact.anchor or fact.prompt].tokens
        else:
            answer = answer_tokens(self.tokenizer, prompt, fact.answer)
        return analyses.scoring.Completion(self.tokenizer.encode(prompt), answer)

    def scores(self, asked: Sequence[tuple[Fact, str]]) -> list["analyses.scoring.Score"]:
        """Score each fact's answer after the prompt that it is paired with."""
        groups = [[self.completion(fact, prompt)] for fact, prompt in asked]
        return [score for (score,) in analyses.scoring.score(self.context.engine, groups)]

    def is_right(self, fact: Fact, score: "analyses.scoring.Score") -> bool:
        return self.name_given(fact, score) is not None

    def name_given(self, fact: Fact, score: "analyses.scoring.Score") -> str | None:
        """Return the answer, or the other name for it, that the greedy completion opens with."""
        if fact.answer is None:
            return self.answer_text(fact) if score.greedy else None
        if score.greedy and not continues_word(fact.answer, self.tokenizer.text_of(score.after)):
            return fact.answer
        names = self.matcher.other_names(fact)
        text = ""
        tokens: list[int] = []
        for token in score.written():
            tokens.append(token)
            # The last character may still lack some of its bytes.
            text = self.tokenizer.text_of(*tokens).removeprefix(" ").rstrip("\ufffd")
            names = [name for name in names if name.startswith(text) or text.startswith(name)]
            if not names or len(text) >= len(names[0]) + LOOKAHEAD:
                break
        return next((name for name in names if text.startswith(name) and is_whole_name(text, 0, len(name))), None)

    def with_names_given(self, facts: Sequence[Fact]) -> list[Fact]:
        """Replace each fact's answer by the name that the model gives for it, so that this name is the one scored."""
        some = [fact for fact in facts if self.matcher.other_names(fact)]
        renamed = {
            fact.row: replace(fact, answer=name, aliases=tuple(each for each in fact.names if each != name))
            for fact, score in zip(some, self.scores([(fact, fact.prompt) for fact in some]), strict=True)
            if (name := self.name_given(fact, score))
        }
        return [renamed.get(fact.row, fact) for fact in facts]

    def right_phrasings(self, phrasings: Sequence[Phrasing]) -> list[Phrasing]:
        """Keep the phrasings after which the model gives the answer itself, and not another name for it."""
        scored = zip(phrasings, self.scores([(each.fact, each.text) for each in phrasings]), strict=True)
        return [each for each, score in scored if self.name_given(each.fact, score) == each.fact.answer]

    def written_after(self, facts: Sequence[Fact], rows: Sequence[Mapping[Any, Any]]) -> list[dict[str, Any]]:
        """Return what the model writes after each table row's prompt, and whether that names its fact's answer."""
        fact_of = {fact.row: replace(fact, answer=self.answer_text(fact).strip()) for fact in facts}
        written = []
        for row, own in zip(rows, own_answers(self.context, [row["prompt"] for row in rows]), strict=True):
            fact = fact_of[row["row"]]
            mentions = bool(fact.answer) and self.matcher.mentions(fact, own.said)
            written.append({"completion": own.completion, "mentions_answer": mentions})
        return written

    def columns(self, fact: Fact) -> dict[str, object]:
        """Return the columns that identify a fact in a scan's table `facts`."""
        return {
            "row": fact.row,
            "domain": fact.domain,
            "fame": fact.fame,
            "subject": fact.subject or "",
            "prompt": fact.prompt,
            "answer": self.answer_text(fact),
            "answer_given": fact.answer is not None,
        }
