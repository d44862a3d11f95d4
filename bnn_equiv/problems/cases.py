"""A case is one dataset at one stage. Its random numbers come from its address alone."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from bnn_equiv.model.network import Model
from bnn_equiv.problems.stages import NETWORK, Stage

_INPUTS, _STAGE, _POINTS = range(3)


class Cases(NamedTuple):
    """One row a case."""

    words: Any
    """The data of its four keys, of shape (4, 2)."""
    t: Any
    noise: Any
    step_size: Any

    def keys(self) -> Array:
        """Of one row: the keys of the inputs, the teacher, its test labels and the chains."""
        return jax.random.wrap_key_data(self.words, impl="threefry2x32")


class Source(NamedTuple):
    """An endless sequence of datasets. The pilot has its own, so no record depends on the luck
    that made the plan."""

    seed: int
    pilot: bool = False

    def uniforms(self, stage: Stage, indices: np.ndarray) -> np.ndarray:
        """One number in (0, 1] for each dataset. The indices are ascending."""
        bits = np.random.PCG64(self._entropy(_POINTS, stage.stream)).advance(int(indices[0]))
        words = bits.random_raw(int(indices[-1] - indices[0]) + 1)[indices - indices[0]]
        return 1 - (words >> 11) / 2.0**53

    def cases(self, model: Model, stage: Stage, indices: np.ndarray, step_size: float) -> Cases:
        """All stages of a dataset share its inputs, and nothing else."""
        t, noise, _ = stage.points(model, self.uniforms(stage, indices))
        words = np.concatenate(
            [
                self._entropy(_INPUTS).generate_state(2),
                self._entropy(_STAGE, stage.stream).generate_state(6),
            ]
        ).reshape(4, 2)
        # Threefry is a block cipher, so keys that merely count upwards give independent streams.
        counted = words + np.outer(indices, [0, 1]).astype(np.uint32)[:, None]
        return Cases(counted, t, noise, np.full(len(indices), step_size))

    def keys(self, model: Model, index: int) -> Array:
        """Of one dataset at t = 0."""
        cases = self.cases(model, NETWORK, np.array([index]), 0.0)
        return Cases(*(column[0] for column in cases)).keys()

    def _entropy(self, *address: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=(self.pilot, *address))
