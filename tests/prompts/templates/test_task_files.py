import pytest

from circuiteval.core.errors import InputError
from circuiteval.prompts.readers.tasks import read_task
from tests import tiny
from tests.prompts.templates.helpers import BASE, task_with

PROMPT = BASE["templates"][0]["prompt"]


def test_levels_come_in_their_own_order(tmp_path):
    task = task_with(tmp_path, templates=[{"prompt": PROMPT, "difficulty": d} for d in ("hard", "easy")])
    assert (task.name, task.levels) == ("mine", ("easy", "hard"))
    assert task_with(tmp_path).levels == ()


def test_words_and_ranges_stay_text(tmp_path):
    path = tmp_path / "raw.yaml"
    path.write_text("lists: {a: [01, no, null, 1.10], b: 08..11}\nanswer: yes\nwrong: no\ntemplates: ['{a} {b}']")
    lists = read_task(path).vocabulary.lists
    assert [[entry[""] for entry in entries] for entries in lists.values()] == [
        ["01", "no", "null", "1.10"],
        ["08", "09", "10", "11"],
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"template": []}, "Did you mean 'templates'"),
        ({"templates": None}, "`templates` is missing"),
        ({"templates": [["a"]]}, "template 1: It must be a mapping"),
        ({"wrong": None}, "`wrong` is missing"),
        ({"answer": {"IO": ""}}, "Put it in quotes"),
        ({"answer": ""}, "answer is empty"),
        ({"answer": []}, "answer must be text"),
        ({"lists": {"word": []}}, "list 'word': Give words"),
        ({"lists": {"word": "9..1"}}, "runs upwards"),
        ({"lists": {"word": "0..999999999999"}}, "10,000 numbers at most"),
        ({"lists": {"word": ["ba", "ba"]}}, "'ba' is listed twice"),
        ({"lists": {"word": ["ba", " ko"]}}, "Entry 2 must be a word with no space"),
        ({"lists": {"word": ["ba", ["ko"]]}}, "Entry 2 must be a word"),
        ({"lists": {"word": [{"one": "a"}, {"many": "b"}]}}, "Entry 2 has no fields, or others"),
        ({"lists": {"word": [{"one": "a"}]}}, r"Write \{IO.one\}"),
        ({"lists": {"my words": ["a"]}}, "can't be a name"),
        ({"slots": {"IO": "wrod"}}, "Did you mean 'word'"),
        ({"lists": {"word": ["a"], "S": ["b"]}}, "name of another list"),
        ({"distinct": "initial"}, "which no list has"),
        ({"templates": ["{Q} met"]}, "slot 'Q' has no words"),
        ({"templates": ["{S.__class__} met"]}, r"Write \{S\}"),
        ({"templates": ["{S!r} met"]}, "Can't read"),
        ({"templates": ["{S met"]}, "Can't read"),
        ({"templates": ["{S} met{@BREAK}"]}, "Nothing follows"),
        ({"templates": ["{S} {S} {IO as S2} met"]}, "'S2' is taken"),
        ({"templates": ["{S as END} met"]}, "'END' is taken"),
        ({"templates": [{"name": "a", "prompt": PROMPT}] * 2}, "Two templates are named 'a'"),
        ({"difficulty": "simple"}, "`difficulty` is wrong: .* 'easy', 'medium' or 'hard'"),
        ({"templates": [PROMPT, {"prompt": PROMPT, "difficulty": "hard"}]}, "some templates have a diff"),
        ({"templates": [PROMPT, {"prompt": PROMPT, "counterfactual": "a"}]}, "some templates have a count"),
        ({"counterfactual": {"S": "{X}"}}, "stand at: IO, S1, S2"),
        ({"wrong": {"each": " {S}"}}, "exactly one list"),
        ({"wrong": {"each": " {word}", "after": "X"}}, "isn't a slot of the prompt"),
        (
            {"lists": {"word": ["a", "b"], "few": ["a"]}, "wrong": {"each": " {few}", "after": "S"}},
            "every word of slot 'S'",
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, changes, message):
    with pytest.raises(InputError, match=message) as caught:
        task_with(tmp_path, **changes)
    assert "mine.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_choice_of_counterfactuals_keeps_the_prompts(tmp_path):
    offered = {
        "fresh": {"description": "a new name"},
        "flip": {"description": "IO twice", "counterfactual": {"S2": "{IO}"}},
    }
    task = task_with(tmp_path, counterfactual={"S2": "{X}"}, counterfactuals=offered)
    assert task.counterfactual.name == "fresh"
    fresh, flip = (task.with_counterfactual(name).draw(tiny.tokenizer(), 20, 0).items for name in (None, "flip"))
    assert [item.tokens for item in fresh] == [item.tokens for item in flip]
    for first, second in zip(fresh, flip, strict=True):
        at = first.positions["S2"]
        assert (second.counterfactual[at],) == second.answers[0] != (first.counterfactual[at],)
    with pytest.raises(InputError, match="Did you mean 'flip'"):
        task.with_counterfactual("flipped")
    with pytest.raises(InputError, match="counterfactual 'fresh': Give it a `counterfactual`"):
        task_with(tmp_path, counterfactuals=offered)
