"""Where a model runs."""

import pytest
import torch

from circuiteval import InputError
from circuiteval.models.model import choose_device


@pytest.mark.parametrize(("cuda", "mps", "want"), [(True, True, "cuda"), (False, True, "cpu"), (False, False, "cpu")])
def test_auto_takes_cuda_and_never_mps(monkeypatch, cuda, mps, want):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device("auto").type == want
    if mps:
        assert choose_device("mps").type == "mps"
    if not cuda:
        with pytest.raises(InputError, match="isn't available"):
            choose_device("cuda")
