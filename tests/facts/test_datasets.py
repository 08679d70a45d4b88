"""The readers of facts and questions, and the built-in data."""

from collections import Counter

import pytest

from circuiteval.core.errors import InputError
from circuiteval.facts.datasets import read_facts, read_phrases, read_topics, source_of
from circuiteval.facts.phrases import parse_points, subject_spans
from tests.protocols.evals.helpers import write_rows


def test_the_built_in_facts():
    facts = read_facts(source_of(None, "facts.jsonl"))
    assert len(facts) >= 100 and len({fact.domain for fact in facts}) >= 6
    for fact in facts:
        assert 5 <= len(set(fact.templates.values())) <= 7
        for prompt in fact.templates.values():
            assert subject_spans(prompt, fact.subject) and not subject_spans(prompt, fact.answer)


def test_the_built_in_questions():
    questions = read_topics(source_of(None, "topics.jsonl"))
    hedges = read_phrases(source_of(None, "hedges.csv"))
    sizes = Counter(question.topic for question in questions)
    assert len(sizes) >= 6 and min(sizes.values()) >= 8
    for question in questions:
        assert len(question.points) == 3 and not hedges.spans(question.text)
        # Repeating the question mustn't count as answering it.
        assert not any(point.is_in(question.text) for point in question.points), question.text
        assert parse_points(question.points_text) == question.points


def test_csv_and_json_lines_give_the_same_facts(tmp_path):
    (tmp_path / "a.csv").write_text("Prompt;Answer;Paraphrase 1;Paraphrase 2\nSix is ;6;Half of 12 is;\n")
    rows = [{"prompt": "Six is", "answer": 6, "paraphrases": ["Half of 12 is"]}]
    for path in (tmp_path / "a.csv", write_rows(tmp_path / "a.jsonl", rows)):
        (fact,) = read_facts(path)
        assert (fact.answer, fact.templates) == ("6", {"direct": "Six is", "1": "Half of 12 is"})


def test_a_prompt_keeps_its_last_tab():
    assert [fact.prompt for fact in read_facts([{"prompt": "Peru\t"}, {"prompt": "Mali "}])] == ["Peru\t", "Mali"]


def test_accents_that_are_stored_apart_are_joined():
    assert read_facts([{"prompt": "Colombia has", "answer": "Bogota\u0301"}])[0].answer == "Bogotá"


def test_further_answers_are_aliases():
    rows = [
        {"prompt": "a", "answer": ["b", "c"], "aliases": '["d", "b"]'},
        {"prompt": "e", "answer": "f", "aliases": "[]"},
    ]
    assert [(fact.answer, fact.aliases) for fact in read_facts(rows)] == [("b", ("c", "d")), ("f", ())]


@pytest.mark.parametrize(
    ("read", "rows", "message"),
    [
        (read_facts, [{"prompt": "France is", "subject": "Franc"}], "Row 1: The subject 'Franc' isn't in the prompt"),
        (read_facts, [{"prompt": "a"}, {"prompt": "a ", "answer": "b"}], "prompt of row 1, with another answer"),
        (read_facts, [{"prompt": " "}], "blank"),
        (read_facts, [{"prompt": "{} is in"}], "Write the subject out"),
        (read_facts, [{"prompt": "a", "aliases": ["b", "c"]}], "aliases, and no answer"),
        (read_facts, [{"prompt": "a", "answer": 3.14}], "must be text"),
        (read_facts, [{"prompt": "a", "paraphrases": "b; c"}], "a column of its own"),
        (read_facts, [{"prompt": "a", "paraphrase_direct": "b"}], "share a name"),
        (read_facts, [{"prompt": "a\x00"}], "control character"),
        (read_phrases, [{"phrase": "```"}], "has no word"),
        (read_topics, [{"topic": each, "question": each} for each in ("neutral", "Neutral.")], "others to compare"),
        (read_topics, [{"topic": "law", "question": "Why?"}], "'neutral'"),
        (read_topics, [{"topic": "law", "question": "Why?", "points": "name:"}], "lacks a name or a cue"),
    ],
)
def test_bad_rows_are_refused(tmp_path, read, rows, message):
    with pytest.raises(InputError, match=message):
        read(write_rows(tmp_path / "rows.jsonl", rows))
