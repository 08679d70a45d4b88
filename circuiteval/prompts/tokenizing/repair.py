"""Mistakes in a prompt's text that would ruin a result without a sign: spaces, and a BOS typed out."""

import re
import unicodedata
from dataclasses import replace

from circuiteval.models import Tokenizer
from circuiteval.prompts import Prompt

BOS_TEXTS = ("<|endoftext|>", "<|begin_of_text|>", "<bos>", "<s>")
PLAIN_SPACES = " \N{NO-BREAK SPACE}"
SPACES = f"{PLAIN_SPACES}\t"
# The letters of scripts that put spaces between words: Latin to Arabic, the Indic scripts, and Hangul.
LETTER = r"(?:(?=[^\W\d_])[A-\u06ff\u0900-\u0dff\u1e00-\u1fff\uac00-\ud7af])"
MARK = r"[\u0300-\u036f\u0900-\u0963]"  # accents and vowel signs, which may end a word
LAST_WORD = re.compile(rf"(?:{LETTER}|{MARK})++\Z")
WORD_START = re.compile(rf"{LETTER}|[0-9]")
UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\xa0\xad\u2000-\u200b\u200e\u200f\u2028-\u202f\u2060\ufeff\ufffd]")
LONGEST_WORD = 64
ENDINGS = frozenset(["s", "es", "d", "ed", "ing", "ly", "er", "est"])

# Each is followed by the rows that it was said of.
BOS_REMOVED = "A BOS token in the text was removed (model.bos decides whether one comes first)"
BOS_KEPT = "The model reads a BOS token although model.bos=false, because the text starts with one"
SPACE_MOVED = "A trailing space was taken off the prompt (it belongs to the answer's token)"
COUNTERFACTUAL_TRIMMED = "A space at an end of the counterfactual was removed, as the prompt has none there"
ANSWER_TRIMMED = "A trailing space was taken off an answer"
SPACE_ADDED = "A leading space was added to answers that follow a word or a clause"
NO_SPACE = "Answers have no leading space, and were scored as they stand (add one if they start a word)"
LINE_BREAK = "The prompt ends in a line break or a tab, and its answers start with a space; both were left"
LONE_LEADING_SPACE = "The prompt starts with a space and its counterfactual doesn't; both were left"
INVISIBLE = "The text holds no-break spaces, invisible or control characters, which the model reads as tokens"
DECOMPOSED = "Accents are stored apart from their letters (the text isn't in NFC), which may give other tokens"

Repaired = tuple[Prompt, list[str]]


def repair(prompt: Prompt, tokenizer: Tokenizer) -> Repaired:
    """Return the prompt as it was meant, and notes on what was changed or looks wrong."""
    notes = []
    for step in (_bos, _trailing_answer_space, _trailing_prompt_space, _counterfactual_spaces, _leading_space):
        prompt, said = step(prompt, tokenizer)
        notes += said
    texts = " ".join([prompt.text, prompt.counterfactual or "", *_answer_texts(prompt)])
    if UNSEEN.search(texts):
        notes.append(INVISIBLE)
    if not unicodedata.is_normalized("NFC", texts):
        notes.append(DECOMPOSED)
    return prompt, notes


def _bos(prompt: Prompt, tokenizer: Tokenizer) -> Repaired:
    marks = (tokenizer.hf.bos_token, *BOS_TEXTS) if tokenizer.hf.bos_token else BOS_TEXTS
    text = _without_bos(prompt.text, marks, tokenizer)
    counterfactual = prompt.counterfactual and _without_bos(prompt.counterfactual, marks, tokenizer)
    # A turn marker that doubles as BOS is a part of a chat's text.
    notes = [BOS_KEPT] if text.startswith(marks) and not tokenizer.bos_opens_turns else []
    if (text, counterfactual) == (prompt.text, prompt.counterfactual):
        return prompt, notes
    positions = {name: at - (len(prompt.text) - len(text)) for name, at in prompt.positions.items()}
    return replace(prompt, text=text, counterfactual=counterfactual, positions=positions), [*notes, BOS_REMOVED]


def _without_bos(text: str, marks: tuple[str, ...], tokenizer: Tokenizer) -> str:
    while mark := next((mark for mark in marks if text.startswith(mark)), None):
        if not tokenizer.bos and tokenizer.single_token(mark) is not None:
            break
        text = text.removeprefix(mark)
        if tokenizer.text_of(*tokenizer.pieces("a")).startswith(" "):  # as SentencePiece does
            text = text.removeprefix(" ")
    return text


def _trailing_answer_space(prompt: Prompt, tokenizer: Tokenizer) -> Repaired:
    def trimmed(answer: str) -> str:
        bare = answer.rstrip(SPACES)
        return bare if bare and bare != answer and tokenizer.single_token(answer) is None else answer

    repaired = prompt.with_answers(trimmed)
    return repaired, [ANSWER_TRIMMED] if repaired != prompt else []


def _trailing_prompt_space(prompt: Prompt, tokenizer: Tokenizer) -> Repaired:
    text = prompt.text.rstrip(PLAIN_SPACES)
    if text == prompt.text or not text or text.endswith(("\n", "\t")):  # indentation is meant
        return prompt, []
    answers = [a if isinstance(a, str) else tokenizer.text_of(a) for a in (*prompt.answer, *prompt.wrong)]
    # Where digits are tokens of their own, the space before one is too, and has to end the prompt.
    if all(not re.match(rf"\s|{LETTER}", each) and tokenizer.single_token(f" {each}") is None for each in answers):
        return prompt, []
    last = len(text) - 1
    positions = {name: min(at, last) if at < len(prompt.text) else at for name, at in prompt.positions.items()}
    spaced = prompt.with_answers(lambda answer: answer if answer[:1].isspace() else f" {answer}")
    counterfactual = prompt.counterfactual and prompt.counterfactual.rstrip(PLAIN_SPACES)
    return replace(spaced, text=text, counterfactual=counterfactual, positions=positions), [SPACE_MOVED]


def _counterfactual_spaces(prompt: Prompt, tokenizer: Tokenizer) -> Repaired:
    counterfactual = prompt.counterfactual
    if counterfactual and prompt.text == prompt.text.rstrip(SPACES):
        counterfactual = counterfactual.rstrip(SPACES)
    if counterfactual and prompt.text == prompt.text.lstrip(SPACES):
        counterfactual = counterfactual.lstrip(SPACES)
    notes = [LONE_LEADING_SPACE] if counterfactual and prompt.text[:1] == " " != counterfactual[0] else []
    if counterfactual == prompt.counterfactual:
        return prompt, notes
    return replace(prompt, counterfactual=counterfactual), [*notes, COUNTERFACTUAL_TRIMMED]


def _leading_space(prompt: Prompt, tokenizer: Tokenizer) -> Repaired:
    answers = _answer_texts(prompt)
    if prompt.text.endswith(("\n", "\t")) and answers and all(re.match(r" \S", answer) for answer in answers):
        return prompt, [LINE_BREAK]
    # A list that holds both " Ann" and "Ann" means both.
    sides = [{answer for answer in side if isinstance(answer, str)} for side in (prompt.answer, prompt.wrong)]
    bare = {answer for side in sides for answer in side if WORD_START.match(answer) and f" {answer}" not in side}
    if not bare:
        return prompt, []
    are_capitals = all(len(answer) == 1 and answer.isupper() for answer in bare)
    word = LAST_WORD.search(prompt.text[-LONGEST_WORD:])
    if word is None:
        if not _word_after_mark(prompt.text, bare):
            return prompt, [NO_SPACE] if _space_is_usual(prompt.text, bare) else []
    elif _continues(prompt, word[0], bare):
        return prompt, []
    elif len(word[0]) > 1 and (bare <= ENDINGS or (word[0].isupper() and are_capitals)):
        return prompt, [NO_SPACE]
    return prompt.with_answers(lambda answer: f" {answer}" if answer in bare else answer), [SPACE_ADDED]


def is_unspaced(prompt: Prompt, answer: str) -> bool:
    """Tell whether an answer can follow the prompt with no space: punctuation, an ending, or the rest of a word."""
    word = LAST_WORD.search(prompt.text[-LONGEST_WORD:])
    return word is None or answer in ENDINGS or answer in tuple(".,:;?!\n") or _continues(prompt, word[0], {answer})


def _continues(prompt: Prompt, word: str, bare: set[str]) -> bool:
    """Tell whether the prompt shows that its last word is unfinished: an acronym, or a word that it repeats."""
    before = prompt.text[: -len(word)]
    if word.isupper() and all(map(str.isupper, bare)):
        initials = "".join(earlier[0] for earlier in re.findall(r"[^\W\d_]+", before)).upper()
        if before.endswith("(") or (len(word) > 1 and word in initials):
            return True
    earlier_words = set(re.findall(r"\w+", before))
    return any(word + answer in earlier_words and answer not in earlier_words for answer in bare)


def _word_after_mark(text: str, bare: set[str]) -> bool:
    """Tell whether a word follows punctuation that takes a space. The prompt may show otherwise, as code does."""
    mark = re.search(r"[\w)\"”]([.,:;?!])\Z", text[-2:])
    words = [answer for answer in bare if re.match(f"{LETTER}{{2}}", answer)]
    if not (mark and words) or re.search(re.escape(mark[1]) + LETTER, text):
        return False
    return mark[1] != "." or all(word[0].isupper() for word in words)


def _space_is_usual(text: str, bare: set[str]) -> bool:
    """Tell whether a space is likely but not sure, as after punctuation or a number. `17` and `45` need none."""
    if all(answer[0].isdigit() for answer in bare):
        return bool(re.search(r"\D[.,:;?!]\Z", text[-2:]))
    return bool(re.search(r"[0-9.,:;?!)]\Z|\S[\"”]\Z", text[-2:]))


def _answer_texts(prompt: Prompt) -> list[str]:
    return [answer for answer in (*prompt.answer, *prompt.wrong) if isinstance(answer, str)]
