from collections import Counter
from dataclasses import replace

import pytest

from circuiteval.core.errors import InputError
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompt
from tests import tiny
from tests.prompts.templates.helpers import BASE, ORDERS, task_with
from tests.tiny import WORDS

TOKENIZER = tiny.tokenizer()
FRESH = {"IO": "{X}", "S1": "{Y}", "S2": "{Z}"}


def word_at(item, position, tokens=None):
    return TOKENIZER.decode((tokens or item.tokens)[item.positions[position]])


def ordered_task(folder, n_templates):
    templates = ["So" + "o" * i + " {first} and {second} met, and {S} waved to" for i in range(n_templates)]
    return task_with(folder, variants=ORDERS, templates=templates)


def test_slots_and_markers_become_positions(tmp_path):
    prompts = task_with(tmp_path, counterfactual=FRESH).draw(TOKENIZER, 30, seed=0)
    assert prompts.notes == ()
    for item in prompts.items:
        assert item == tokenize_prompt(item.prompt, TOKENIZER)
        assert item.prompt.answer == (word_at(item, "IO"),)
        assert item.prompt.wrong == (word_at(item, "S1"),) == (word_at(item, "S2"),)
        assert item.prompt.text[item.prompt.positions["BREAK"] :].startswith("Then ")
        fresh = {word_at(item, position, item.counterfactual) for position in FRESH}
        assert len(fresh | {*item.prompt.answer, *item.prompt.wrong}) == 5


def test_a_counterfactual_may_be_written_out(tmp_path):
    written = task_with(tmp_path, counterfactual="So {X} and {Y} met. Then {Z} waved to")
    replaced = task_with(tmp_path, counterfactual=FRESH)
    assert written.draw(TOKENIZER, 10, 0).digest == replaced.draw(TOKENIZER, 10, 0).digest


def test_doubled_braces_are_text_and_as_names_a_position(tmp_path):
    task = task_with(tmp_path, templates=["{{x}} {IO} {S} {IO as again} to"])
    item = task.draw(TOKENIZER, 5, 0).items[0]
    assert item.prompt.text.startswith("{x} ")
    assert list(item.positions) == ["IO", "S", "again"]


def test_the_seed_decides_the_prompts(tmp_path):
    first, again, other = (task_with(tmp_path).draw(TOKENIZER, 20, seed).digest for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(("n", "used"), [(5, 2), (19, 2), (64, 12), (80, 16), (203, 16)])
def test_templates_and_orders_are_balanced_in_groups_that_allow_a_mean(tmp_path, n, used):
    prompts = ordered_task(tmp_path, 8).draw(TOKENIZER, n, seed=3)
    sizes = Counter(item.group for item in prompts.items).values()
    orders = Counter(item.prompt.template.split("/")[1] for item in prompts.items)
    assert len(sizes) == used
    assert max(sizes) - min(sizes) <= 1
    assert n < 10 or min(sizes) >= 5
    assert orders["ABBA"] - orders["BABA"] == n % 2
    assert sorted(item.prompt.row for item in prompts.items) == list(range(1, n + 1))
    assert any("of the 16 templates were used" in note.text for note in prompts.notes) == (used < 16)
    for item in prompts.items:
        assert item.prompt.template.endswith("ABBA") == (item.positions["IO"] < item.positions["S1"])


def test_variants_with_the_same_positions_share_a_template(tmp_path):
    variants = {"one": {"yes": "ba", "no": "ko"}, "two": {"yes": "ko", "no": "ba"}}
    task = task_with(tmp_path, variants=variants, answer=" {yes}", wrong=" {no}")
    drawn = Counter((item.prompt.template, *item.prompt.answer) for item in task.draw(TOKENIZER, 20, 0).items)
    assert drawn == {("met", " ba"): 10, ("met", " ko"): 10}


def test_every_possible_prompt_can_be_drawn_once_and_no_more(tmp_path):
    task = task_with(tmp_path, lists={"word": WORDS[:5]}, counterfactual=FRESH)
    assert len({item.prompt.text for item in task.draw(TOKENIZER, 20, 0).items}) == 20
    with pytest.raises(InputError, match=r"only 20 distinct prompts.*21 are needed"):
        task.draw(TOKENIZER, 21, 0)


def test_two_templates_never_give_the_same_prompt(tmp_path):
    task = task_with(tmp_path, lists={"word": WORDS[:5]}, templates=[BASE["templates"][0]["prompt"]] * 2)
    assert len({item.prompt.text for item in task.draw(TOKENIZER, 20, 0).items}) == 20


def test_unfit_words_are_dropped_and_reported_by_name_unless_the_task_is_built_in(tmp_path):
    lists = {"word": [*WORDS, "zebra"], "place": ["baba", "koko", "lulu", "mi"]}
    task = task_with(tmp_path, lists=lists, templates=["So {IO} and {S} at {place} to"])
    prompts = task.draw(TOKENIZER, 50, 0)
    assert len({item.group for item in prompts.items}) == 1
    assert [note.text.split(": ")[-1] for note in prompts.notes] == ["zebra.", "mi."]
    built_in = replace(task, built_in=True).draw(TOKENIZER, 50, 0)
    assert (built_in.digest, built_in.notes) == (prompts.digest, ())


def test_a_counterfactual_keeps_the_records_whose_fields_are_equally_long(tmp_path):
    nouns = [{"one": word, "many": word + "s"} for word in WORDS[:9]] + [{"one": "ta", "many": "to"}]
    task = task_with(
        tmp_path,
        lists={"word": WORDS, "noun": nouns},
        templates=["So {noun.one} {IO} {S} to"],
        counterfactual={"noun": "{noun.many}"},
    )
    items = task.draw(TOKENIZER, 10, 0).items
    assert {(word_at(i, "noun"), word_at(i, "noun", i.counterfactual)) for i in items} == {(" ta", " to")}


def test_answer_sets_split_a_list_after_the_slot(tmp_path):
    task = task_with(
        tmp_path,
        lists={"word": WORDS[:8]},
        templates=["So {S} to"],
        answer={"each": " {word}", "after": "S"},
        wrong={"each": " {word}"},
    )
    prompts = task.draw(TOKENIZER, 7, 0)  # all but the last word, which has none after it
    spaced = [f" {word}" for word in WORDS[:8]]
    for item in prompts.items:
        cut = spaced.index(word_at(item, "S")) + 1
        assert (list(item.prompt.wrong), list(item.prompt.answer)) == (spaced[:cut], spaced[cut:])


def test_distinct_keeps_a_field_apart(tmp_path):
    task = task_with(
        tmp_path,
        lists={"word": [{"text": word, "initial": word[0]} for word in WORDS]},
        distinct="initial",
        templates=["So {IO.text} {S.text} to"],
        counterfactual={"S": "{X.text}"},
        answer=" {IO.text}",
        wrong=" {S.text}",
    )
    for item in task.draw(TOKENIZER, 100, 0).items:
        words = (word_at(item, "IO"), word_at(item, "S"), word_at(item, "S", item.counterfactual))
        assert len({word[1] for word in words}) == 3


@pytest.mark.parametrize(
    ("start", "end", "said"),
    [("", "", "leading space was added"), ("", " ", "trailing space"), ("<|endoftext|>", "", "BOS token")],
)
def test_mistakes_are_repaired_and_reported(tmp_path, start, end, said):
    clean = task_with(tmp_path, counterfactual=FRESH).draw(TOKENIZER, 10, 0)
    templates = [{"name": "met", "prompt": start + BASE["templates"][0]["prompt"] + end}]
    task = task_with(tmp_path, counterfactual=FRESH, templates=templates, answer="{IO}", wrong="{S}")
    repaired = task.draw(TOKENIZER, 10, 0)
    assert repaired.digest == clean.digest
    assert any(said in note.text for note in repaired.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lists": {"word": ["zebra", "yak"]}}, "no word of list 'word' gives an answer of one token"),
        ({"lists": {"word": ["ba", "zebra"]}}, "needs 2 different entries of list 'word', but 1 of its 2"),
        ({"answer": " zebra"}, "an answer isn't one token"),
        ({"wrong": " {IO}"}, "an answer equals a wrong answer"),
        ({"counterfactual": {"IO": "{IO}"}}, "the counterfactual equals the prompt"),
        ({"counterfactual": {"IO": "{X} {Y}"}}, "the counterfactual has another token length"),
        ({"counterfactual": "So and {X} {Y} met. Then {Z} waved to"}, "slots stand at other tokens"),
        (
            {"lists": {"word": WORDS, "c": ["b"], "v": ["a"]}, "templates": ["So {c}{v} {IO} {S} to"]},
            "two slots share a token",
        ),
        ({"variants": {"a": {"x": "ba"}, "b": {"x": "ba ba"}}, "templates": ["{x} {IO} {S} to"]}, "line up"),
        ({"templates": ["{IO} {S}" + " ba" * tiny.CONTEXT]}, "longer than the model's context"),
        ({"difficulty": "hard"}, "no easy templates"),
    ],
)
def test_a_task_that_cannot_be_formed_gives_the_true_reason(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        task_with(tmp_path, **changes).draw(TOKENIZER, 10, 0)


def test_an_answer_must_be_a_token_after_the_prompt_too(tmp_path):
    # The prompt shows that its last word is unfinished, so no space is added; b and a make one token.
    task = task_with(tmp_path, templates=["So {IO} {S} ba be b"], answer="a", wrong="e")
    with pytest.raises(InputError, match="merges with the end of the prompt"):
        task.draw(TOKENIZER, 10, 0)


def test_fewer_than_five_prompts_are_refused(tmp_path):
    with pytest.raises(InputError, match="5 or more"):
        task_with(tmp_path).draw(TOKENIZER, 4, 0)
