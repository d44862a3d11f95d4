"""Thermodynamic integration from the network to the GLM, for a smooth readout with additive noise.

With r = (y − f(s))/Δ, each draw adds:

    fit       (n,)    f(s) at the training inputs
    residual  (n,)    r
    tangents  (3, n)  f′(s) times each part of s: the network's, μ₀ b + ρ v·x/√d and √ε ξ
    work      (3,)    r·tangents/n

With t = sin²θ, the integrand is df/dθ = Cov(r, f′ ∂s/∂θ)/n. But ∂s/∂θ points where the labels
hardly constrain the weights, so on a draw it is mostly fresh noise from the prior. Its linear part
is cancelled by a change of variables, the *turn*, and the rest by control variates from Stein's
identity: for any field χ, χ·(q − ∇ℓ) − div χ has posterior mean 0.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bnn_equiv.estimators.errors import exact_glm
from bnn_equiv.estimators.estimator import MAIN, ChainOutputs
from bnn_equiv.estimators.experiment import Draw, chains_only
from bnn_equiv.estimators.plan import Coefficients, Layout, Tuned
from bnn_equiv.estimators.reduction import Paired, regress
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import only_where
from bnn_equiv.numerics.quadrature import hermite_rule
from bnn_equiv.problems.cases import DatasetStream, Points, Stage, path_length, t_of
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns, detail
from bnn_equiv.sampling.summary import Replicas, Statistics

STRATUM = 0.8
"""The widest stratum by default, in the variable u of `problems.cases`."""
DATASETS_PER_COEFFICIENT = 5
"""With fewer, no control variates are fitted."""
PER_SAMPLE: tuple[str, ...] = "fit", "residual", "tangents"


def is_smooth(model: Model) -> bool:
    return model.additive and model.channel.has_gradient


def default_nodes(model: Model) -> int:
    return max(3, math.ceil(path_length(model) / STRATUM) - 1)


def with_path(layout: Layout, model: Model, nodes: int | None) -> Layout:
    """Add `nodes` fixed values of t, and the strata between them. They give df/dt and its terms."""
    if nodes is None:
        return layout
    edges = np.linspace(0, path_length(model), nodes + 2)
    inner = enumerate(t_of(model, edges[1:-1]).tolist(), start=1)
    fixed = [Stage(f"node{k}", "fixed", 1000 + k, t, t, check_only=True) for k, t in inner]
    strata = enumerate(pairwise(edges.tolist()))
    path = [Stage(f"path{k}", "path", 2000 + k, *ends) for k, ends in strata]
    return layout._replace(nodes=tuple(fixed), path=tuple(path))


def cooling(model: Model) -> tuple[Stage, ...]:
    """Give the strata of the I-MMSE integral, in which the GLM's noise falls from infinity to Δ."""
    depth = math.log1p(model.signal / model.noise)
    edges = np.linspace(0, depth, math.ceil(depth / STRATUM) + 1).tolist()
    strata = enumerate(pairwise(edges))
    return tuple(Stage(f"cooling{k}", "noise", 3000 + k, *ends) for k, ends in strata)


def integrated(outputs: ChainOutputs) -> Columns:
    """Give the free entropy along the path, and the terms of df/dt at the nodes."""
    layout, chains = outputs.layout, outputs.chains
    if layout.noises:
        # d(I/n)/d(1/Δ) is half the posterior variance of f(s) at the training inputs (Guo, Shamai,
        # Verdú 2005), and I is 0 at infinite noise.
        steps = [outputs.points(x).weight * chains[x].variance("fit") / 2 for x in layout.noises]
        glm = -normal_entropy(outputs.problem.student.noise) - np.sum(steps, axis=0)
    else:
        glm = exact_glm(outputs.problem).free_entropy
    coefficients = outputs.plan.controls.get("path", {}).get("slope")
    rises = [path_rise(chains[x], outputs.points(x), coefficients) for x in layout.path]
    return free_entropies(outputs, glm, rises) | node_terms(outputs, terms)


def free_entropies(
    outputs: ChainOutputs, glm: Any, rises: Sequence[np.ndarray], known: Any = 0.0
) -> Columns:
    """Give f at the network and at each node, from the GLM's f and the rise of f in each stratum.
    `known` is the part of each of those gaps that the rises leave out."""
    gaps = known - np.cumsum(rises[::-1], axis=0)[::-1]
    free_entropy = Paired(glm, gaps[0])
    information = Paired(-normal_entropy(outputs.problem.student.noise)) - free_entropy
    columns = free_entropy.columns("free_entropy") | information.columns("mutual_information")
    inner = zip(outputs.layout.nodes, gaps[1:], strict=True)
    return columns | {detail(node.name, "free_entropy"): glm + gap for node, gap in inner}


def node_terms(outputs: ChainOutputs, at: Callable[[Replicas, Stage], Columns]) -> Columns:
    """Give df/dt and its terms `at` each node, which only some datasets sample."""
    columns = Columns()
    for node in outputs.layout.nodes:
        found = outputs.padded(at(outputs.of(MAIN, node), node), outputs.rows[MAIN, node])
        columns |= {detail(node.name, name): values for name, values in found.items()}
    return columns


def path_rise(replicas: Replicas, points: Points, coefficients: list[float] | None) -> np.ndarray:
    """Integrate df/dθ over one stratum, less any control variates."""
    slope, design = path_slope(replicas, points.t)
    return points.weight * (slope - design @ coefficients if coefficients else slope)


def path_slope(replicas: Replicas, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give df/dθ = (1/n) Σ_μ Cov(r_μ, f′(s_μ) ∂s_μ/∂θ), and any control variates.

    That is −A₁ + A₂ + A₃ + B. Though B is 0 on average, keeping it makes a posterior covariance
    of the sum, which varies far less between datasets.
    """
    rates = np.column_stack([-np.sqrt(t), np.sqrt(1 - t), np.sqrt(1 - t)])
    work = np.sum(rates * replicas.mean("work"), axis=1)
    slope = work - np.sum(rates * _overlaps(replicas), axis=1)
    if "turn" not in replicas.teacher:
        return slope, np.empty((len(t), 0))
    # The control variates are B in θ, Stein's, and the size of a.
    n, (turn_work, size) = replicas.teacher["forces"].shape[-1], replicas.mean("path_means").T
    turn = turn_work - replicas.product("residual", "turn") / n
    stein = replicas.product("forces", "stein") / n
    return slope + turn, np.column_stack([work + turn_work, stein, size])


def terms(replicas: Replicas, node: Stage) -> Columns:
    """Give A₁, A₂, A₃, B and df/dt at a node. By parts in the noise, the A need no ln Z."""
    t = node.low
    A1, A2, A3 = (-_overlaps(replicas) / (2 * np.sqrt([1 - t, t, t]))).T
    B = term_b(replicas, t)
    return {"df_dt": -A1 + A2 + A3 + B, "A1": A1, "A2": A2, "A3": A3, "B": B}


def term_b(replicas: Replicas, t: float) -> np.ndarray:
    """B = (1/n) Σ_μ ⟨r_μ f′(s_μ) ∂s_μ/∂t⟩."""
    return replicas.mean("work") @ (np.array([-1, 1, 1]) / (2 * np.sqrt([1 - t, t, t])))


def _overlaps(replicas: Replicas) -> np.ndarray:
    """Give ⟨r⟩·⟨tangent⟩/n for each of the three parts of s."""
    return replicas.product("residual", "tangents") / replicas.teacher["residual"].shape[-1]


def fit_controls(
    model: Model, source: DatasetStream, layout: Layout, tuned: Mapping[Stage, Tuned]
) -> Coefficients:
    """The coefficients change little with t, so the strata's trials share one fit and no more
    chains are needed."""
    rows: list[np.ndarray] = []
    for stage in layout.path:
        trial = tuned[stage].trial
        points = stage.points(model, source.uniforms(stage, np.arange(len(trial.weight))))
        table = points.weight[:, None] * np.column_stack(path_slope(trial, points.t))
        rows.extend(table - table.mean(axis=0))
    needed = DATASETS_PER_COEFFICIENT * (len(rows[0]) - 1) if rows else 0
    if not 0 < needed <= len(rows) - len(layout.path):
        return {}
    table = np.array(rows)
    found = regress(table[:, 1:], table[:, 0])
    return {"path": {"slope": found.tolist()} if found.any() else {}}


def readers(problem: Problem) -> list[Partial]:
    # The control variates divide by each input's length, which a user's row may lack.
    model = problem.student
    controlled = model.simple and model.has_gradient and problem.law.kind != "rows"
    return [Partial(read), Partial(_read_between_ends)] if controlled else [Partial(read)]


def read(draw: Draw) -> Statistics:
    model = draw.model
    fit = model.moments(draw.s)[0]
    residual = model.shown(draw.data.y - fit) / model.noise
    tangents = jax.grad(lambda s: model.moments(s)[0].sum())(draw.s)[None] * draw.parts
    work = jnp.sum(residual[None] * tangents, axis=1) / model.count(len(fit))
    return {"fit": fit, "residual": residual, "tangents": tangents, "work": work}


@chains_only
def _read_between_ends(draw: Draw) -> Statistics:
    return only_where((draw.model.t > 0) & (draw.model.t < 1), partial(_read_controls, draw))


def _read_controls(draw: Draw, degree: int = 5) -> Statistics:
    """A Hermite series up to `degree` stands for the activation."""
    model, weights, s, (X, y, _) = draw.model, draw.weights, draw.s, draw.data
    sin, cos, a = jnp.sqrt(model.t), jnp.sqrt(1 - model.t), weights.a
    fit, slope = jax.jvp(lambda s: model.moments(s)[0], (s,), (jnp.ones_like(s),))
    forces = slope * (y - fit) / model.noise

    # Turning Wᵀa/|a| and v into each other keeps the prior, so it adds nothing to df/dθ on
    # average. The response scatters about ρ with a variance near 9ε/p, which limits the gain.
    speed = model.rho**2 / (model.rho**2 + 9 * model.epsilon / model.p)
    along_v = speed * cos * (X @ weights.v[: model.d])
    response = model.network.response(weights, X)
    turn = speed * sin * model.rho * (X @ weights.linear_part) - along_v * response

    # He_k(z) − He_(k−1)(z) ∂ℓ/∂z is Stein's identity for each unit's normalised input z.
    pulls = jax.vjp(lambda w: model.preoutput(w, X), weights)[1](forces)[0]
    directions = X / jnp.linalg.norm(X, axis=1, keepdims=True)
    z, pull = (jnp.einsum("pd,nd->pn", each, directions) for each in (weights.W, pulls.W))
    hermite = [jnp.ones_like(z), z]
    for k in range(1, degree):
        hermite.append(z * hermite[k] - k * hermite[k - 1])
    nodes, masses = hermite_rule(40)
    projections = np.polynomial.hermite_e.hermevander(nodes, degree).T * masses
    values = model.activation.function(model.gain * jnp.asarray(nodes, z.dtype))
    series = jnp.asarray(projections, z.dtype) @ values
    centred = {k: hermite[k] - hermite[k - 1] * pull for k in range(1, degree + 1)}
    degrees = range(2, degree + 1)
    units = sum(series[k] / math.factorial(k) * centred[k] for k in degrees)
    slopes = sum(series[k] / math.factorial(k - 1) * centred[k - 1] for k in degrees)
    network = sin * (a @ units) + along_v * (a**2 @ slopes) / jnp.linalg.norm(a)
    glm = cos * jnp.sqrt(model.epsilon) * (weights.xi - pulls.xi)
    size = (jnp.mean(a**2) - 1) * model.learns_last_layer
    return {
        "forces": forces,
        "turn": slope * turn,
        "stein": glm - network / math.sqrt(model.p),
        "path_means": jnp.stack([jnp.mean(forces * turn), sin * cos * size]),
    }
