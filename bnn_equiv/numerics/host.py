"""JAX's back ends, and functions written in JAX that are evaluated on the host, in float64."""

import logging
import platform
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError

DEVICE_FILES = Path("/dev")


@cache
def start() -> str | None:
    """Start the back ends. Give the cause if an accelerator is installed but cannot be used, which
    JAX reports only once. From then on it uses the CPU without a word."""
    causes: list[str] = []

    def keep_quietly(record: logging.LogRecord) -> bool:
        """JAX only logs that a plugin did not load. On a node with no GPU, that is no fault."""
        if record.exc_info:
            cause = str(record.exc_info[1])
            if any(DEVICE_FILES.glob("nvidia[0-9]*")) and "NO_DEVICE" not in cause:
                causes.append(cause)
        return not record.exc_info

    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(keep_quietly)
    try:
        if jax.default_backend() != "cpu" or jax.config.values["jax_platforms"] == "cpu":
            return None
    except RuntimeError as error:
        causes.append(str(error))
    except AssertionError:
        causes.append("this machine has no device of the kind that JAX_PLATFORMS names")
    finally:
        logger.removeFilter(keep_quietly)
    return "; ".join(causes) or None


@cache
def features() -> str:
    """Describe the processor, with its instruction sets where the system lists them."""
    lines: list[str] = []
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    sets = next((x for x in lines if x.startswith(("flags", "Features"))), "")
    return platform.machine() + (sets or platform.processor())


def host_device() -> Any:
    """Give the CPU or, if JAX_PLATFORMS hides it, the default device."""
    start()
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


@contextmanager
def on_host() -> Iterator[None]:
    """Run JAX code on the CPU in float64, with the random numbers that a run would get."""
    with jax.enable_x64(True), jax.default_device(host_device()), jax.threefry_partitionable(True):
        yield


def evaluate(function: Callable[[Array], Array], x: np.ndarray) -> np.ndarray:
    """Return function(x), computed on the host."""
    with on_host():
        return np.asarray(function(jnp.asarray(x, float)), np.float64)


@partial(jax.jit, static_argnums=(0, 1))
def _compiled(owner: Hashable, method: str, *arguments: Any) -> Array:
    return jnp.asarray(getattr(owner, method)(*arguments))


def call(owner: Hashable, method: str, *arrays: np.ndarray, noise: float | None = None) -> Any:
    """Return owner.method(*arrays[, noise]) for an elementwise method, which is compiled once.

    If the method has several results, they are stacked on a first axis. It is called on chunks of
    one size, since adaptive rules change size all the time and JAX would compile anew for each.
    """
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    size = int(np.prod(shape))
    chunks = [_chunked(np.broadcast_to(each, shape).ravel()) for each in arrays]
    last = () if noise is None else (float(noise),)
    with on_host():
        parts = [_compiled(owner, method, *each, *last) for each in zip(*chunks, strict=True)]
        values = np.concatenate(parts, axis=-1)
    return values[..., :size].reshape(values.shape[:-1] + shape)


def _chunked(x: np.ndarray, size: int = 2**13) -> np.ndarray:
    return np.concatenate([x, np.zeros(size - len(x) % size)]).reshape(-1, size)


@contextmanager
def blaming(option: str, demand: str) -> Iterator[None]:
    """Turn whatever the user's code raises into a ConfigError that says what is asked of it."""
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]
        reason = f"{demand}, but raised {type(error).__name__}: {cause}"
        raise ConfigError(reason, option) from error
