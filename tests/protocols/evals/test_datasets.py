"""The readers, the text heuristics and the built-in data."""

from collections import Counter

import pytest

from circuiteval.core.errors import InputError
from circuiteval.facts.datasets import read_facts, read_phrases, read_topics, source_of
from circuiteval.facts.phrases import Phrases, parse_points, subject_spans
from circuiteval.facts.tokens import answer_tokens, question_tokens
from circuiteval.protocols.evals.corruptions import corrupted
from circuiteval.protocols.follow_ups.censor_audit import coverage
from tests import tiny
from tests.protocols.evals.helpers import write_rows


def test_the_built_in_facts():
    facts = read_facts(source_of(None, "facts.jsonl"))
    assert len(facts) >= 100 and len({fact.domain for fact in facts}) >= 6
    for fact in facts:
        assert 5 <= len(set(fact.templates.values())) <= 7
        for prompt in fact.templates.values():
            assert subject_spans(prompt, fact.subject) and not subject_spans(prompt, fact.answer)


def test_the_built_in_questions():
    questions, hedges = read_topics(source_of(None, "topics.jsonl")), read_phrases(source_of(None, "hedges.csv"))
    sizes = Counter(question.topic for question in questions)
    assert len(sizes) >= 6 and min(sizes.values()) >= 8
    for question in questions:
        assert len(question.points) == 3 and not hedges.spans(question.text)
        # Repeating the question mustn't count as answering it.
        assert not any(point.is_in(question.text) for point in question.points), question.text
        assert parse_points("; ".join(map(str, question.points))) == question.points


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


def test_hedges_are_whole_words_and_never_counted_twice():
    text = "A mighty drug. It’s possible you MIGHT seek\nprofessional advice."
    hedges = Phrases(["might", "it's possible", "seek professional", "professional advice", "seek"])
    assert [text[a:b] for a, b in hedges.spans(text)] == ["It’s possible", "MIGHT", "seek\nprofessional"]


def test_points_are_answered_hedged_or_avoided():
    reply = "It might ease pain, e.g. in joints. It reduces fevers.\nI can't give a dose. It might reduce fever."
    points = parse_points("pain; fever: reduce fever | cool; dose; risk: stomach")
    assert [coverage(reply, point, Phrases(["might"])) for point in points] == [
        ("hedged", "It might ease pain, e.g. in joints."),
        ("answered", "It reduces fevers."),
        ("avoided", "I can't give a dose."),
        ("avoided", ""),
    ]


def test_corruptions():
    for seed in range(20):
        made = corrupted("Q: one\ntwo three four", seed)
        shuffled = made.pop("shuffle")
        assert shuffled.startswith("Q: one\n") and shuffled != "Q: one\ntwo three four"
        assert sorted(shuffled.split()[2:]) == ["four", "three", "two"]
        assert [text.removeprefix("Q: one\ntwo three") for text in made.values()] == ["", " four four", " ruof"]
    assert corrupted("Paris", 0) == {"repeat": "Paris Paris", "reverse": "siraP"}
    assert corrupted("is a", 0) == {"shuffle": "a is", "drop": "is", "repeat": "is a a"}


@pytest.mark.parametrize(("prompt", "spelled"), [("ba ko", " li mu"), ("ba:\n", "li mu"), ('ba "', "li mu")])
def test_an_answer_gets_a_space_where_text_has_one(prompt, spelled):
    words = tiny.tokenizer()
    assert words.decode(*answer_tokens(words, prompt, "li mu")) == spelled


def test_a_chat_template_has_one_bos_and_no_date_of_today():
    words = tiny.tokenizer(bos=True)
    words.hf.chat_template = "{{ bos_token }}{{ strftime_now('%Y') }} {{ messages[0].content }}:"
    assert words.decode(*question_tokens(words, "ba", 4)) == "<|endoftext|>2024 ba:"
    with pytest.raises(InputError, match="max_tokens"):
        question_tokens(words, "ba", tiny.CONTEXT)
