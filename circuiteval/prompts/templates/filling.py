"""Turn one choice of words into a tokenised prompt, or say why it doesn't suit the tokenizer."""

from functools import lru_cache
from itertools import pairwise

from circuiteval.core import InputError
from circuiteval.models import Tokenizer
from circuiteval.prompts import Prompt, TokenizedPrompt
from circuiteval.prompts.templates.template import Answers, Choice, Each, Filled, Form, Lists, Template
from circuiteval.prompts.tokenizing.invalid_row import InvalidRow
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompt
from circuiteval.prompts.uneven import Uneven

Extents = tuple[tuple[int, int], ...]  # the first and last token of each slot
Layout = tuple[int, Extents, tuple[int, ...]]  # length, slots and named positions, all in tokens
ANY_LAYOUT: Layout = (0, (), ())


class Unsuitable(Exception):
    """One draw can't be used. Draws that fail alike give the same reason, so that they can be counted."""

    def __init__(self, reason: str, *texts: str, detail: str = "") -> None:
        self.reason = reason
        self.example = detail or " and ".join(map(repr, texts))


class Filler:
    def __init__(
        self, template: Template, form: Form, listed: Lists, kept: Lists, tokenizer: Tokenizer, uneven: Uneven
    ) -> None:
        self.template = template
        self.form = form
        self.listed = listed
        self.tokenizer = tokenizer
        self.uneven = uneven
        self.kept = {id(entry) for entries in kept.values() for entry in entries}
        # The checks of one draw read the same few texts again and again.
        self.pieces = lru_cache(maxsize=64)(tokenizer.pieces)
        self.spans = lru_cache(maxsize=8)(tokenizer.spans)

    def check_prompt(self, prompt: Filled, choice: Choice) -> None:
        """Make the checks that need only the prompt's own slots."""
        if (length := len(self.spans(prompt.text))) > self.tokenizer.n_ctx:
            raise InputError(
                f"template {self.template.name!r} is longer than the model's context: {length:,} tokens, "
                f"where it reads {self.tokenizer.n_ctx:,}. Shorten it."
            )
        self._extents(prompt)
        answer = self.form.answer
        if isinstance(answer, tuple) and all(slot.name in choice for text in answer for slot in text.slots):
            self._answers(answer, choice, prompt.text, ())

    def item(self, prompt: Filled, choice: Choice) -> tuple[Layout, TokenizedPrompt]:
        answer = self._answers(self.form.answer, choice, prompt.text, ())
        wrong = self._answers(self.form.wrong, choice, prompt.text, answer)
        counterfactual = self.form.counterfactual.fill(choice) if self.form.counterfactual else None
        if counterfactual:
            self._check_counterfactual(prompt, counterfactual)
        other = counterfactual.text if counterfactual else None
        template = self.template
        made = Prompt(
            prompt.text,
            answer,
            wrong,
            other,
            template.name,
            template.difficulty,
            prompt.positions,
            family=template.family,
        )
        try:
            item = tokenize_prompt(made, self.tokenizer, self.uneven)
        except InvalidRow as error:
            raise Unsuitable(error.fault[0].lower() + error.fault[1:], detail=error.detail) from None
        if self.uneven.align:
            return ANY_LAYOUT, item
        return (len(item.tokens) - len(item.shared), self._extents(prompt), tuple(item.positions.values())), item

    def _answers(self, rule: Answers, choice: Choice, prompt: str, taken: tuple[str, ...]) -> tuple[str, ...]:
        if isinstance(rule, Each):
            words = [word for word in self._members(rule, choice) if word not in taken]
        else:
            words = [text.fill(choice).text for text in rule]
        if not words:
            raise Unsuitable("an answer set is empty", prompt)
        tokens = {word: self.tokenizer.single_token(word) for word in words}
        long = [word for word, token in tokens.items() if token is None]
        if long and not self.uneven.multi_token:
            raise Unsuitable("an answer isn't one token", long[0])
        # A set stays whole where only some members merge with the prompt: GPT-2 has a token for 1700,
        # but 00 after 17 is still an earlier year.
        # Tokenising checks the longer answers.
        follows = (
            word in long or self.pieces(prompt + word) == (*self.pieces(prompt), tokens[word]) for word in tokens
        )
        if not (any(follows) if isinstance(rule, Each) else all(follows)):
            raise Unsuitable("an answer merges with the end of the prompt", prompt, words[0])
        return tuple(tokens)

    def _members(self, rule: Each, choice: Choice) -> list[str]:
        source = rule.source
        listed = self.listed[source]
        start = listed.index(choice[rule.after]) + 1 if rule.after else 0
        return [rule.text.fill({source: entry}).text for entry in listed[start:] if id(entry) in self.kept]

    def _check_counterfactual(self, prompt: Filled, counterfactual: Filled) -> None:
        if counterfactual.text == prompt.text:
            raise Unsuitable("the counterfactual equals the prompt", prompt.text)
        if self.uneven.align:
            return
        if len(self.spans(counterfactual.text)) != len(self.spans(prompt.text)):
            raise Unsuitable("the counterfactual has another token length", prompt.text, counterfactual.text)
        fewer, more = sorted((set(self._extents(prompt)), set(self._extents(counterfactual))), key=len)
        if not fewer <= more:
            raise Unsuitable("the counterfactual's slots stand at other tokens", prompt.text, counterfactual.text)

    def _extents(self, filled: Filled) -> Extents:
        spans = self.spans(filled.text)
        extents = []
        for start, end in filled.spans:
            # A character of several bytes can lie in several tokens.
            held = [i for i, (first, last) in enumerate(spans) if first < end and start < last]
            if not held:
                raise Unsuitable("a slot's word leaves no token", filled.text)
            extents.append((held[0], held[-1]))
        if any(before[1] >= after[0] for before, after in pairwise(extents)):
            raise Unsuitable("two slots share a token", filled.text)
        return tuple(extents)
