"""The cache, the sizes that free memory allows, running out of it, and giving it back."""

import errno
import gc

import numpy as np
import pytest
import torch

from circuiteval import InputError, evaluate
from circuiteval.circuits import EdgeGraph
from circuiteval.engine import budget
from circuiteval.engine.batching import Batcher
from circuiteval.engine.cache import ByteCache
from circuiteval.engine.engine import Engine
from circuiteval.engine.executors.fast.executor import FastExecutor
from circuiteval.engine.intervention import EMPTY, FULL, Intervention, RunKind
from circuiteval.models.model import adopt_model
from circuiteval.runner import engines
from tests import tiny
from tests.command_line import rows_of, usual_prompts
from tests.engine.helpers import HEADS, WITH_MLPS, engine, model_of, prompt_set, runner_of
from tests.stand_in_gpu import posing_gpu

SITES = HEADS.named({"L0H1": (), "L1H2": ("X",), "L2H3": ("END",)})
RUNS = [FULL, EMPTY, *(Intervention(kind, SITES) for kind in RunKind)]
CIRCUIT = ["L0H1", "L1H2"]


def lds(built, method="mean"):
    runner = runner_of(built, prompt_set(lengths=(4, 7, 9)), method, HEADS, 0)
    return np.stack([read["ld"] for read in runner.run(RUNS)])


def missed(cache, keys):
    """Pass over some batches, each with one entry of 100 bytes, and return those that had to be made."""
    made = []

    def work(part):
        cache.get(keys[part.start], lambda: made.append(keys[part.start]) or np.zeros(100, dtype=np.uint8))

    Batcher(1, cache).map([1] * len(keys), work)
    return "".join(made)


def test_a_cache_that_is_too_small_for_a_pass_keeps_its_first_batches():
    cache = ByteCache(450)
    assert [missed(cache, "abcdef") for _ in range(3)] == ["abcdef", "def", "def"]
    assert cache.nbytes == 400


def test_what_an_earlier_pass_left_makes_way():
    cache = ByteCache(450)
    assert [missed(cache, keys) for keys in ("abcd", "wxyz", "wxyz")] == ["abcd", "wxyz", ""]


def test_the_heap_is_trimmed_only_after_a_batch_that_dropped_something(monkeypatch):
    trims = []
    monkeypatch.setattr("circuiteval.engine.cache.TRIM_HEAP", trims.append)
    cache = ByteCache(450)
    missed(cache, "abcd")
    assert not trims
    missed(cache, "abcdef")
    assert len(trims) == 1


def on_gpu(**options):
    return Engine(adopt_model(tiny.hf_model("gpt2").to("cuda"), tiny.hf_tokenizer(), True), "fast", **options)


def test_a_gpus_free_memory_sizes_the_batches_and_the_cache():
    with posing_gpu(80 << 30) as gpu:
        large = on_gpu()
        gpu.budget = 8 << 20
        small, given = Engine(large.model), Engine(large.model, batch_size=100, cache_mb=3)
    assert (large.batcher.size, large.cache.limit >> 30) == (256, 26)
    assert (small.batcher.size, small.cache.limit >> 20) == (16, 2)
    assert (given.batcher.size, given.cache.limit >> 20) == (100, 3)
    edges = EdgeGraph("edges", tiny.LAYERS, 40)
    assert large.budget.shrink(edges, 16) == 1 < small.budget.shrink(edges, 16)


@pytest.mark.parametrize(("free", "size", "cache_mb"), [(500 << 30, 64, 1024), (9 << 20, 16, 3)])
def test_a_cpu_takes_no_more_than_the_model_needs_and_no_more_than_is_free(monkeypatch, free, size, cache_mb):
    monkeypatch.setattr(budget, "free_bytes", lambda device: free)
    built = Engine(model_of("gpt2"))
    assert (built.batcher.size, built.cache.limit >> 20) == (size, cache_mb)


@pytest.mark.slow
def test_the_means_sums_stay_off_the_device_where_they_outgrow_the_cache():
    def held(lengths):
        before = gpu.bytes
        runner = runner_of(built, prompt_set(n=6 * len(lengths), lengths=lengths), "mean", WITH_MLPS)
        runner.run([EMPTY])
        built.cache.clear()
        gc.collect()
        return gpu.bytes - before

    with posing_gpu() as gpu:
        built = on_gpu(cache_mb=1)
        built.choice(WITH_MLPS)
        assert held(range(20, 40)) < held([20])


def test_means_from_a_file_equal_those_from_memory():
    in_file = Engine(model_of("gpt2"), "fast", cache_mb=0)
    np.testing.assert_allclose(lds(in_file, "mean_clean"), lds(engine("gpt2"), "mean_clean"), atol=1e-5)


def test_a_full_disk_under_the_means_is_named(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", full)
    with pytest.raises(InputError, match=r"No space left on device\. Set TMPDIR"):
        lds(Engine(model_of("gpt2"), "hooks", cache_mb=0))


def scarce(monkeypatch, most, error):
    """Make the fast executor fail on more than `most` of the usual prompts, and return the sizes that it is given."""
    run, calls = FastExecutor.run, []

    def limited(self, batch, *rest):
        if batch.items[0].prompt.text.startswith("ba ko"):
            calls.append(len(batch.items))
            if len(batch.items) > most:
                raise error()
        return run(self, batch, *rest)

    monkeypatch.setattr(FastExecutor, "run", limited)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("error", [torch.OutOfMemoryError, lambda: RuntimeError("can't allocate memory"), MemoryError])
def test_out_of_memory_halves_the_batch_and_goes_on(monkeypatch, error):
    want = lds(engine("gpt2"))
    calls = scarce(monkeypatch, 4, error)
    np.testing.assert_allclose(lds(Engine(model_of("gpt2"), "fast", batch_size=16)), want, atol=1e-4)
    assert calls == [12, 8, *[4] * 6]


def test_running_out_at_one_prompt_says_what_to_change(monkeypatch):
    calls = scarce(monkeypatch, 0, MemoryError)
    with pytest.raises(InputError, match=r"one prompt at a time.*model\.dtype=bfloat16"):
        lds(Engine(model_of("gpt2"), "fast"))
    assert calls[-1] == 1


def test_another_error_isnt_taken_for_a_lack_of_memory(monkeypatch):
    calls = scarce(monkeypatch, 0, RuntimeError)
    with pytest.raises(RuntimeError):
        lds(Engine(model_of("gpt2"), "fast"))
    assert calls == [24]


def judged(model, **settings):
    return evaluate(model, CIRCUIT, rows_of(usual_prompts()), "c20", settings={"baseline.sets": 2, **settings})


@pytest.mark.slow
def test_a_halved_batch_is_recorded_and_doesnt_reach_the_next_job(monkeypatch, tiny_model):
    with monkeypatch.context() as patch:
        scarce(patch, 8, MemoryError)
        halved = judged(tiny_model, device="cpu", batch_size=32)
    calls = scarce(monkeypatch, 100, MemoryError)
    later = judged(tiny_model, device="cpu", batch_size=32)
    assert "the batch size was lowered from 32 to 8" in str(halved.method_notes)
    assert "lowered" not in str(later.method_notes)
    assert calls[0] == 24


@pytest.fixture
def gpu(monkeypatch):
    usual_prompts()
    monkeypatch.setattr(engines, "_latest", {})
    with posing_gpu() as posing:
        yield posing


@pytest.mark.slow
def test_evaluate_gives_back_all_of_a_gpus_memory(gpu, tiny_model):
    result = judged(tiny_model)
    assert result.setup.engine.device == "cuda:0"
    assert gpu.bytes == 0 < gpu.peak
    assert gpu.counts["empty_cache"]


@pytest.mark.slow
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt, MemoryError])
def test_a_failure_gives_back_a_gpus_memory_while_the_error_is_kept(gpu, monkeypatch, tiny_model, error):
    scarce(monkeypatch, 0, error)
    with pytest.raises(InputError if error is MemoryError else error) as kept:
        judged(tiny_model)
    assert gpu.bytes == 0 < gpu.peak
    if error is not MemoryError:
        assert "in limited" in kept.value.__notes__[0]


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["all", "discover"])
def test_evaluate_leaves_only_a_callers_own_model_on_the_gpu(gpu, protocol):
    model = tiny.hf_model("gpt2").to("cuda")
    weights = gpu.bytes
    circuit, settings = (CIRCUIT, {}) if protocol == "all" else (None, {"protocol.method": "eap"})
    rows = rows_of(usual_prompts())
    evaluate(model, circuit, rows, protocol, tokenizer=tiny.hf_tokenizer(), settings={"baseline.sets": 1, **settings})
    assert gpu.bytes == weights < gpu.peak
