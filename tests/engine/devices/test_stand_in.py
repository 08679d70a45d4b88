"""The stand-in refuses what CUDA refuses, and counts a wait where CUDA has one."""

import numpy as np
import pytest
import torch

from circuiteval.engine.batching import upload
from tests.stand_in_gpu import GPU, posing_gpu

WAITS = {
    "a value": lambda x: float(x[0]),
    "a branch": lambda x: bool(x.any()),
    "a copy to the host": lambda x: x.cpu(),
    "a blocking copy from the host": lambda x: torch.ones(3).to(x),
    "a tensor from a list": lambda x: torch.tensor([1, 2], device=x.device),
    "a mask": lambda x: x[x > 0],
    "indices on the host": lambda x: x[np.arange(2)],
    "a size that depends on the values": lambda x: x.unique(),
}


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_is_counted_once(name):
    with posing_gpu() as gpu:
        WAITS[name](torch.ones(3, device=GPU))
    assert gpu.counts["sync"] == 1


def test_work_that_is_only_queued_isnt_counted():
    with posing_gpu() as gpu:
        x = torch.ones(3, device=GPU)
        torch.where(x > 0, x, -x)[upload(np.arange(2), GPU)][1:].sum()
    assert gpu.counts["sync"] == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: torch.cat(tensors=[x, torch.ones(3)]), "same device"),
        (lambda x: torch.ones(3)[x.long()], "indices should be"),
        (lambda x: x.numpy(), "can't convert"),
    ],
)
def test_a_tensor_on_the_wrong_device_is_refused(mistake, message):
    with posing_gpu(), pytest.raises((RuntimeError, TypeError), match=message):
        mistake(torch.ones(3, device=GPU))
