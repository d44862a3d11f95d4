"""Compile a run's real programs for an H100, with no card, and read XLA's account of them.

`scripts/cuda_compiler` installs the compiler. Nothing is run, so nothing here is a speed.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

COMPILER = Path(sys.prefix, "cuda_compiler")
H100_MEMORY = 84_942_979_072
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": H100_MEMORY,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}
"""NVIDIA's figures for the H100 SXM, under the names of XLA's GpuDeviceInfoProto."""
JAX_SHARE = 0.75
"""JAX claims this much of a card's memory."""


def installed() -> bool:
    return (COMPILER / "installed.txt").exists()


def compiled(options: dict[str, Any]) -> dict[str, Any]:
    """Give the `account` of a run of `compare`, from a process that has the compiler."""
    variables = {
        "PYTHONPATH": os.pathsep.join([str(COMPILER), str(Path(__file__).parent.parent)]),
        "JAX_PLATFORMS": "cpu",
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        "XLA_FLAGS": f"--xla_gpu_cuda_data_dir={COMPILER / 'nvidia' / 'cuda_nvcc'}",
    }
    command = [sys.executable, "-m", "benchmarks.cuda", json.dumps(options)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-4000:])
    return json.loads(done.stdout)


def as_on_a_card(options: dict[str, Any], memory: float = H100_MEMORY, cards: int = 1) -> Any:
    """Give the estimator and the resources that `compare` would get on so many cards."""
    from bnn_equiv.commands.compare import set_up
    from bnn_equiv.config.resolve import resolve
    from bnn_equiv.execution import hardware

    class Simulated(hardware.Hardware):
        accelerated = True

    devices = hardware.find_devices("cpu")[:1] * cards
    with (
        patch.object(hardware, "accelerates", lambda _: True),
        patch.object(hardware, "device_memory", lambda _: int(JAX_SHARE * memory)),
        patch.object(hardware, "find_devices", lambda _: devices),
    ):
        estimator, resources = set_up(resolve(None, options))
    return estimator, resources._replace(hardware=Simulated(*resources.hardware))


def account(options: dict[str, Any]) -> dict[str, Any]:
    """Give the batch of an H100, our bound on its bytes, and XLA's figure for them."""
    import jax
    from jax.experimental.topologies import get_topology_desc

    from bnn_equiv.execution.compiler import GPU_OPTIONS
    from bnn_equiv.execution.executor import planned_bytes
    from bnn_equiv.execution.resources import case_bytes
    from bnn_equiv.execution.sampler import Sampler

    estimator, resources = as_on_a_card(options)
    figures = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" gpu_device_info {{{figures}}} dnn_version_info {{major: 9}}'
    (card,) = get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices
    sharding = jax.sharding.SingleDeviceSharding(card)

    def placed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    executor, working = Sampler(estimator, resources).executor, {}
    with executor.hardware.active():
        for name, (program, arguments) in executor.calls().items():
            static = len(arguments) - len(program.trace(*arguments).args_info[0])
            lowered = program.lower(*arguments[:static], *jax.tree.map(placed, arguments[static:]))
            working[name] = planned_bytes(lowered.compile(GPU_OPTIONS))
    size = resources.batching.size
    return {"batch": size, "bound": size * case_bytes(*resources[:3]), "bytes": working}


if __name__ == "__main__":
    print(json.dumps(account(json.loads(sys.argv[1]))))
