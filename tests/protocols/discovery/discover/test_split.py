"""Which prompts are held out, and that they come back from their file as they were."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from circuiteval import InputError, catalogue
from circuiteval.core import gathered_notes
from circuiteval.models.info import read_model_info
from circuiteval.prompts.readers.files import read_prompts
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.discovery.discover.files import prompt_rows
from circuiteval.protocols.discovery.discover.protocol import Settings, per_template
from circuiteval.protocols.discovery.discover.split import folds_of, split
from circuiteval.protocols.framework.registry import defaults_of
from tests import tiny
from tests.engine.helpers import ablation, tokenizer


def sides(prompts, seed=0, task=None, method="mean", held_out=0.5, split_by="prompt"):
    prompts = prompts if task else tokenize_prompts(prompts, tokenizer())
    context = SimpleNamespace(prompts=prompts, seed=seed, ablation=ablation(method))
    return split(context, held_out, split_by)


def texts(side):
    return [item.prompt.text for item in side.items]


@pytest.mark.slow
@settings(max_examples=20)
@given(split_by=st.sampled_from(["prompt", "template", "answer"]), seed=st.integers(0, 99))
def test_copies_never_lie_on_both_sides_and_nothing_is_lost(split_by, seed):
    prompts = tiny.prompts(n=60, seed=seed, lengths=(5, 6, 7, 8, 9, 10))
    # The copies differ in all but their text, so that no key but the text could keep them together.
    prompts += [
        replace(each, template="t6", answer=(" a",), counterfactual=f"ko{each.text[2:]}") for each in prompts[:18:6]
    ]
    ranking, held_out = sides(prompts, seed, split_by=split_by)
    assert not set(texts(ranking)) & set(texts(held_out))
    assert sorted(texts(ranking) + texts(held_out)) == sorted(each.text for each in prompts)
    if split_by != "prompt":
        one, other = ({getattr(item.prompt, split_by) for item in side.items} for side in (ranking, held_out))
        assert not one & other


@pytest.mark.parametrize(("share", "each"), [(0.5, 10), (0.25, 5), (0.7, 14)])
def test_each_template_and_answer_gives_its_share(share, each):
    prompts = tiny.prompts(n=60, lengths=(5, 6, 7))
    prompts = [replace(p, answer=(" a" if i % 2 else " b",)) for i, p in enumerate(prompts)]
    _, held_out = sides(prompts, held_out=share)
    assert Counter(item.prompt.template for item in held_out.items) == dict.fromkeys(["t5", "t6", "t7"], each)
    by_answer = Counter((item.prompt.template, item.answers) for item in held_out.items)
    assert all(abs(count - each / 2) <= 0.5 for count in by_answer.values())


def test_the_split_follows_the_seed_and_not_the_order_of_the_rows():
    prompts = tiny.prompts()
    assert texts(sides(prompts)[1]) == texts(sides(prompts[::-1])[1]) != texts(sides(prompts, seed=1)[1])


def test_a_pair_that_is_given_both_ways_stays_on_one_side_and_in_one_fold():
    prompts = tiny.prompts(n=50, lengths=(6,))
    prompts += [
        replace(p, text=p.counterfactual, counterfactual=p.text, answer=p.wrong, wrong=p.answer) for p in prompts
    ]
    ranking, _ = sides(prompts)
    fold = dict(zip(texts(ranking), folds_of(ranking, 0), strict=True))
    assert all(fold[item.prompt.text] == fold[item.prompt.counterfactual] for item in ranking.items)
    assert len(fold) == 50 and set(Counter(fold.values()).values()) == {2, 4} and len(set(fold.values())) == 20


def test_the_phrasings_of_a_fact_stay_together_and_are_resampled_together():
    ranking, held_out = sides([replace(prompt, fact=str(prompt.row % 10)) for prompt in tiny.prompts(n=40)])
    one, other = ({item.prompt.fact for item in side.items} for side in (ranking, held_out))
    assert len(one) == len(other) == 5 and not one & other
    assert len(set(zip((item.prompt.fact for item in ranking.items), folds_of(ranking, 0), strict=True))) == 5
    again = tokenize_prompts(read_prompts(prompt_rows(held_out, tokenizer()).to_dict("records")), tokenizer())
    assert (len(again), len(again.sample.distinct)) == (20, 5)
    assert len(again.without(frozenset([again.items[0].prompt.fingerprint]))) == 16


@pytest.mark.parametrize(
    ("prompts", "own", "message"),
    [
        (tiny.prompts(n=9), {}, "too few prompts to split: 9 leave 5 distinct ones to rank on and 4"),
        (tiny.prompts(n=5) * 8, {}, "too few prompts to split: 40 leave"),
        (tiny.prompts(), {"held_out": 0.1}, "and 2 to hold out"),
        (tiny.prompts(), {"split_by": "template"}, "these prompts have one template"),
        ([replace(p, answer=(" a",)) for p in tiny.prompts()], {"split_by": "answer"}, "these prompts have one answer"),
        (
            [replace(p, template=t) for p in tiny.prompts() for t in "ab"],
            {"split_by": "template"},
            "copies of a prompt",
        ),
    ],
)
def test_what_cannot_be_split_is_refused(prompts, own, message):
    with pytest.raises(InputError, match=message):
        sides(prompts, **own)


@pytest.mark.parametrize("more", [(), (" a",), (" a ba ko",)])
def test_answers_that_were_ids_come_back_with_any_text_beside_them(more):
    words = tokenizer()
    prompts = [replace(p, answer=(*words.pieces(p.answer[0]), *more)) for p in tiny.prompts()]
    made = tokenize_prompts(prompts, words)
    assert tokenize_prompts(read_prompts(prompt_rows(made, words).to_dict("records")), words).digest == made.digest


@pytest.mark.real
@pytest.mark.parametrize("name", catalogue.task_names())
def test_a_built_in_task_keeps_its_means_on_both_sides_and_comes_back_whole(name):
    words, task = read_model_info("openai-community/gpt2").tokenizer, catalogue.task(name)
    task = replace(
        task,
        per_template=per_template(
            Settings(**{key: value for key, value in defaults_of("discover").items() if key in Settings.model_fields})
        ),
    )
    with gathered_notes() as notes:
        ranking, held_out = sides(task.draw(words, 50, 0), task=task)
    assert (len(ranking), len(held_out), notes.caveats) == (25, 25, [])
    again = tokenize_prompts(read_prompts(prompt_rows(held_out, tokenizer()).to_dict("records")), words)
    assert (again.digest, again.notes) == (held_out.digest, ())
    assert again.sample.families.tolist() == held_out.sample.families.tolist()
    by_template = sides(task.draw(words, 50, 0), task=task, split_by="template")
    one, other = ({item.prompt.template.partition("/")[0] for item in side.items} for side in by_template)
    assert not one & other
