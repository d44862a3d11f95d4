"""Names for the arguments of compiled programs, and cutting a vector into arrays."""

import math
from itertools import pairwise
from typing import Any

from jax import Array

Scalar = Any
"""A float on the host, a traced scalar in a compiled program."""
Shape = tuple[int, ...]
STATIC = {"static": True}
"""Marks a dataclass field that shapes the compiled program instead of being an argument to it."""


def split_vector(vector: Array, shapes: tuple[Shape, ...]) -> tuple[Array, ...]:
    """Cut the front of a vector into arrays of these shapes."""
    ends = [sum(map(math.prod, shapes[:k])) for k in range(len(shapes) + 1)]
    cuts = zip(pairwise(ends), shapes, strict=True)
    return tuple(vector[start:stop].reshape(shape) for (start, stop), shape in cuts)
