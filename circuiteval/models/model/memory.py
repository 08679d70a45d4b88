"""How much memory a device has free."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class CgroupFiles(NamedTuple):
    """Where one version of cgroups keeps a group's figures."""

    limit: str
    usage: str
    stat_prefix: str  # of the entries in `memory.stat` that cover the groups below too


# By the controller's name, which is also its folder. Version 2 has no name.
CGROUP_FILES = {
    "": CgroupFiles("memory.max", "memory.current", ""),
    "memory": CgroupFiles("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_bytes(device: torch.device) -> int:
    """Return how many more bytes of tensors this process can put on a device."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    # Weights may be mapped from their file. Linux counts such pages as free, but each pass would read them again.
    mapped = getattr(psutil.Process().memory_info(), "shared", 0)
    return max(0, min([psutil.virtual_memory().available, *_room_in_cgroups()]) - mapped)


def _room_in_cgroups() -> Iterator[int]:
    """Yield the bytes left under each limit that a container or SLURM has set, which psutil doesn't see."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        files = CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = CGROUP_ROOT / controller / group
            try:
                limit = int((folder / files.limit).read_text())
                usage = int((folder / files.usage).read_text())
                stat = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
            except (OSError, ValueError):  # The group is hidden from this process, or its limit is "max".
                continue
            cached_files = sum(int(stat.get(files.stat_prefix + kind, 0)) for kind in ("active_file", "inactive_file"))
            yield limit - usage + cached_files
