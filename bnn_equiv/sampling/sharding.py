"""The rows of a batch are shared among devices. They are independent, so devices never talk."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from bnn_equiv.numerics import shortcuts
from bnn_equiv.numerics.precision import precise

Axes = tuple[int | None, ...]
"""An argument's axis is 0 if it is split into rows, and None if all rows share it."""


class Spread(NamedTuple):
    devices: tuple[Any, ...] = ()
    in_turn: bool = False
    """If true, a device takes one row after another, which keeps large ones in a CPU's cache."""
    shortcuts: bool = True

    def over_devices(self, function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
        """Map like `vmap`, with an equal share of the rows on each device, and products that no
        accelerator rounds to TF32 or bfloat16."""

        @precise
        def batched(*arguments: Any) -> Any:
            with shortcuts.taken(self.shortcuts):
                return self.over_rows(function, axes)(*arguments)

        if len(self.devices) < 2:
            return batched
        mesh, rows = Mesh(np.array(self.devices), "rows"), PartitionSpec("rows")
        specs = tuple(PartitionSpec() if axis is None else rows for axis in axes)
        return jax.shard_map(batched, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)

    def over_rows(self, function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
        """Map like `vmap`, within one device."""
        if not self.in_turn:
            return jax.vmap(function, axes)

        def mapped(*arguments: Any) -> Any:
            rows = {k: arguments[k] for k, axis in enumerate(axes) if axis is not None}

            def one(row: dict[int, Any]) -> Any:
                return function(*(row.get(k, shared) for k, shared in enumerate(arguments)))

            return jax.lax.map(one, rows)

        return mapped
