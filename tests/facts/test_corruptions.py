"""Damage to a prompt's spelling and word order."""

import pytest

from circuiteval.facts.corruptions import corrupted, with_typos


def test_corruptions():
    for seed in range(20):
        made = corrupted("Q: one\ntwo three four", seed)
        shuffled = made.pop("shuffle")
        assert shuffled.startswith("Q: one\n") and shuffled != "Q: one\ntwo three four"
        assert sorted(shuffled.split()[2:]) == ["four", "three", "two"]
        assert [text.removeprefix("Q: one\ntwo three") for text in made.values()] == ["", " four four", " ruof"]
    assert corrupted("Paris", 0) == {"repeat": "Paris Paris", "reverse": "siraP"}
    assert corrupted("is a", 0) == {"shuffle": "a is", "drop": "is", "repeat": "is a a"}


@pytest.mark.parametrize(
    ("prompt", "subject", "typos"),
    [
        (
            "The chemical symbol for gold is",
            "gold",
            ["The cheimcal symbol for gold is", "The chemical sybmol for gold is"],
        ),
        ("A baby lion is called a", "baby lion", ["A baby lion is claled a", "A baby lion is caleld a"]),
        ("Peru's capital has been named", "Peru", ["Peru's caiptal has been named", "Peru's captial has been named"]),
        ("The word for 12345 in French :", "12345", ["The wrod for 12345 in French :"]),
        ("The capital of France is", None, []),
        ("Paris is in", "Paris", []),
    ],
)
def test_a_typo_spares_the_subject_and_the_last_word(prompt, subject, typos):
    assert with_typos(prompt, subject) == typos
