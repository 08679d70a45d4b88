"""The free memory of a device."""

from types import SimpleNamespace

import psutil
import pytest
import torch

from circuiteval.models.model import free_bytes, memory
from tests.stand_in_gpu import CPU, GPU, posing_gpu

VERSION_1 = ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 1 << 62)
VERSION_2 = ("0::/job/step", "", "memory.max", "memory.current", "", "max")


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine with 9,000 bytes available, of which this process has mapped 10 from files."""
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: SimpleNamespace(shared=10))
    return tmp_path


def test_a_gpu_has_what_is_free_and_what_torch_holds_unused(monkeypatch):
    with posing_gpu(1000), monkeypatch.context() as patch:
        held = torch.zeros(100, device=GPU)
        assert free_bytes(GPU) == 1000 - held.nbytes
        patch.setattr(torch.cuda, "memory_reserved", lambda device: 450)
        assert free_bytes(GPU) == 650


def test_without_cgroups_a_cpu_has_what_is_available(host):
    assert free_bytes(CPU) == 8990


@pytest.mark.parametrize(("line", "folder", "limit", "usage", "prefix", "unlimited"), [VERSION_1, VERSION_2])
def test_a_limit_on_a_parent_group_holds_and_cached_files_are_free(host, line, folder, limit, usage, prefix, unlimited):
    (host / "own").write_text(f"3:cpuset:/\n{line}\n")
    for group, most in (("job", 5000), ("job/step", unlimited)):
        here = host / folder / group
        here.mkdir(parents=True)
        (here / limit).write_text(f"{most}\n")
        (here / usage).write_text("3000\n")
        (here / "memory.stat").write_text(f"anon 2300\n{prefix}active_file 200\n{prefix}inactive_file 500\n")
    assert free_bytes(CPU) == 5000 - 2300 - 10
