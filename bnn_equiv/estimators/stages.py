"""The posteriors that make up one record, and the quadrature that joins them.

A *station* is a fixed t. An integral is cut into *stretches*, and each dataset samples each
stretch at its own uniformly random point. The mean over datasets is then the integral exactly,
whatever the integrand's shape, and the quadrature's error is part of the spread between datasets.

Along the path t = sin²θ, which removes the poles at both ends, and θ = θ₀ sinh u with
θ₀² = Δ/Eφ², which spreads out the thin layer that a small Δ makes at t = 0.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bnn_equiv.model.network import Model
from bnn_equiv.problems.problem import Problem
from bnn_equiv.problems.stages import NETWORK, Stage, path_length, t_of

STRETCH = 0.8
"""The widest stretch by default, in u."""


class Layout(NamedTuple):
    """All stages of a run."""

    network: Stage
    glm: Stage | None
    nodes: tuple[Stage, ...]
    path: tuple[Stage, ...]
    """The stretches before, between and after the nodes."""
    cooling: tuple[Stage, ...]
    """The stretches along which the GLM's noise falls from infinity to Δ."""
    audits_all: bool

    @property
    def stages(self) -> list[Stage]:
        glm = [self.glm] if self.glm else []
        return [self.network, *glm, *self.nodes, *self.path, *self.cooling]

    @property
    def anneals(self) -> bool:
        """Whether f comes from each station's own ln Z."""
        return bool(self.nodes) and not self.path

    def audited(self, indices: np.ndarray) -> np.ndarray:
        """Which datasets also get chains from the prior, and the audit-only nodes."""
        return (indices < 32) | (indices % 8 == 0) | self.audits_all

    def from_prior(self, station: Stage, indices: np.ndarray) -> np.ndarray:
        """Which datasets get chains from the prior at a station. Audit-only nodes take turns."""
        audited = self.audited(indices)
        if not station.audit_only or self.audits_all:
            return audited
        turn = np.where(indices < 32, indices, indices // 8) % len(self.nodes)
        return audited & (turn == self.nodes.index(station))


def default_nodes(model: Model) -> int:
    return max(3, math.ceil(path_length(model) / STRETCH) - 1)


def layout(problem: Problem, nodes: int | None, *, sample_glm: bool) -> Layout:
    """The stages for this many inner nodes, or for the errors alone if `nodes` is None. In a
    coupled problem all are stations and share their random draws."""
    model, coupled = problem.student, problem.coupled
    audits_all = model.many_modes or problem.mismatched
    glm = Stage("glm", "station", int(not coupled), 1.0, 1.0) if sample_glm else None
    if nodes is None:
        return Layout(NETWORK, glm, (), (), (), audits_all)
    if coupled:
        inner = enumerate(np.linspace(0, 1, nodes + 2)[1:-1].tolist(), start=1)
        stations = tuple(Stage(f"node{k}", "station", 0, t, t) for k, t in inner)
        return Layout(NETWORK, glm, stations, (), (), audits_all)
    edges = np.linspace(0, path_length(model), nodes + 2)
    stations = tuple(
        Stage(f"node{k}", "station", 1000 + k, t, t, audit_only=True)
        for k, t in enumerate(t_of(model, edges[1:-1]).tolist(), start=1)
    )
    path = tuple(
        Stage(f"path{k}", "path", 2000 + k, *ends)
        for k, ends in enumerate(pairwise(edges.tolist()))
    )
    depth = math.log1p(model.signal / model.noise)
    exact = model.linear and (problem.law.standard or not sample_glm)
    stretches = 0 if exact else math.ceil(depth / STRETCH)
    rungs = np.linspace(0, depth, stretches + 1).tolist()
    cooling = tuple(
        Stage(f"cooling{k}", "cooling", 3000 + k, *ends) for k, ends in enumerate(pairwise(rungs))
    )
    return Layout(NETWORK, glm, stations, path, cooling, audits_all)
