"""From what someone types into `run` to a tokenised prompt, with the positions that the circuit needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from circuiteval.core import InputError, listed, shown
from circuiteval.core.errors import wrong_type
from circuiteval.core.positions import END, names_in
from circuiteval.models import Tokenizer
from circuiteval.prompts import InvalidRow, LengthOptions, Prompt, TokenizedPrompt
from circuiteval.prompts.templates.recognising import positions_in
from circuiteval.prompts.templates.task import Task
from circuiteval.prompts.tokenized import SHIFTED
from circuiteval.prompts.tokenizing.repair import repair
from circuiteval.prompts.tokenizing.tokenize import check_characters, check_counterfactual, tokenize_prompt

NO_COUNTERFACTUAL = (
    "run needs a counterfactual, from which everything that is ablated takes its values. Give the same prompt with "
    "another cue for the answer, as in counterfactual='...'."
)
TRAILING_SPACE = "The prompt ends in a space, which the model reads as a token. As a rule it belongs to the next word"


@dataclass(frozen=True)
class Reader:
    tokenizer: Tokenizer
    length_options: LengthOptions
    circuit_positions: Sequence[str]
    task: Task | None  # whose templates may show where those lie

    def read(
        self, text: Any, counterfactual: Any, answer: Any, wrong: Any, positions: Any
    ) -> tuple[TokenizedPrompt, list[str]]:
        """Return the prompt, mended as a row of a file would be, and notes on what was changed."""
        if counterfactual is None:
            raise InputError(NO_COUNTERFACTUAL)
        for name, given in (("prompt", text), ("counterfactual", counterfactual)):
            if not isinstance(given, str):
                raise wrong_type(name, "a str", given)
        if (answer is None) != (wrong is None):
            raise InputError("LD sets an answer against a wrong one. Give both answer= and wrong=, or neither.")
        # Without answers, two token ids stand in, whose LD is never reported.
        answers = (0,) if answer is None else _answers("answer", answer)
        wrongs = (1,) if wrong is None else _answers("wrong", wrong)
        prompt = Prompt(text, answers, wrongs, counterfactual, positions=_offsets(text, positions))
        try:
            check_characters(prompt, self.tokenizer)
            prompt, notes = repair(prompt, self.tokenizer)
            if answer is None and prompt.text.endswith(" "):
                notes.append(TRAILING_SPACE)
            item = tokenize_prompt(self._with_positions(prompt), self.tokenizer, self.length_options)
            check_counterfactual(item, is_optional=False)
        except InvalidRow as error:
            raise InputError(f"{error.fault}: {error.detail}. {error.fix}") from None
        if outside := [name for name in self.circuit_positions if not names_in(name) and not item.has(name)]:
            raise InputError(f"The circuit's position {outside[0]} lies outside this prompt.")
        return item, [f"{note}." for note in notes]

    def _with_positions(self, prompt: Prompt) -> Prompt:
        """Add the positions that the task shows, and ask for any that are still missing."""
        names = (name for position in self.circuit_positions for name in names_in(position) or [position])
        bases = (
            moved[1] if name not in prompt.positions and (moved := SHIFTED.fullmatch(name)) else name for name in names
        )
        needed = sorted(set(bases) - {END, *prompt.positions})
        found = positions_in(prompt, self.task, needed) if self.task and needed else {}
        if missing := [name for name in needed if name not in found]:
            example = ", ".join(f"{name!r}: '...'" for name in missing)
            raise InputError(
                f"The circuit acts at {listed(missing)}, which can't be found in this prompt. For each, give the words "
                f"with which it begins, as in positions={{{example}}}. Or pass settings={{'circuit.positions': False}} "
                "to explore, which keeps the circuit at every token."
            )
        return replace(prompt, positions={**prompt.positions, **found})


def _answers(name: str, given: Any) -> tuple[str | int, ...]:
    answers = tuple(given) if isinstance(given, list | tuple) else (given,)
    # A number could be a token's id or its text, so only text is taken.
    if not all(isinstance(each, str) for each in answers):
        raise wrong_type(name, "a str or a list of them", given)
    return answers


def _offsets(text: str, positions: Any) -> dict[str, int]:
    """Return the character offset of each position, which is given by the words with which it begins."""
    if positions is None:
        return {}
    if not isinstance(positions, Mapping):
        raise wrong_type("positions", "a dict such as {'S2': 'John gave'}", positions)
    offsets = {}
    for name, words in positions.items():
        # A number could count characters or tokens, with BOS or without.
        if not isinstance(words, str) or not words.strip():
            raise wrong_type(f"positions[{name!r}]", "the words with which it begins, such as 'John gave'", words)
        first = text.find(words)
        if first < 0:
            raise InputError(f"positions[{name!r}] is {shown(words)}, which isn't in the prompt.")
        if text.find(words, first + 1) >= 0:
            raise InputError(
                f"positions[{name!r}] is {shown(words)}, which the prompt has more than once. Add what follows it."
            )
        offsets[name] = first + len(words) - len(words.lstrip(" "))
    return offsets
