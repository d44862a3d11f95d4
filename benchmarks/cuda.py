"""Compile a run's real programs for an H100, with no card, and read XLA's account of them.

`scripts/cuda_compiler` installs the compiler. Nothing is run, so nothing here is a speed.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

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
_NO_LAUNCH = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}


def installed() -> bool:
    return (COMPILER / "installed.txt").exists()


def compiled(options: dict[str, Any]) -> dict[str, Any]:
    """Give the `account` of a run of `compare`, from a process that has the compiler. The further
    option `only` may name some of its programs."""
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


def account(options: dict[str, Any]) -> dict[str, Any]:
    """Give the batch that fills an H100, our bound on its bytes, XLA's figure for them, and each
    program's counts of launches and of waits for the host."""
    import jax
    from jax.experimental.topologies import get_topology_desc

    from benchmarks.cards import CARDS
    from bnn_equiv.execution.compiler import GPU_OPTIONS
    from bnn_equiv.execution.resources import case_bytes
    from bnn_equiv.execution.sampler import Sampler

    only = options.pop("only", None)
    estimator, resources = CARDS["H100"].set_up(options)
    figures = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" gpu_device_info {{{figures}}} dnn_version_info {{major: 9}}'
    (card,) = get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices
    sharding = jax.sharding.SingleDeviceSharding(card)

    def placed(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    def size(tree: Any) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    executor, programs, made, working = Sampler(estimator, resources).executor, {}, {}, {}
    with executor.hardware.active():
        for name, (program, arguments) in executor.calls().items():
            if only and name not in only:
                continue
            static = len(arguments) - len(program.trace(*arguments).args_info[0])
            lowered = program.lower(*arguments[:static], *jax.tree.map(placed, arguments[static:]))
            result, made[name] = lowered.compile(GPU_OPTIONS), size(lowered.out_info)
            memory, programs[name] = result.memory_analysis(), counts(result.as_text())
            working[name] = memory.temp_size_in_bytes + memory.output_size_in_bytes
            working[name] -= memory.alias_size_in_bytes
    # While any part of a transition runs, what these made may all be held.
    held = sum(made.get(name, 0) for name in ("begin", "arrive", "depart"))
    parts = ("depart", "step", "arrive", "read")
    return {
        "batch": resources.batching.size,
        "bound": resources.batching.size * case_bytes(*resources[:3]),
        "bytes": max(x + held * (name in parts) for name, x in working.items()),
        "programs": programs,
    }


def counts(text: str) -> dict[str, int]:
    """Count in a compiled module. A loop of known length is one launch here, and no wait."""
    entry = text[text.index("\nENTRY ") :].split("\n}")[0]
    launched = [
        x for x in re.findall(r"^ .*? ([a-z][a-z-]*)\(", entry, re.M) if x not in _NO_LAUNCH
    ]
    loops = re.findall(r" while\(.*", text)
    return {
        "launches": len(launched),
        "open_loops": sum("known_trip_count" not in each for each in loops),
        "conditionals": text.count(" conditional("),
    }


if __name__ == "__main__":
    print(json.dumps(account(json.loads(sys.argv[1]))))
