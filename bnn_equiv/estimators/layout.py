"""The stages that make up one record, and which datasets are checked at them."""

from typing import NamedTuple

import numpy as np

from bnn_equiv.problems.stages import NETWORK, Stage


class Layout(NamedTuple):
    """All stages of a run."""

    checks_all: bool
    """Whether every dataset is checked from overdispersed starts."""
    glm: Stage | None = None
    """The station at t = 1, unless the GLM needs no chains."""
    nodes: tuple[Stage, ...] = ()
    """The stations between the network and the GLM. There are none if only errors are measured."""
    path: tuple[Stage, ...] = ()
    """The strata of the path: before, between and after the nodes."""
    noises: tuple[Stage, ...] = ()
    """The strata of the I-MMSE integral, in which the GLM's noise falls from infinity to Δ."""

    @property
    def ends(self) -> list[Stage]:
        return [NETWORK, self.glm] if self.glm else [NETWORK]

    @property
    def stages(self) -> list[Stage]:
        return [*self.ends, *self.nodes, *self.path, *self.noises]

    def checked(self, indices: np.ndarray) -> np.ndarray:
        """Say which datasets also get chains from the prior, and the nodes that are only checks."""
        return (indices < 32) | (indices % 8 == 0) | self.checks_all

    def from_prior(self, station: Stage, indices: np.ndarray) -> np.ndarray:
        """Say which datasets get chains from the prior here. Nodes that only check take turns."""
        checked = self.checked(indices)
        if not station.check_only or self.checks_all:
            return checked
        turn = np.where(indices < 32, indices, indices // 8) % len(self.nodes)
        return checked & (turn == self.nodes.index(station))
