"""One collapsed step beside the machine's rate for matrix products."""

import time

import jax
import numpy as np

from benchmarks.figures import Figure
from benchmarks.sheet import Sheet
from bnn_equiv.commands.compare import set_up
from bnn_equiv.commands.doctor import step_seconds
from bnn_equiv.config.resolve import resolve
from bnn_equiv.execution.sampler import Sampler

D, P, N = 400, 400, 800
OPERATIONS = 4 * N * D * P + 4 * N * P**2 + P**3
"""At t = 0: the features and their gradient; the p×p Gram matrix and the product with its inverse;
and that inverse, at the count of LAPACK's routine."""
PRODUCTS = 200


def measure(device: str, repeats: int) -> Sheet:
    seconds, rates = timings(device, 4 * repeats)
    sheet = Sheet("One step", ["step, ms", "its rate, GFLOP/s", "product's rate, GFLOP/s"])
    sheet.add(*map(Figure.mean_of, (1e3 * seconds, OPERATIONS / seconds / 1e9, rates / 1e9)))
    share = Figure.mean_of(100 * OPERATIONS / seconds / rates)
    sheet.at_least("one collapsed step, d = p = 400, n = 800", share, 70, "% of the product's rate")
    return sheet


def timings(device: str, count: int) -> np.ndarray:
    """Give two rows: the seconds of one chain's step, and the product's operations a second. It
    runs on one device, and is credited to all."""
    sampler = Sampler(*set_up(resolve(None, {"d": D, "p": P, "n": N, "device": device})))
    sampler.executor.resize(sampler.executor.batching.most)
    sampler.executor.compile()
    rng = np.random.default_rng(0)
    devices = len(sampler.executor.hardware.devices)
    rows = N * min(sampler.executor.batching.size // devices, 64)
    F = jax.device_put(rng.normal(size=(rows, P)).astype(np.float32))
    turn = jax.device_put(np.linalg.qr(rng.normal(size=(P, P)))[0].astype(np.float32))

    @jax.jit
    def products(F: jax.Array, turn: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, PRODUCTS, lambda _, F: F.dot(turn, precision="highest"), F)

    def product_rate() -> float:
        started = time.perf_counter()
        products(F, turn).block_until_ready()
        return devices * PRODUCTS * 2 * F.size * P / (time.perf_counter() - started)

    product_rate()
    return np.array([(step_seconds(sampler, 16), product_rate()) for _ in range(count)]).T
