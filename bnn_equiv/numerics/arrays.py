"""The arguments of compiled programs: their types, their pytrees, and random keys."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Generic, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError

Scalar = Any
"""A float on the host, a traced scalar in a compiled program."""
Shape = tuple[int, ...]
Value = TypeVar("Value")
STATIC = {"static": True}
"""Marks a dataclass field that shapes the compiled program instead of being an argument to it."""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Pytree:
    """Each subclass is a frozen dataclass whose fields are arguments of compiled programs."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True)(cls))


@dataclass
class Within(Generic[Value]):
    """An attribute that is read, under the same name, from one of its owner's fields."""

    part: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Value:
        return getattr(getattr(instance, self.part), self.name)


def traced(tree: Any) -> bool:
    """Whether a value in it is unknown, as it is inside `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def untraced(compute: Callable[[], Value]) -> Value:
    """`compute()` with concrete values, even inside a caller's `jit`: a trace is per thread."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(compute).result()


def real_array(values: Any, name: str) -> Any:
    """A user's numbers, be they an array, a list or a pandas object. Unless they are traced, they
    are checked and stay on the host."""
    if traced(values):
        return jnp.asarray(values, float)
    try:
        array = np.asarray(values).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise ConfigError("expected a regular array of real numbers", name) from None
    if not np.isfinite(array).all():
        raise ConfigError("some values are missing or infinite", name)
    return array


def check_number(value: Scalar, name: str, low: float, high: float) -> None:
    """Refuse a user's scalar that is out of range, if its value is known."""
    number = real_array(value, name)
    if number.shape or not (traced(number) or low <= number <= high):
        raise ConfigError(f"expected a number from {low:g} to {high:g}, got {value}", name)


def check_count(value: Any, name: str, low: int) -> None:
    """Refuse anything but a whole number whose value is known."""
    if traced(value):
        raise ConfigError("it cannot be traced; keep it out of the arguments of jit or vmap", name)
    if np.shape(value) or np.asarray(value).dtype.kind not in "iu" or int(value) < low:
        raise ConfigError(f"expected a whole number of at least {low}, got {value!r}", name)


def split_vector(vector: Array, shapes: tuple[Shape, ...]) -> tuple[Array, ...]:
    """Cut the front of a vector into arrays of these shapes."""
    ends = [sum(map(math.prod, shapes[:k])) for k in range(len(shapes) + 1)]
    cuts = zip(pairwise(ends), shapes, strict=True)
    return tuple(vector[start:stop].reshape(shape) for (start, stop), shape in cuts)


def normals(key: Array, *shapes: Shape) -> tuple[Array, ...]:
    """Standard normals, drawn in float32 so that a seed means the same in either precision."""
    vector = jax.random.normal(key, (sum(map(math.prod, shapes)),), jnp.float32)
    return split_vector(vector.astype(float), shapes)


def aside(key: Array, number: int = 0) -> Array:
    """A further key that no step, sweep or chain can have, as none of them counts this far."""
    return jax.random.fold_in(key, 2**32 - 1 - number)
