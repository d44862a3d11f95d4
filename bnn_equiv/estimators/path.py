"""Integration along the path from the network to the GLM, for a smooth readout with additive noise.

It is what the estimators `gp` and `general` share. With r = (y − f(s))/Δ, each draw adds:

    fit       (n,)    f(s) at the training inputs
    residual  (n,)    r
    tangents  (3, n)  f′(s) times each part of s: the network's, ρ v·x/√d and √ε ξ
    work      (3,)    r·tangents/n
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_equiv.estimators.experiment import Draw
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.plan import Layout
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.model.network import Model
from bnn_equiv.problems.cases import Stage, path_length, t_of
from bnn_equiv.records.averaging import TERMS
from bnn_equiv.records.columns import Columns, detail, sides
from bnn_equiv.sampling.summary import Replicas, Statistics

STRATUM = 0.8
"""The widest stratum by default, in the variable u of `problems.cases`."""


def default_nodes(model: Model) -> int:
    return max(3, math.ceil(path_length(model) / STRATUM) - 1)


def with_path(layout: Layout, model: Model, nodes: int | None) -> Layout:
    """Add so many nodes, and the strata between them. The nodes give df/dt and its terms."""
    if nodes is None:
        return layout
    edges = np.linspace(0, path_length(model), nodes + 2)
    inner = enumerate(t_of(model, edges[1:-1]).tolist(), start=1)
    stations = [Stage(f"node{k}", "fixed", 1000 + k, t, t, check_only=True) for k, t in inner]
    strata = enumerate(pairwise(edges.tolist()))
    path = [Stage(f"path{k}", "path", 2000 + k, *ends) for k, ends in strata]
    return layout._replace(nodes=tuple(stations), path=tuple(path))


def read(draw: Draw) -> Statistics:
    model = draw.model
    fit = model.moments(draw.s)[0]
    residual = model.shown(draw.data.y - fit) / model.noise
    tangents = jax.grad(lambda s: model.moments(s)[0].sum())(draw.s)[None] * draw.parts
    work = jnp.mean(residual[None] * tangents, axis=1)
    return {"fit": fit, "residual": residual, "tangents": tangents, "work": work}


def term_b(replicas: Replicas, t: float) -> np.ndarray:
    """B = (1/n) Σ_μ ⟨r_μ f′(s_μ) ∂s_μ/∂t⟩."""
    return replicas.mean("work") @ (np.array([-1, 1, 1]) / (2 * np.sqrt([1 - t, t, t])))


def free_entropies(
    outputs: ChainOutputs, glm: np.ndarray, rises: Sequence[np.ndarray], known: Any = 0.0
) -> Columns:
    """Give f at the network and at each node, from the GLM's f and the rise of f in each stratum.
    `known` is the part of each of those gaps that the rises leave out."""
    gaps = known - np.cumsum(rises[::-1], axis=0)[::-1]
    information = -glm - normal_entropy(outputs.problem.student.noise)
    columns = sides("free_entropy", glm, gaps[0]) | sides(
        "mutual_information", information, -gaps[0]
    )
    inner = zip(outputs.layout.nodes, gaps[1:], strict=True)
    return columns | {detail(node.name, "free_entropy"): glm + gap for node, gap in inner}


def node_terms(outputs: ChainOutputs, terms: Callable[[Stage], Columns]) -> Columns:
    """Give df/dt and its terms at each node, which only the checked datasets sample."""
    columns: Columns = {}
    for node in outputs.layout.nodes:
        found = terms(node) if outputs.checked.any() else dict.fromkeys(TERMS, np.empty(0))
        columns |= {detail(node.name, name): values for name, values in found.items()}
    return outputs.padded(columns, outputs.checked)
