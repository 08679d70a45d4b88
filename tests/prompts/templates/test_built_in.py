from collections import Counter
from functools import cache
from itertools import islice
from statistics import mean

import pytest

from circuiteval.core.errors import InputError
from circuiteval.core.paths import CONF, ROOT
from circuiteval.files.reading import read_yaml
from circuiteval.prompts.prompt import LEVELS
from circuiteval.prompts.readers.tasks import BUILT_IN, read_task
from circuiteval.prompts.templates.adapting import repair_template
from tests.prompts.templates.measure import GPT2, NAMES, logit_differences, tokenizer_of

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = (GPT2, "EleutherAI/pythia-70m", SMOLLM2)
SIZES = {"ioi": 26, "ioi_name_movers": 3, "greater_than": 18, "induction": 6, "acronym": 8, "sva": 12}


@cache
def built_in(name):
    return read_task(BUILT_IN / f"{name}.yaml")


@pytest.mark.parametrize("name", [*NAMES, "sums"])
def test_a_task_has_a_version_counterfactuals_and_every_level(name):
    task = built_in(name)
    assert task.version and task.description and task.built_in
    assert task.levels == LEVELS
    assert all(form.counterfactual for template in task.templates for form in template.forms)


@pytest.mark.parametrize("name", [*NAMES, "sums"])
def test_break_starts_the_last_sentence_wherever_there_are_several(name):
    task = built_in(name)
    sample = {slot: task.vocabulary.lists[listed][0] for slot, listed in task.vocabulary.list_of.items()}
    for template in task.templates:
        filled = template.forms[0].prompt.fill(sample)
        last_sentence = filled.text.rfind(". ") + 2 if ". " in filled.text else None
        assert filled.positions.get("BREAK") == last_sentence, template.name


@pytest.mark.parametrize(("name", "size"), SIZES.items())
def test_a_circuit_names_its_task_source_and_nodes(name, size):
    circuit = read_yaml(CONF / "circuit" / f"{name}.yaml")
    assert circuit["task"] in NAMES and circuit["model"] == GPT2 and circuit["source"]
    assert len({node for role in circuit["roles"].values() for node in role["nodes"]}) == size


@pytest.mark.parametrize(("name", "golden"), [("ioi", "ioi_positions"), ("greater_than", "years_with_mlps")])
def test_a_circuit_equals_its_golden_copy(name, golden):
    circuit = read_yaml(CONF / "circuit" / f"{name}.yaml")
    assert circuit["roles"] == read_yaml(ROOT / "tests" / "golden" / f"{golden}.yaml")["roles"]


@pytest.mark.real
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", [*NAMES, "sums"])
def test_every_level_draws_in_groups_that_line_up(name, model):
    task, tokenizer = built_in(name), tokenizer_of(model)
    if (name, model) == ("greater_than", SMOLLM2):
        with pytest.raises(InputError, match=r"answer of one token.*'00' takes 2"):
            task.draw(tokenizer, 64, 0)
        return
    assert all(repair_template(t, task.vocabulary, tokenizer) == (t, []) for t in task.templates)
    for level in LEVELS:
        prompts = task.draw(tokenizer, 64, 0, level)
        sizes = Counter(item.prompt.template for item in prompts.items)
        assert len({item.tokens for item in prompts.items}) == 64
        assert min(sizes.values()) >= 5
        assert len({(item.group, *item.positions.items()) for item in prompts.items}) == len(sizes)
        assert {item.prompt.difficulty for item in prompts.items} == {level}


@pytest.mark.real
def test_ioi_has_its_positions_and_three_fresh_names():
    tokenizer = tokenizer_of(GPT2)
    items = built_in("ioi").draw(tokenizer, 200, 0).items
    assert sum(item.positions["IO"] < item.positions["S1"] for item in items) == 100
    for item in items:
        places = [item.positions[name] for name in ("IO", "S1", "S2")]
        assert [item.tokens[at] for at in places] == [*item.answers[0], *item.wrongs[0], *item.wrongs[0]]
        assert len({item.counterfactual[at] for at in places} - set(item.tokens)) == 3
    flipped = built_in("ioi").with_counterfactual("s2_io_flip").draw(tokenizer, 200, 0).items
    for item, flip in zip(items, flipped, strict=True):
        at = item.positions["S2"]
        assert flip.tokens == item.tokens
        assert flip.counterfactual == (*item.tokens[:at], *item.answers[0], *item.tokens[at + 1 :])


@pytest.mark.real
def test_greater_than_splits_all_hundred_years_at_the_start_year():
    tokenizer = tokenizer_of(GPT2)
    for level in LEVELS:
        for item in built_in("greater_than").draw(tokenizer, 40, 0, level).items:
            at = item.positions["YY"]
            year = int(tokenizer.decode(item.tokens[at]))
            assert item.tokens[at - 1] == item.tokens[-1]
            assert tokenizer.decode(item.counterfactual[at]) == "01"
            assert item.prompt.wrong == tuple(f"{y:02}" for y in range(year + 1))
            assert item.prompt.answer == tuple(f"{y:02}" for y in range(year + 1, 100))


@pytest.mark.real
def test_each_sum_is_right_and_its_wrong_answer_is_the_counterfactuals():
    for level in LEVELS:
        for item in built_in("sums").draw(tokenizer_of(SMOLLM2), 100, 0, level).items:
            prompt = item.prompt
            for text, (answer,) in ((prompt.text, prompt.answer), (prompt.counterfactual, prompt.wrong)):
                assert sum(int(text[at : at + 2]) for at in map(prompt.positions.get, "AB")) == int(answer)
            assert item.is_continued


@pytest.mark.real
@pytest.mark.parametrize("name", ["sva", "pronoun"])
def test_both_classes_share_each_template_so_that_its_mean_holds_neither(name):
    task, tokenizer = built_in(name), tokenizer_of(GPT2)
    assert {len(template.forms) for template in task.templates} == {2}
    first_class = {" she"} | {f" {verb['one']}" for verb in task.vocabulary.lists.get("verb", ())}
    items = task.draw(tokenizer, 60, 0).items
    sizes = Counter((item.prompt.template, item.prompt.answer[0] in first_class) for item in items)
    assert set(sizes.values()) == {5}


@pytest.mark.slow
@pytest.mark.real
@pytest.mark.parametrize("name", NAMES)
def test_gpt2_does_the_easy_level_and_errs_on_the_hard_one(name):
    easy = list(logit_differences(name, "easy", 30))
    assert sum(ld > 0 for ld in easy) >= 23 and mean(easy) > 1
    errors = (ld for ld in logit_differences(name, "hard", 30, at_once=8) if ld <= 0)
    assert len(list(islice(errors, 4))) == 4  # the model stops at the fourth


@pytest.mark.real
def test_the_example_in_the_docs_draws_with_nothing_to_report(tmp_path):
    example = (ROOT / "docs" / "prompts.md").read_text(encoding="utf-8").split("```yaml\n")[1].split("```")[0]
    (tmp_path / "my.yaml").write_text(example)
    prompts = read_task(tmp_path / "my.yaml").draw(tokenizer_of(GPT2), 100, 0)
    assert (len(prompts), prompts.notes) == (100, ())
