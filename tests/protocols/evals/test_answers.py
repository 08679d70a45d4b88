"""Which completions give a fact's answer."""

from itertools import chain, repeat
from types import SimpleNamespace

import pandas as pd
import pytest

from circuiteval.engine.generation import Continuation
from circuiteval.facts.datasets import read_facts, source_of
from circuiteval.facts.records import Fact
from circuiteval.protocols import Findings
from circuiteval.protocols.evals.answers import Grader, own_answers
from circuiteval.protocols.evals.fact_scans import FactScan
from tests import tiny

WORDS = tiny.tokenizer()
CONTEXT = SimpleNamespace(tokenizer=WORDS, engine=None)
RIGHT = "right"
NOT_WRONG = "not wrong"
WRONG = "wrong"


def verdict(monkeypatch, facts, completion):
    """Grade the first fact, for a model that is sure of this completion."""
    tokens = WORDS.pieces(completion)
    written = Continuation((*tokens, 0), (0.0,) * (len(tokens) + 1), True)
    monkeypatch.setattr("circuiteval.engine.generation.generate", lambda _, some, n: [written] * len(some))
    score = SimpleNamespace(greedy=False, written=lambda: chain(tokens, repeat(0)))
    if Grader(CONTEXT, facts).is_right(facts[0], score):
        return RIGHT
    table = pd.DataFrame({"row": fact.row, "known": fact is not facts[0]} for fact in facts)
    findings = Findings("boundary", tables={"facts": table})
    settings = SimpleNamespace(confidently_wrong=0.5, chat=False, chat_args=None, facts=facts)
    FactScan(CONTEXT, settings, findings, facts).report_unknown()
    return WRONG if findings.flags else NOT_WRONG


@pytest.mark.parametrize(
    ("names", "completion", "expected"),
    [
        (["District of Columbia", "D.C."], " D.C. It is", RIGHT),
        (["District of Columbia", "Washington, D.C."], " D.C", RIGHT),
        (["Hussein Obama"], " Obama, who", RIGHT),
        (["Vincent van Gogh"], " van Gogh in 1889", RIGHT),
        (["the mitochondria"], " mitochondria.", RIGHT),
        (["Tokyo", "東京"], " 東京です", RIGHT),
        (["William Shakespeare"], " the poet Shakespeare.", NOT_WRONG),
        (["Leonardo da Vinci"], " Leonardo. He", NOT_WRONG),
        (["Bogota"], " Bogotá.", NOT_WRONG),
        (["New York"], " New.", NOT_WRONG),
        (["West Virginia"], " Virginia.", NOT_WRONG),
        (["table tennis"], " tennis.", NOT_WRONG),
        (["New York"], " New Jersey.", WRONG),
        (["North Korea"], " South Korea.", WRONG),
        (["Barack Obama"], " Michelle Obama.", WRONG),
        (["Hussein Obama"], " Obamas.", WRONG),
        (["Kansas City"], " City of London.", WRONG),
        (["United States", "U.S."], " U.S.S.R.", WRONG),
        (["District of Columbia"], " of the north.", WRONG),
        (["Elizabeth I"], " I think so.", WRONG),
    ],
)
def test_an_alias_or_the_end_of_a_name_is_right(monkeypatch, names, completion, expected):
    assert verdict(monkeypatch, [Fact("It is", names[0], aliases=tuple(names[1:]))], completion) == expected


@pytest.mark.parametrize(("other", "expected"), [("Anne Brontë", NOT_WRONG), ("Jane Austen", RIGHT)])
def test_an_ending_that_fits_another_answer_of_the_domain_isnt_right(monkeypatch, other, expected):
    facts = [Fact("By", "Emily Brontë", domain="d"), Fact("Or", other, domain="d", row=2)]
    assert verdict(monkeypatch, facts, " Brontë.") == expected


def test_the_built_in_facts_have_aliases(monkeypatch):
    (fact,) = (each for each in read_facts(source_of(None, "facts.jsonl")) if each.answer == "Astana")
    assert verdict(monkeypatch, [fact], " Nur-Sultan, in") == RIGHT


def test_a_special_token_stays_in_a_completion(monkeypatch):
    words = tiny.tokenizer()
    written = [Continuation((*tokens, 0), (0.0,) * (len(tokens) + 1), True) for tokens in (words.pieces(" ba"), ())]
    monkeypatch.setattr("circuiteval.engine.generation.generate", lambda *arguments: written)
    answered, silent = own_answers(SimpleNamespace(tokenizer=words, engine=None), ["ko", "li"])
    assert (answered.text, answered.completion, answered.special) == (" ba", " ba<|endoftext|>", False)
    assert (silent.completion, silent.special) == ("<|endoftext|>", True)
