"""Cutting cases into batches of one size, and joining what comes back."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from bnn_equiv.problems.cases import Cases

Key = TypeVar("Key", bound=Hashable)


def cut_into_batches(cases: Cases, size: int) -> list[Cases]:
    """The last batch is filled with copies of the last case."""
    count = len(cases.t)
    rows = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    return [Cases(*(column[batch] for column in cases)) for batch in rows]


def join(trees: Iterable[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def split_by_job(batches: list[Any], jobs: Mapping[Key, Cases]) -> dict[Key, Any]:
    """Give each job its own rows of the batches, in float64."""
    joined, first, rows = join(batches), 0, {}
    for key, cases in jobs.items():
        own = slice(first, first + len(cases.t))
        rows[key] = jax.tree.map(lambda x, own=own: x[own].astype(np.float64), joined)
        first = own.stop
    return rows
