"""How the rows of a batch are spread. They are independent, so no device talks to another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

Axes = tuple[int | None, ...]
"""For each argument, 0 if it has a row for each and None if it is shared."""


class Spread(NamedTuple):
    devices: tuple[Any, ...] = ()
    in_turn: bool = False
    """Whether a device takes one row after another, which keeps large ones in a CPU's cache."""

    def over_devices(self, function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
        """Like `vmap`, with an equal share of the rows on each device, and products that no
        accelerator rounds to TF32 or bfloat16."""

        def batched(*arguments: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return self.over_rows(function, axes)(*arguments)

        if len(self.devices) < 2:
            return batched
        mesh, rows = Mesh(np.array(self.devices), "rows"), PartitionSpec("rows")
        specs = tuple(PartitionSpec() if axis is None else rows for axis in axes)
        return jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)

    def over_rows(self, function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
        """Like `vmap`, within one device."""
        if not self.in_turn:
            return jax.vmap(function, axes)

        def mapped(*arguments: Any) -> Any:
            rows = {k: arguments[k] for k, axis in enumerate(axes) if axis is not None}

            def one(row: dict[int, Any]) -> Any:
                return function(*(row.get(k, shared) for k, shared in enumerate(arguments)))

            return jax.lax.map(one, rows)

        return mapped
