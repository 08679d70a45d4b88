"""`make gpu-check`, on the stand-in for a GPU."""

import re

import pytest
import torch
from transformers import LlamaConfig

from benchmarks.gpu_check import __main__ as command
from benchmarks.gpu_check import agreement, timing
from benchmarks.gpu_check.models import REAL_SHAPES, TINY, Shape
from circuiteval.engine.attribution.fast_edges import FastEdgeAttribution
from circuiteval.engine.executors.fast.executor import FastExecutor
from tests.stand_in_gpu import GPU, posing_gpu

pytestmark = pytest.mark.slow

SMALL = Shape("Small", LlamaConfig(**TINY | {"num_hidden_layers": 2, "intermediate_size": 32}), torch.float32)
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(timing, "PROMPTS", 16)
    monkeypatch.setattr(timing, "TRAINING_STEPS", 1)


def rows(printed, name):
    return [line for line in printed.splitlines() if line.startswith(name)]


def test_a_gpu_checks_the_shapes_that_fit_and_skips_the_others(monkeypatch, capsys):
    monkeypatch.setattr(command, "REAL_SHAPES", [SMALL, REAL_SHAPES[-1]])
    with posing_gpu(16 << 30) as gpu:
        assert command.main() == 0
    printed = capsys.readouterr().out
    assert gpu.counts["op"] and "Device: a stand-in for a GPU" in printed and "no GPU" not in printed
    *_, timed = rows(printed, "Small")
    assert len(re.findall(r"\d×", timed)) == len(timing.PROTOCOLS)
    assert rows(printed, "Llama 3 8B")[0].endswith("skipped: it needs about 47 GiB, and 16.0 are free")
    assert "3 ok, 3 skipped" in printed


def test_it_fails_if_nothing_fits():
    with posing_gpu(1 << 20):
        assert command.check([SMALL], GPU) == 1


def test_without_a_gpu_it_says_so_and_fails_on_faults_that_the_checks_at_load_miss(monkeypatch, capsys):
    run, sums = FastExecutor.run, FastEdgeAttribution.sums

    def wrong_for_lists_of_answers(self, batch, *args):
        error = 0.1 * any(len(item.answers) > 1 for item in batch.items)
        return [read | {"ld": read["ld"] + error} for read in run(self, batch, *args)]

    def wrong_for_two_prompts(self):
        return sums(self) * (1.1 if len(self.batch.items) == 2 else 1)

    monkeypatch.setattr(FastExecutor, "run", wrong_for_lists_of_answers)
    monkeypatch.setattr(FastEdgeAttribution, "sums", wrong_for_two_prompts)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(command, "TINY_SHAPES", [SMALL])
    monkeypatch.delitem(agreement.LIMITS, torch.bfloat16)
    assert command.main() == 1
    printed = capsys.readouterr().out
    assert "There is no GPU" in printed
    assert rows(printed, "Small")[0].endswith("FAILED: runs of nodes, runs of neurons, gradient of edges")


def test_a_fault_that_the_check_at_load_finds_fails_each_row(monkeypatch, capsys):
    run = FastExecutor.run
    monkeypatch.setattr(FastExecutor, "run", lambda *args: [read | {"ld": read["ld"] + 9} for read in run(*args)])
    assert command.check([SMALL], CPU) == 1
    assert capsys.readouterr().out.count("FAILED: engine=fast can't run this model") == 3
