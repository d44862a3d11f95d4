"""The device, the precision and the memory of a run."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.model.activations import constants
from bnn_equiv.model.depth import deep_constants
from bnn_equiv.model.network import Model
from bnn_equiv.model.problem import Problem

CONDITION_LIMITS = {"float32": 3e3, "float64": 1e12}
"""The largest condition number of the labels' covariance that each precision may meet."""
FAINTEST_SIGNAL = 1e-2
"""Below this Eφ²/Δ, a gap would be lost in the rounding of float32."""
MOST_NUMPYRO_UNKNOWNS = 10**5
"""NumPyro subtracts whole energies, about half this large, which float32 still resolves."""

CPU_COMPILER_OPTIONS = {"xla_backend_optimization_level": 1}
"""LLVM's higher levels take longer to compile these programs and do not make them faster."""
ONE_THREAD_OPTIONS = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
"""Each core has a batch of its own, and sharing out short operations only makes them all wait."""
SMALL_STEP, LARGE_STEP = 5e5, 1e7
"""Where a CPU compiles and runs a program differently, in operations."""
SMALL_PROGRAM_OPTIONS = {"xla_cpu_use_fusion_emitters": False}
"""This nearly halves the time to compile, but slows the steps of all but small problems."""

_INSTALL = {"gpu": 'pip install ".[cuda]"', "tpu": 'pip install ".[tpu]"'}


class Hardware(NamedTuple):
    devices: tuple[Any, ...]
    """All of one kind. Each batch is shared equally among them."""
    precision: str

    @property
    def device(self) -> Any:
        return self.devices[0]

    @property
    def speed(self) -> int:
        """A guess, in cores of a CPU. It sets only how finely the work is cut."""
        return 1 if self.device.platform == "cpu" else 100

    def cast(self, tree: Any) -> Any:
        """With host arrays in this precision."""

        def cast(leaf: Any) -> np.ndarray:
            array = np.asarray(leaf)
            return array.astype(self.precision) if array.dtype.kind == "f" else array

        return jax.tree.map(cast, tree)

    @contextmanager
    def active(self) -> Iterator[None]:
        """JAX's settings for this run. They hold in the current thread only, and are undone."""
        with jax.enable_x64(self.precision == "float64"), jax.default_device(self.device):
            yield


def find_devices(kind: str) -> tuple[Any, ...]:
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


def compiler_options(device: Any, step: float) -> dict[str, Any]:
    """For steps of so many operations."""
    return _known_options(device, step < SMALL_STEP, step <= LARGE_STEP)


@cache
def _known_options(device: Any, small: bool, alone: bool) -> dict[str, Any]:
    """Without those that this release of XLA does not know."""

    def known(name: str, value: Any) -> bool:
        try:
            with jax.default_device(device):
                jax.jit(lambda: None).lower().compile({name: value})
        except (RuntimeError, ValueError):
            return False
        return True

    wanted: dict[str, Any] = {**CPU_COMPILER_OPTIONS, **(SMALL_PROGRAM_OPTIONS if small else {})}
    wanted |= ONE_THREAD_OPTIONS if alone else {}
    return {k: x for k, x in wanted.items() if device.platform == "cpu" and known(k, x)}


def choose_precision(
    config: SamplingOptions, problem: Problem, platform: str, largest: float = 0.0
) -> str:
    """float32 where it is safe. A precision that is not safe is refused, never patched.

    `largest` is the top eigenvalue of the labels' covariance that given data suggests.
    """
    model, n = problem.student, problem.n
    spread = problem.law.largest_variance()
    # The top eigenvalue of K_W: two Marchenko–Pastur edges, and an unknown offset of all labels.
    top = (
        model.rho**2 * spread * (1 + math.sqrt(n / min(model.d, *model.widths))) ** 2
        + model.epsilon * (1 + math.sqrt(n / model.p)) ** 2
        + model.learns_last_layer * n * _last_mean(model) ** 2
    )
    if problem.mismatched and problem.teacher:
        largest = max(largest, problem.teacher.signal + problem.teacher.noise)
    condition = 1 + max(top, largest) / model.noise
    if condition > CONDITION_LIMITS["float64"]:
        reason = f"too small beside the signal, even for float64 (condition {condition:.0e})"
        raise ConfigError(reason + "; standardize the data" * (largest > 10 * top), "noise")

    objection = None
    if condition > CONDITION_LIMITS["float32"]:
        objection = f"the noise is this small beside the signal (condition {condition:.0e})"
    elif model.signal < FAINTEST_SIGNAL * model.noise:
        objection = "the signal is this faint beside the noise"
    elif config.sampler in ("nuts", "hmc") and model.unknowns(n) > MOST_NUMPYRO_UNKNOWNS:
        objection = f"{config.sampler} has this many weights to move"
    if objection and config.precision == "float32":
        raise ConfigError(f"float32 is not accurate when {objection}; use float64", "precision")

    precision = "float64" if objection or config.precision == "float64" else "float32"
    if precision == "float64" and platform == "tpu":
        cause = f", which is needed when {objection}" if objection else ""
        raise ConfigError(f"a TPU has no float64{cause}; use a cpu or gpu", "precision", "device")
    return precision


def _last_mean(model: Model) -> float:
    """Of a unit in the last hidden layer."""
    before = model.mean_square or 1.0
    if model.deep:
        rho, epsilon = deep_constants(model.activation, model.gain, len(model.widths) - 1, before)
        before = rho**2 * before + epsilon
    return constants(model.activation, model.gain * math.sqrt(before)).mean


def cores() -> int:
    """The cores that this process may use, which under a scheduler are fewer than the node has."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Not every Slurm confines a task to the cores that it gave it.
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(allowed or 1, int(granted) or 1) if granted.isdecimal() else allowed or 1


def host_memory() -> int:
    """Free bytes, within the limit of a container or a batch job if there is one."""
    limits = [psutil.virtual_memory().available]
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
    return min(each["bytes_limit"] - each["bytes_in_use"] if each else shared for each in stats)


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
