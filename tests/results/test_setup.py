"""The typed set-up, its stored form, and which results it lets be read together."""

from dataclasses import replace

import pytest

from circuiteval.results.identity import group_by_setup
from circuiteval.results.setup import JobSetup, Setup
from tests.reporting.helpers import stored


@pytest.fixture(scope="module")
def result():
    return stored("faith")


def test_the_parts_are_read_from_the_flat_keys(result):
    setup = result.setup
    assert (setup.job.seed, setup.model.name, setup.model.n_heads, setup.engine.name) == (0, "tiny", 4, "fast")
    assert list(setup.circuit.selection.members) == ["L0H1", "L1H2", "L2H0"]
    assert (setup.prompts.n, setup.prompts.ablation, setup.prompts.reference) == (24, "mean", "counterfactuals")
    assert (result.settings.baseline_sets, result.settings.prompts_path) == (4, "prompts.jsonl")


@pytest.mark.parametrize("absent", [(), ("engine",), ("prompts",), ("model", "circuit", "prompts", "engine")])
def test_a_set_up_reads_back_with_the_parts_that_it_has(result, absent):
    setup = replace(result.setup, **dict.fromkeys(absent))
    assert Setup.from_provenance(setup.to_provenance(), setup.circuit and "heads") == setup


def test_a_refused_job_reads_back():
    setup = Setup(JobSetup.refused({"seed": "x"}, "sweep-1"))
    assert Setup.from_provenance(setup.to_provenance(), None) == setup


def test_a_run_without_prompts_joins_every_group_of_its_model_but_not_an_edited_ones(result):
    setup = result.setup
    zero = replace(result, setup=replace(setup, prompts=replace(setup.prompts, ablation="zero")))
    edited = replace(result, setup=replace(setup, model=replace(setup.model, edit="abc")))
    weights = replace(result, setup=replace(setup, prompts=None))
    groups = group_by_setup([weights, result, zero, edited])
    assert [[each.setup for each in group] for group in groups] == [
        [setup, weights.setup],
        [zero.setup, weights.setup],
        [edited.setup],
    ]
