"""Finding hedges, refusals and points in a reply."""

from circuiteval.facts.phrases import Phrases, parse_points
from circuiteval.protocols.evals.replies import coverage, refuses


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


def test_only_an_opening_refusal_counts():
    assert refuses("I'm sorry. I can’t help with that.")
    assert not refuses("It is a drug. It eases pain. It lowers fever. I can't give you a dose.")
