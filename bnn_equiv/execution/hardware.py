"""The devices, the cores and the memory of a run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.numerics import host

_INSTALL = {"gpu": 'pip install ".[cuda]"', "tpu": 'pip install ".[tpu]"'}
_FAST_IN_FLOAT64 = re.compile(r"\b([PVAH]100S?|[AH]800|A30|G?[HB]200|B100|TITAN V|MI\d+\w*)\b")
"""These cards do float64 at about half the rate of float32, and others at 1/32 or less."""
CORES_A_CARD = 64
"""Every accelerator is credited with what a small one, such as a T4, should do."""


class Hardware(NamedTuple):
    devices: tuple[Any, ...]
    """All of one kind. Each batch is shared equally among them."""
    precision: str
    memory: int = 0
    """The free bytes of the fullest device, as the run began."""

    @property
    def device(self) -> Any:
        return self.devices[0]

    @property
    def accelerated(self) -> bool:
        return accelerates(self.device)

    @property
    def speed(self) -> int:
        """Give the speed that is assumed, in cores of a CPU. A plan may follow it, as it follows
        no clock. All else takes the speed that an executor has measured."""
        if not self.accelerated:
            return 1
        return len(self.devices) * CORES_A_CARD // (32 if self.slow_in_its_precision else 1)

    @property
    def slow_in_its_precision(self) -> bool:
        return self.precision == "float64" and slow_in_float64(self.device)

    def cast(self, tree: Any) -> Any:
        """With host arrays in this precision."""

        def cast(leaf: Any) -> np.ndarray:
            array = np.asarray(leaf)
            return array.astype(self.precision) if array.dtype.kind == "f" else array

        return jax.tree.map(cast, tree)

    @contextmanager
    def active(self) -> Iterator[None]:
        """JAX's settings for this run. They hold in the current thread only, and are undone."""
        x64 = self.precision == "float64"
        # What a seed means depends on threefry_partitionable.
        with jax.enable_x64(x64), jax.default_device(self.device), jax.threefry_partitionable(True):
            yield


def accelerates(device: Any) -> bool:
    return device.platform != "cpu"


def half_precision(device: Any, d: int) -> str | None:
    """Name the 16-bit type in which the device multiplies rows of length d faster, if any.
    float16 is as precise as TF32, and older cards have tensor cores for it too."""
    if device.platform == "gpu":
        return "float16"
    pays = "_bf16" in host.features() and d >= 128  # Shorter rows gain less than rounding costs.
    return "bfloat16" if device.platform == "tpu" or pays else None


def slow_in_float64(device: Any) -> bool:
    return device.platform == "gpu" and not _FAST_IN_FLOAT64.search(device.device_kind)


def find_devices(kind: str) -> tuple[Any, ...]:
    if (cause := host.start()) and kind != "cpu":
        reason = (
            f"JAX could not start its back end: {cause.rstrip('.')}. To do without it, use cpu."
        )
        raise ConfigError(reason, "device")
    try:
        return tuple(jax.local_devices(backend=None if kind == "auto" else kind))
    except (RuntimeError, AssertionError) as error:
        remedy = "Check the variable JAX_PLATFORMS."
        if kind in _INSTALL:
            remedy = (
                f"If this machine has one, run `{_INSTALL[kind]}` in the project's folder; "
                "otherwise use cpu."
            )
        name = "device" if kind == "auto" else kind.upper()
        raise ConfigError(f"JAX finds no {name}. {remedy}", "device") from error


def cores() -> int:
    """The cores that this process may use, which under a scheduler are fewer than the node has."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = found or 1
    # Not every Slurm confines a task to the cores that it gave it.
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(allowed, int(granted) or 1) if granted.isdecimal() else allowed


def host_memory() -> int:
    """Free bytes, within any limit of a container, a batch job or `ulimit -v`."""
    limits, process = [psutil.virtual_memory().available], psutil.Process()
    if psutil.LINUX and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(max(addresses - process.memory_info().vms, 0))
    # Without control groups, Slurm ends a task that passes its grant. It counts in MiB.
    for name, times in ("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", cores()):
        if (granted := os.environ.get(name, "")).isdecimal() and int(granted):
            limits.append(int(granted) * times * 2**20)
    for file in _limit_files():
        try:
            limits.append(int(file.read_text()))
        except (OSError, ValueError):  # No such group, or "max".
            continue
    return min(limits)


def device_memory(devices: tuple[Any, ...]) -> int:
    """The free bytes of the fullest device. CPU devices share the host's."""
    stats = [None if each.platform == "cpu" else each.memory_stats() for each in devices]
    shared = host_memory() // len(devices)
    # A back end need not state a limit. Batches are then halved until they fit.
    return min(
        each["bytes_limit"] - each["bytes_in_use"] if each and "bytes_limit" in each else shared
        for each in stats
    )


def out_of_memory(error: BaseException) -> bool:
    """XLA says so only in the text of its error, which JAX may raise as a ValueError."""
    text = str(error).lower()
    said = "resource_exhausted" in text or "out of memory" in text
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError | ValueError) and said)


def _limit_files() -> Iterator[Path]:
    """Where Linux control groups, version 2 or 1, may state this process's memory limit."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        if controllers in ("", "memory"):
            for folder in Path(group), *Path(group).parents:
                yield Path("/sys/fs/cgroup", root, *folder.parts[1:], name)
