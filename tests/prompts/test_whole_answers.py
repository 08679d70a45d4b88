"""Whole answers as tokens, and the positions of a prompt that goes on with them."""

from dataclasses import replace

import pytest

from circuiteval.core import InputError
from circuiteval.prompts import END, LengthOptions, other_than
from circuiteval.prompts.tokenizing.answers import MOST_ANSWER_TOKENS, MOST_CONTINUATIONS
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompt, tokenize_prompts
from circuiteval.protocols.generalisation.d07_generalisation_gap import pad_prompts
from tests.prompts.tokenizing.test_tokenize import BYTES, CLEAN, copies, every_tokenizer
from tests.tiny import WORDS


def texts(sequences, tokenizer=BYTES):
    return {tokenizer.text_of(*tokens) for tokens in sequences}


@every_tokenizer
def test_answers_that_no_one_token_tells_apart_are_scored_whole(tokenizer):
    row = replace(CLEAN, answer=(" ma ko li", " ne ko"), wrong=(" ma ko pu", " ma li", " ne li ta"))
    item = tokenize_prompt(row, tokenizer)
    assert item.tokens == tokenize_prompt(CLEAN, tokenizer).tokens
    assert (texts(item.answers, tokenizer), texts(item.wrongs, tokenizer)) == (set(row.answer), set(row.wrong))
    assert texts(item.continuations, tokenizer) == {" ma ko", " ne li"} and len(item.steps) == 5


def test_an_answer_that_goes_on_from_another_isnt_counted_twice():
    assert texts(tokenize_prompt(replace(CLEAN, answer=(" ma ko li", " ma ko")), BYTES).answers) == {" ma ko"}


def test_sets_that_differ_only_in_an_answers_later_token_have_other_digests():
    one, other = (tokenize_prompts(copies(replace(CLEAN, answer=(each,))), BYTES) for each in (" ma ko", " ma li"))
    assert one.digest != other.digest


@pytest.mark.parametrize(
    "change", [{"answer": (" ne ko",)}, {"answer": (" ma", " ta"), "wrong": (" ba", " ma ko")}], ids=["alone", "lists"]
)
def test_an_answer_that_begins_a_wrong_one_is_invalid(change):
    with pytest.raises(InputError, match="is the beginning of"):
        tokenize_prompt(replace(CLEAN, **change), BYTES)


@pytest.mark.parametrize(
    ("answers", "limit", "message"),
    [
        (lambda n: (" ma" * n,), MOST_ANSWER_TOKENS, "has 33 tokens, and the limit is 32"),
        (lambda n: tuple(f" ma {a} {b} ko" for a in WORDS for b in WORDS)[:n], MOST_CONTINUATIONS, "the limit is 256"),
    ],
)
def test_answers_past_a_limit_are_refused_unless_only_their_first_token_counts(answers, limit, message):
    assert tokenize_prompt(replace(CLEAN, answer=answers(limit)), BYTES).is_continued
    too_much = replace(CLEAN, answer=answers(limit + 1))
    with pytest.raises(InputError, match=f"{message}.*prompts.scoring=first_token"):
        tokenize_prompt(too_much, BYTES)
    assert tokenize_prompt(too_much, BYTES, LengthOptions(scoring="first_token")).cut


def test_the_answer_must_fit_into_the_context_too():
    long = replace(CLEAN, text="ba" + " ko" * 509, counterfactual=None)
    assert tokenize_prompt(replace(long, answer=(" ma ko",)), BYTES).longest == BYTES.n_ctx
    with pytest.raises(InputError, match="513 tokens with the beginning of an answer"):
        tokenize_prompt(replace(long, answer=(" ma ko li",)), BYTES)


SENTENCES = replace(CLEAN, text="ba ko. di mu", counterfactual="ba ta. di mu", positions={"X": 3, "BREAK": 7})


@pytest.mark.parametrize(
    ("position", "indices"),
    [
        (END, [5, 6, 7]),
        ("END-1", [4]),
        ("BREAK+1", [5]),
        (other_than(["X", "X+1", END]), [0, 1, 4]),
        (other_than(["X", "absent", "X+9"]), [0, 1, 3, 4, 5, 6, 7]),
    ],
)
def test_a_position_in_a_prompt_with_two_forced_tokens(position, indices):
    assert tokenize_prompt(SENTENCES, BYTES).indices_of(position, 2) == indices


def test_a_name_among_the_other_tokens_must_be_some_prompts():
    prompts = tokenize_prompts([*copies(CLEAN), SENTENCES], BYTES)
    prompts.require([other_than(["BREAK", END])])
    with pytest.raises(InputError, match="'BRAKE'"):
        prompts.require([other_than(["BRAKE", END])])
    with pytest.raises(InputError, match="must name the tokens that it leaves out"):
        prompts.require(["OTHER"])


def test_padding_joins_the_other_tokens():
    other = other_than(["X", "BREAK", "absent", END])
    made = tokenize_prompts(copies(SENTENCES), BYTES)
    item = pad_prompts(made, BYTES, [other], {"lead_in": ["lu"], "appended": ["mi."]}, 0).sets["appended"][0].items[0]
    assert BYTES.decode(*(item.tokens[i] for i in item.indices_of(other)[1:])) == "ba. mi."
