"""XLA's options for each program, which trade the time to compile against the time to run."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from bnn_equiv.numerics import programs
from bnn_equiv.numerics.arrays import once
from bnn_equiv.numerics.host import host_device, on_host

SMALL_STEP, LARGE_STEP = 3e6, 1e7
"""At these numbers of operations in a step, the best options for a CPU change."""
GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
"""XLA's own products fail to compile for a batch of one at d = 1000, so all go to cuBLAS. Timing
the candidates for each kernel takes most of a compilation, and gains a few percent at most."""


def compiler_options(device: Any, step: float, of_chains: bool = True) -> dict[str, Any]:
    """Give the options for a program of a problem whose `step` takes that many operations. Those
    that this release of XLA does not know are left out."""
    wanted: dict[str, Any] = dict(GPU_OPTIONS) if device.platform == "gpu" else {}
    if device.platform == "cpu":
        # LLVM's higher levels take longer to compile these programs and do not make them faster.
        wanted = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
        passes = ["cse_barrier_expander"]  # It would remove the barriers of `once` before fusion.
        if step <= LARGE_STEP:
            # Each core has a batch of its own, and sharing out short operations makes all wait.
            wanted["xla_cpu_multi_thread_eigen"] = False
            passes.append("cpu-parallel-task-assigner")
            # Only products go to YNNPACK, whose sums over a batch of one case are very slow.
            wanted["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
        if step < SMALL_STEP and of_chains:
            # The older emitters compile the chains' many short kernels in about half the time.
            wanted["xla_cpu_use_fusion_emitters"] = False
        wanted["xla_disable_hlo_passes"] = ",".join(passes)
    if _known(device, *wanted.items()):
        return wanted
    return dict(option for option in wanted.items() if _known(device, option))


def host_program(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """Compile a small function for arguments like these, through the cache. It then runs on the
    host in float64, and gives NumPy's arrays."""
    with on_host():
        call, device = (_applied, (function, *example)), host_device()
        program = programs.compiled(call, [device], compiler_options(device, 0))

    def run(*arguments: Any) -> Any:
        with on_host():
            return jax.tree.map(np.asarray, program(*arguments))

    return run


def run_on_host(function: Callable[..., Any], *arguments: Any) -> Any:
    return host_program(function, *arguments)(*arguments)


@partial(jax.jit, static_argnums=0)
def _applied(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@cache
def _known(device: Any, *options: tuple[str, Any]) -> bool:
    try:
        with jax.default_device(device):
            jax.jit(once).lower(0.0).compile(dict(options))
    except (RuntimeError, ValueError):
        return False
    return True
