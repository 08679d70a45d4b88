"""E6b counts the other tasks that need the circuit, and never the user's own."""

from dataclasses import replace

import pytest

from circuiteval import catalogue
from circuiteval.prompts.prompt import Prompt
from circuiteval.prompts.tokenizing.tokenize import tokenize_prompts
from circuiteval.protocols.characterisation import e6b_cross_task
from circuiteval.protocols.framework.other_tasks import could_draw
from tests import tiny
from tests.command_line import write_prompts
from tests.protocols.world import INSIDE, UNIVERSE, assert_gate, context, run

IOI = "Once {} and Zo reached the pub, Zo handed a cat to"


def prompts_of(texts):
    return tokenize_prompts([Prompt(text, (" ba",), (" ko",)) for text in texts], tiny.tokenizer())


def needs_the_circuit(item):
    return dict.fromkeys(UNIVERSE.nodes, 0.01) | dict.fromkeys(INSIDE, 1.01)


@pytest.fixture
def files(tmp_path):
    return [str(write_prompts(tmp_path / f"{n}.jsonl", tiny.prompts(lengths=(n,)))) for n in (8, 9, 10, 11)]


@pytest.mark.parametrize("name", catalogue.task_names())
def test_a_built_in_task_knows_its_prompts_and_no_others(name):
    task = catalogue.task(name)
    entries = {slot: task.vocabulary.lists[each][0] for slot, each in task.vocabulary.list_of.items()}
    texts = [form.prompt.fill(entries).text for template in task.templates for form in template.forms]
    assert all(could_draw(task, prompts_of([text] * 5)) for text in texts[::5])
    assert [each for each in catalogue.task_names() if could_draw(catalogue.task(each), prompts_of(texts))] == [name]


def test_rows_of_a_built_in_template_leave_that_task_out(files):
    own = context(needs_the_circuit, given=prompts_of(map(IOI.format, tiny.WORDS)))
    findings = run("e6b", own, tasks=["ioi", *files])
    assert findings.tables["tasks"]["task"].tolist() == ["source", *files]
    assert findings.get("E6b.tasks_above_baseline").value == 4
    assert not any("isn't known" in text for text in findings.caveats)


def test_the_runs_own_file_is_left_out(files):
    own = context(needs_the_circuit, given=tokenize_prompts(tiny.prompts(lengths=(8,))[:10], tiny.tokenizer()))
    assert run("e6b", own, tasks=files, min_tasks=3).get("E6b.tasks_above_baseline").value == 3


def test_the_default_tasks_have_answers_of_one_token():
    assert set(catalogue.task_names()) - set(e6b_cross_task.default_tasks()) == {"sums"}


def test_a_pass_that_hangs_on_one_built_in_task_needs_the_prompts_task(files, monkeypatch):
    monkeypatch.setattr(e6b_cross_task, "default_tasks", lambda: files)
    own = context(needs_the_circuit)
    assert "circuit.task" in run("e6b", own, threshold=4).get("E6b.tasks_above_baseline").why_uninformative
    assert (
        run("e6b", own, threshold=3).reading
        == run("e6b", replace(own, task_name="mine"), threshold=4).reading
        == "shared"
    )


@pytest.mark.parametrize(("sharing", "verdict", "reading"), [(2, "pass", "shared"), (1, "fail", "task-specific")])
def test_e6b_counts_the_tasks_that_need_the_circuit(files, sharing, verdict, reading):
    def gives(item):
        weight = 1.01 if len(item.tokens) - 1 < 8 + sharing else 0.01
        return dict.fromkeys(UNIVERSE.nodes, 0.01) | dict.fromkeys(INSIDE, weight)

    findings = run("e6b", context(gives), tasks=files)
    assert_gate(findings, "E6b.tasks_above_baseline", sharing, verdict)
    held_out = (sharing * 4.04 + (4 - sharing) * 0.04) / 4
    assert_gate(findings, "E6b.cross_task_generalization", held_out / 4.04, "info")
    assert_gate(findings, "E6b.selectivity", 4.04 / ((4.04 + 4 * held_out) / 5), "info")
    assert findings.reading == reading
