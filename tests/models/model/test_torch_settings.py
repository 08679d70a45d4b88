"""No torch setting of the caller's changes a result, and each is as it was afterwards."""

from contextlib import contextmanager
from functools import cache, partial

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformer_lens.model_bridge import TransformerBridge

from circuiteval import InputError, evaluate
from circuiteval.models.model import full_precision
from tests import tiny
from tests.command_line import rows_of
from tests.engine.edge_helpers import PLANTED
from tests.models.helpers import judged, lds

pytestmark = pytest.mark.slow


@contextmanager
def setting(change, value, default):
    change(value)
    try:
        yield
    finally:
        change(default)


SETTINGS = {
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": partial(torch.autocast, "cpu"),
    "dtype": partial(setting, torch.set_default_dtype, torch.float64, torch.float32),
    "device": partial(setting, torch.set_default_device, "meta", None),
    "precision": partial(setting, torch.set_float32_matmul_precision, "medium", "highest"),
}


def state(model):
    modes = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")
    defaults = torch.get_default_dtype(), torch.get_default_device(), torch.get_float32_matmul_precision()
    own = [each.training for each in model.modules()], [(w.requires_grad, w.grad) for w in model.parameters()]
    return modes, defaults, own, torch.get_rng_state().numpy().tobytes()


@cache
def rows():
    return rows_of(tiny.solved_prompts(n=12))


def discovered(model, size=3):
    settings = {"baseline.sets": 0, "protocol.size": size, "protocol.level": "nodes", "protocol.method": "eap"}
    result = evaluate(
        model, None, rows(), "discover", "counterfactual", tokenizer=tiny.hf_tokenizer(), settings=settings
    )
    return result.tables["discover.scores"]["score"].tolist()


@cache
def expected():
    return pytest.approx(discovered(tiny.hf_model("gpt2")), abs=1e-5)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_changes_nothing_and_stays_even_after_a_failure(name):
    model, wanted = tiny.hf_model("gpt2").train().requires_grad_(False), expected()
    with SETTINGS[name]():
        before = state(model)
        assert discovered(model) == wanted
        with pytest.raises(InputError):
            discovered(model, size=10_000)
        assert state(model) == before


def test_a_bridge_in_training_mode_runs_without_dropout_and_stays_in_it(tiny_model):
    bridge = TransformerBridge.boot_transformers(str(tiny_model), device="cpu").train()
    wanted, before = expected(), state(bridge)
    assert discovered(bridge) == wanted and state(bridge) == before and bridge.original_model.training


@pytest.mark.parametrize("as_bridge", [False, True])
def test_a_model_that_was_made_in_inference_mode_gives_gradients(tiny_model, as_bridge):
    wanted = expected()
    with torch.inference_mode():
        model = (
            TransformerBridge.boot_transformers(str(tiny_model), device="cpu") if as_bridge else tiny.hf_model("gpt2")
        )
        assert discovered(model) == wanted


def test_tf32_is_off_meanwhile_however_it_was_turned_on():
    matmul = torch.backends.cuda.matmul
    with setting(partial(setattr, matmul, "fp32_precision"), "tf32", "none"):
        with full_precision():
            assert not matmul.allow_tf32
        assert matmul.fp32_precision == "tf32"


class TensorFloat32(TorchFunctionMode):
    """Cuts a linear layer's input to 10 bits, as a GPU does while TF32 is on."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = ((args[0].detach().view(torch.int32) & -(1 << 13)).view(torch.float32), *args[1:])
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("by_name", [False, True])
def test_edges_run_in_full_precision_while_the_caller_has_tf32_on(tiny_model, by_name):
    model = (tiny_model,) if by_name else (tiny.hf_model("gpt2"), tiny.hf_tokenizer())
    want = lds(judged(*model, circuit=PLANTED, engine="fast"))
    with setting(torch.set_float32_matmul_precision, "high", "highest"), TensorFloat32():
        assert lds(judged(*model, circuit=PLANTED, engine="fast")) == pytest.approx(want, abs=1e-6)
        assert torch.get_float32_matmul_precision() == "high"
