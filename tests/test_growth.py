"""Work grows in proportion to the prompts and the random sets. These tests count it; benchmarks/scaling.py times it."""

import tracemalloc
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from circuiteval.circuits import EMBEDDING
from circuiteval.engine.ablations.pools import Pools
from circuiteval.engine.ablations.reference import ReferenceRuns
from circuiteval.engine.batch import Activations
from circuiteval.engine.batching import Batcher, padded
from circuiteval.engine.cache import ByteCache
from circuiteval.prompts import Prompt, PromptSet, TokenizedPrompt
from circuiteval.protocols import Findings, Sample
from circuiteval.protocols.generalisation import d09_subnetwork_probe as d09
from circuiteval.stats import permutation_p
from circuiteval.stats.estimates import PERMUTATIONS
from tests import tiny
from tests.command_line import write_prompts
from tests.engine.helpers import ablation
from tests.protocols import world

FEW, MANY = 300, 3000
SHAPES = {
    "one group": lambda i: ("", i),
    "groups of ten": lambda i: (str(i // 10), i),
    "no groups": lambda i: (str(i), i),
    "copies": lambda i: ("", i % 10),
}


@cache
def prompts(n, shape):
    return PromptSet(
        TokenizedPrompt(Prompt("", (0,), (1,), template=template), (0, token, 1, 2), ((0,),), ((1,),), None, {})
        for template, token in map(SHAPES[shape], range(n))
    )


def reference(prompts, on_run=lambda: None):
    def outputs(sequences, sites, keep=True, shared=0):
        on_run()
        return Activations(0 * padded(sequences), zero)

    zero = {EMBEDDING: torch.zeros(1, 1)}
    executor = SimpleNamespace(name="zeros", shares_beginnings=False, outputs=outputs, run=NotImplemented)
    return ReferenceRuns(Pools(prompts, clean=True), 0, executor, Batcher(8, ByteCache(0)), zero)


def peak_bytes(work):
    work()  # what is made once doesn't count
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "shape"),
    [("mean", "one group"), ("mean_clean", "no groups"), ("mean_clean", "copies"), ("resample", "groups of ten")],
)
def test_a_prompts_ablated_values_take_no_more_memory_in_a_larger_set(name, shape):
    def needed(n):
        runs = reference(prompts(n, shape))
        return peak_bytes(lambda: ablation(name).replacements(runs, [n // 2]))

    assert needed(MANY) < 1.5 * needed(FEW)


@pytest.mark.parametrize("shape", ["one group", "copies"])
def test_drawing_a_donor_takes_no_more_memory_in_a_larger_group(shape):
    def needed(n):
        pools = Pools(prompts(n, shape), clean=True)
        return peak_bytes(lambda: pools.donor(7, 0))

    assert needed(MANY) < 1.5 * needed(FEW)


@pytest.mark.slow
def test_adding_a_batch_to_the_means_takes_no_more_memory_in_a_larger_set():
    def needed(n):
        def since_the_last_batch():
            now, peak = tracemalloc.get_traced_memory()
            passing.append(peak - now)
            if len(passing) == 1:
                tracemalloc.start()
            tracemalloc.reset_peak()

        passing = []
        try:
            reference(prompts(n, "one group"), since_the_last_batch).means([0], leave_own_out=False)
        finally:
            tracemalloc.stop()
        return np.median(passing)

    assert needed(MANY) < 1.5 * needed(FEW)


@pytest.mark.slow
def test_a_permutation_test_holds_few_permutations_at_once():
    values = np.arange(1000.0)
    all_at_once = PERMUTATIONS * values.nbytes
    assert peak_bytes(lambda: permutation_p(lambda dealt: dealt[0], values, Sample.of(1000), 0)) < all_at_once / 3


class Counted(np.ndarray):
    """Tallies the elements that NumPy is handed of it, and of all that is computed from it."""

    handed = 0

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return self.__array_function__(getattr(ufunc, method), (), arguments, options)

    def __array_function__(self, function, types, arguments, options):
        result = function(*map(self.plain, arguments), **{k: self.plain(v) for k, v in options.items()})
        return result.view(Counted) if isinstance(result, np.ndarray) and result.ndim else result

    @classmethod
    def plain(cls, given):
        if isinstance(given, Counted):
            cls.handed += given.size
            return given.view(np.ndarray)
        return type(given)(map(cls.plain, given)) if isinstance(given, list | tuple) else given


def elements_for_each_further_set(work):
    """From 10 sets to 20, and from 20 to 100."""
    handed = []
    for sets in (10, 20, 100):
        Counted.handed = 0
        work(sets)
        handed.append(Counted.handed)
    return np.diff(handed) / [10, 80]


def test_d09_judges_each_random_set_at_the_same_cost():
    def judge(sets):
        hits = np.random.default_rng(0).random((40, 3 + sets)) < 0.5
        d09._judge(list(d09.COMPANIONS), hits.view(Counted), Sample.of(40), Findings("d09"))

    early, late = elements_for_each_further_set(judge)
    assert 0 < late < 1.1 * early


def test_d09_sets_each_random_set_against_the_others():
    hits, findings = np.random.default_rng(0).random((40, 9)) < 0.5, Findings("d09")
    d09._judge(list(d09.COMPANIONS), hits, Sample.of(40), findings)
    own, random = hits[:, 1].mean(), hits[:, 3:].mean(axis=0)
    others = np.array([np.delete(random, i) for i in range(6)])
    advantage, z_score = findings.get("D09.advantage"), findings.get("D09.z_score")
    assert advantage.value == pytest.approx(own - random.mean())
    assert z_score.value == pytest.approx(advantage.value / random.std(ddof=1))
    assert advantage.baseline.values == pytest.approx(random - others.mean(axis=1))
    assert z_score.baseline.values == pytest.approx((random - others.mean(axis=1)) / others.std(axis=1, ddof=1))


def test_d09s_advantage_isnt_rounded_below_a_threshold_that_it_meets():
    hits, findings = np.arange(40)[:, None] < [40, 28, 20, 24, 24, 24], Findings("d09")
    d09._judge(list(d09.COMPANIONS), hits, Sample.of(40), findings)
    assert findings.get("D09.advantage").value == 0.1


def test_e6b_judges_each_random_set_at_the_same_cost(tmp_path):
    task = str(write_prompts(tmp_path / "other.jsonl", tiny.prompts()))

    def judge(sets):
        counting = world.context(world.shared(4, 1), lambda read, *_: {"ld": read["ld"].view(Counted)}, sets=sets)
        world.run("e6b", counting, tasks=[task], min_tasks=1)

    early, late = elements_for_each_further_set(judge)
    assert 0 < late < 1.1 * early


def test_faith_doesnt_search_all_prompts_for_each_template():
    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return str.__eq__(self, other)

    compared, items = [], world.prompts(40).items
    given = PromptSet(replace(item, prompt=replace(item.prompt, template=Name(i))) for i, item in enumerate(items))
    compared.clear()
    assert len(world.run("faith", world.context(world.shared(4, 1), sets=0, given=given)).tables["templates"]) == 40
    assert len(compared) < 5 * 40
