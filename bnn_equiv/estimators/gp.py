"""The estimator `gp`, for the identity readout and one hidden layer.

The Gaussian process with the model's own covariance needs only inputs, and is averaged over many
sets of them. The remainder needs chains, but is quadratic in δ, the small difference between the
posterior's means and the process's. Each draw gives, from its hidden layers:

    delta    (d + n,)  the residual less the process's, as `_whitened` gives it
    monitor  (test,)   the prediction less the process's
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.config.errors import ConfigError, refuse
from bnn_equiv.estimators import path
from bnn_equiv.estimators.errors import bayes_and_gibbs, exact_glm
from bnn_equiv.estimators.estimator import ChainOutputs, Copies, Estimator
from bnn_equiv.estimators.experiment import Draw, chains_only
from bnn_equiv.estimators.plan import Calibration, Layout, PilotState, Plan
from bnn_equiv.estimators.process import (
    MOST_SAMPLES,
    Process,
    glm_operations,
    measure_glm,
    measure_inputs,
)
from bnn_equiv.estimators.reduction import Load, Paired, regress, ridge, squared_mean
from bnn_equiv.execution.costs import OVERHEAD, Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.kernels import KernelTable, kernel_table, network_moments, path_moments
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import normals, only_where
from bnn_equiv.numerics.special import ndtr
from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream, Points, Stage
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns
from bnn_equiv.sampling.summary import Replicas, Statistics

GLM_OPERATIONS, GLM_SETS = 1e8, (8, 512)
"""A record spends this much on the GLM's own input sets, if it buys a number in this range."""


class InputSets(NamedTuple):
    """What sets of inputs measured, with the axes (set, dataset)."""

    values: Columns
    controls: np.ndarray

    def fit(self) -> dict[str, list[float]]:
        return {name: regress(self.controls[0], x[0]).tolist() for name, x in self.values.items()}

    def means(self, fit: Mapping[str, list[float]]) -> Columns:
        return {name: (x - self.controls @ fit[name]).mean(0) for name, x in self.values.items()}


class GaussianProcess(Estimator):
    name, plain = "gp", False
    per_sample = *path.PER_SAMPLE, "delta", "delta_controls"
    table: KernelTable

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        usual = problem.matched and problem.student.linear and problem.n <= MOST_SAMPLES
        return usual and kernel_table(problem.student, problem.n, problem.law) is not None

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        model = problem.student
        reason = "gp needs the identity readout without flips; use auto"
        refuse(not model.linear, reason, "estimator", "flip" if model.flips else "readout")
        cls.require_matched(problem)
        model.prior.require_gaussian(cls.name, "estimator")
        if (table := kernel_table(model, problem.n, problem.law)) is not None:
            return cls(problem, table)
        where = "at this d, gain and noise" if problem.law.standard else "on these inputs"
        reason = f"gp cannot compute this activation's kernel accurately enough {where}"
        reason = "gp needs one hidden layer, as no deeper kernel is exact" if model.deep else reason
        raise ConfigError(f"{reason}; use general", "estimator")

    def default_nodes(self) -> int:
        return path.default_nodes(self.problem.student)

    def layout(self, nodes: int | None) -> Layout:
        return path.with_path(Layout(checks_all=False), self.problem.student, nodes)

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        """The remainder shrinks with size, so its variance is soon mostly the product of two
        chains' noises. That falls as 1/draws², so long chains are cheaper than more datasets, up
        to a cap that keeps the records many."""
        size = min(self.problem.student.d, self.problem.student.p)
        wanted = max(24, 0.5 * size) if stage == NETWORK else max(10, 0.4 * size)
        return (min(wanted, 64),) * 2

    def costs(self, costs: Costs) -> Costs:
        rows = costs.n + costs.test_points
        return replace(costs, conditions=True, extra_entries=rows * (10 * costs.n + 200))

    def operations(self, costs: Costs, plan: Plan) -> float:
        sets = plan.input_sets + (plan.t_nodes or 0)
        glm = GLM_OPERATIONS * bool(self._glm_sets)
        return super().operations(costs, plan) + sets * _input_set_operations(costs) + glm

    @property
    def _glm_sets(self) -> int:
        """Count the input sets over which a record averages the GLM, where that has no closed form.
        With little noise, rare ill-conditioned sets carry most of its error."""
        count, (fewest, most) = int(GLM_OPERATIONS / glm_operations(self.problem)), GLM_SETS
        return 0 if self.problem.law.standard or count < fewest else min(count, most)

    def programs(self) -> Mapping[str, Callable[[Any, Cases], Any]]:
        glm = {"glm": GaussianProcess._measure_glm} if self._glm_sets else {}
        return {"inputs": GaussianProcess._measure_inputs} | glm

    def _measure_glm(self, case: Cases) -> dict[str, Array]:
        problem = self.problem.at(case.t, case.noise)
        return jax.tree.map(jnp.mean, measure_glm(problem, case.keys()[2], self._glm_sets))

    def _measure_inputs(self, case: Cases) -> dict[str, Array]:
        # Unlike the first key, the second is the stage's own.
        problem, X, X_test = self.inputs(case, case.keys()[1])
        return measure_inputs(problem.student, self.table, X, X_test)

    def choose_teacher(
        self, problem: Problem, key: Array, X: Array, X_test: Array
    ) -> tuple[Array, Array, Any]:
        """Sample teachers by importance, which spends the chains on the datasets that matter most.

        The remainder comes largely from rare teachers whose labels are unusually large or small. A
        short run that met none would report too small a value and too small an error. So a case
        draws many teachers, which is cheap, takes one, and weights it by 1/(chance × candidates).
        The chances depend on the labels alone, so that teacher is still a draw from its posterior.
        """
        model, inputs, n = problem.student, jnp.concatenate([X, X_test]), len(X)
        network = network_moments(model, self.table, inputs, n)
        process = Process.build(path_moments(model, network, inputs), model.noise, model.observed)
        size, expensive = min(model.d, model.p), n * model.d * model.p > 5e8
        candidates = 32 if expensive else min(max(2 * size, 32), 128)
        keys = jax.random.split(key, candidates + 1)
        labels = jax.lax.map(lambda key: problem.label(key, X)[0], keys[1:])
        residuals = process.factor.solve(model.shown(labels - process.prior.mean[None, :n]).T)

        # rᵀK r says how far the labels pull the network's scale, and δ is roughly in proportion.
        pull = jnp.sum(residuals * (network.covariance[:n] @ residuals), axis=0)
        surprise = (pull - pull.mean()) ** 2
        shares = jnp.where(surprise.sum() > 0, surprise / surprise.sum(), 1 / candidates)
        # Half of the chance is spread evenly, so that no weight exceeds 2. A large model's labels
        # foretell more, and on the path a quarter is enough.
        trusted = model.learns_last_layer and model.simple and size >= 32
        even = 0.5 / (1 + trusted * (model.t > 0))
        chances = even / candidates + (1 - even) * shares

        uniform = ndtr(normals(keys[0], ())[0])
        chosen = jnp.sum(jnp.cumsum(chances)[:-1] < uniform)
        return keys[1 + chosen], 1 / (candidates * chances[chosen]), process

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        prior, data, n = context.prior, posterior.data, self.problem.n
        residual = context.factor.solve(posterior.model.shown(data.y - prior.mean[:n]))
        prediction = prior.mean[n:] + prior.covariance[n:] @ residual
        centre = Centre(residual, prediction, context.precision, context.gains)
        spare = None if isinstance(posterior, Collapsed) else Collapsed.build(posterior.model, data)
        return [Partial(path.read), Partial(_read, centre, spare)]

    def calibrate(self, sampler: Sampler, pilot: PilotState) -> Calibration:
        """Besides the coefficients, it shares the work between chains and input sets as Neyman's
        allocation would."""
        source, layout, tuned, *_ = pilot
        (tuning, trial), set_cost = tuned[NETWORK], _input_set_operations(sampler.costs)
        indices = np.arange(int(np.clip(2e9 / set_cost, 24, 128)))
        wanted = dict.fromkeys([NETWORK, *layout.nodes], (indices, 1))
        measured = self._input_sets(sampler, "inputs", source, wanted)
        found = {x.name: each.fit() for x, each in measured.items()}
        found |= {x.name: {"delta": fit_controls(tuned[x].trial, "delta")} for x in layout.path}
        monitor = found[NETWORK.name]["monitor"] = fit_controls(trial, "monitor")
        for node, stratum in zip(layout.nodes, layout.path, strict=False):
            found[node.name] |= found[stratum.name]

        # The trial's chains were shorter than the run's will be.
        shortness = min(trial.schedule.draws / tuning.draws, 1)
        chain_cost = sampler.costs.chains_of(tuning.schedule())
        chains = Load(in_error(trial, monitor).var(ddof=1) * shortness, chain_cost)
        if not 0 < chains.variance < math.inf:
            return Calibration(found, 1)
        gaps = measured[NETWORK].means(found[NETWORK.name])["error_gap"]
        one_set = Load(np.nan_to_num(gaps.var(ddof=1)), set_cost)
        sets = one_set.copies_beside(chains)
        # The plain estimator's gap would need chains for the GLM too.
        excess = np.cov(trial.variance("prediction"), aweights=trial.weight, ddof=0)
        plain = Load(float(excess), 2 * chain_cost)
        return Calibration(found, sets, plain.outdoes(chains + one_set.repeated(sets)))

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        model, layout, chains = self.problem.student, outputs.layout, outputs.chains
        fits = outputs.plan.controls

        def averaged(program: str, counts: Mapping[Stage, int]) -> dict[Stage, Columns]:
            wanted = {stage: (outputs.indices, count) for stage, count in counts.items()}
            measured = self._input_sets(sampler, program, outputs.source, wanted)
            return {x: each.means(fits[x.name]) for x, each in measured.items()}

        counts = {NETWORK: outputs.plan.input_sets} | dict.fromkeys(layout.nodes, 1)
        process = averaged("inputs", counts)
        glm = self._known_means() | process[NETWORK]
        glm |= averaged("glm", {NETWORK: 1})[NETWORK] if self._glm_sets else {}
        rest = in_error(chains[NETWORK], fits[NETWORK.name]["monitor"])
        error = Paired(glm["glm_error"], process[NETWORK]["error_gap"] + rest)
        columns = bayes_and_gibbs(error, Paired(model.noise))
        if not layout.nodes:
            return columns

        def at_node(replicas: Replicas, node: Stage) -> Columns:
            own = {name: x[outputs.checked] for name, x in process[node].items()}
            return terms(replicas, node.low, model, own, fits[node.name]["delta"])

        deltas = {x: fits[x.name]["delta"] for x in layout.path}
        rises = [path_rise(chains[x], outputs.points(x), fit) for x, fit in deltas.items()]
        known = np.array([each["free_entropy_gap"] for each in process.values()])
        columns |= path.free_entropies(outputs, glm["glm_free_entropy"], rises, known)
        return columns | path.node_terms(outputs, at_node)

    def _input_sets(
        self, sampler: Sampler, program: str, source: DatasetStream, wanted: Copies
    ) -> dict[Stage, InputSets]:
        """The control variates are whatever has a known mean."""
        known, found = self._known_means(), {}
        for stage, values in self.measure(sampler, program, source, wanted, stride=10_000).items():
            controls = np.stack([values.pop(name) - mean for name, mean in known.items()], -1)
            found[stage] = InputSets(values, controls)
        return found

    def _known_means(self) -> dict[str, Any]:
        """Give the exact means of what each set of inputs measures, where they are known."""
        mean_square = float(self.problem.student.glm.mean_square)
        lengths = dict.fromkeys(("training_length", "test_length"), mean_square)
        if not self.problem.law.standard:
            return lengths
        glm = exact_glm(self.problem)
        return {"glm_error": glm.error, "glm_free_entropy": glm.free_entropy} | lengths


def _input_set_operations(costs: Costs) -> float:
    n, d, rows = costs.n, costs.d, costs.n + costs.test_points
    return 6 * OVERHEAD + rows * (4 * n * d + 200 * d + 1500 * n + 4 * n**2 + 3000)


def in_error(replicas: Replicas, coefficients: list[float]) -> np.ndarray:
    """Give the Bayes error less the process's: −(mean − mean_GP)² at the test inputs."""
    return -_squares(replicas, "monitor", coefficients).mean(axis=1)


def path_rise(replicas: Replicas, points: Points, coefficients: list[float]) -> np.ndarray:
    """Integrate the remainder of df/dt, −δᵀC_GLM δ/(2n(1−t)), over one stratum."""
    tangent = np.sqrt(points.t / np.maximum(1 - points.t, 1e-12))
    return -points.weight * 2 * tangent * _squares(replicas, "delta", coefficients).sum(axis=1)


def terms(
    replicas: Replicas, t: float, model: Model, process: Columns, coefficients: list[float]
) -> Columns:
    """Give A₁, A₂, A₃, B and df/dt at a node, from E⟨r⟩⟨r⟩ᵀ = C_t⁻¹ + E δδᵀ."""
    squares = _squares(replicas, "delta", coefficients)
    signal, own = (x.sum(axis=1) for x in np.split(squares, model.glm_shape, axis=1))
    slope = process["slope"] - (signal + own) / (1 - t)
    A2 = process["A2"] - signal
    A3 = process["A3"] - own * model.epsilon / (model.epsilon + model.noise)
    B = replicas.weight * path.term_b(replicas, t)
    return {"df_dt": slope, "A1": A2 + A3 - slope, "A2": A2, "A3": A3, "B": B}


def _squares(replicas: Replicas, name: str, coefficients: list[float]) -> np.ndarray:
    """Estimate the squares of a statistic's posterior mean, times the dataset's weight."""
    return replicas.weight[:, None] * squared_mean(controlled_means(replicas, name, coefficients))


def controlled_means(replicas: Replicas, name: str, coefficients: list[float]) -> np.ndarray:
    """Give each chain's mean of the statistic, less its control variates."""
    means = replicas.summary.mean
    return means[name] - coefficients @ means[f"{name}_controls"] if coefficients else means[name]


def fit_controls(trial: Replicas, name: str) -> list[float]:
    """Regress the statistic `name` on its control variates. Every draw helps to measure that."""
    if f"{name}_moments" not in trial.teacher:
        return []
    moments = np.average(trial.mean(f"{name}_moments"), axis=0, weights=trial.weight**2)
    found = ridge(moments[:, 1:], moments[:, 0], penalty=1e-6)
    return found.tolist() if found.any() else []


class Centre(NamedTuple):
    """The Gaussian process on one dataset."""

    residual: Array
    prediction: Array
    precision: Array
    gains: Array


@chains_only
def _read(centre: Centre, spare: Collapsed | None, draw: Draw) -> Statistics:
    """`spare` is the collapsed posterior, if the chains sample another form."""
    collapsed, model, (X, _, X_test) = spare or draw.posterior, draw.model, draw.data
    assert isinstance(collapsed, Collapsed)
    q = collapsed.pack(draw.weights)
    given = draw.conditional or collapsed.given(q)
    own = {"monitor": collapsed.mean_labels(q, X_test, given) - centre.prediction}
    own["delta"] = _whitened(collapsed, given.residual - centre.residual)
    copies = partial(_copies, collapsed, centre, q, given.gradient)

    def with_moments(name: str, controls: Array) -> Statistics:
        moments = controls @ jnp.vstack([own[name], controls]).T
        return {f"{name}_controls": controls, f"{name}_moments": moments}

    def for_delta() -> Statistics:
        return with_moments("delta", _whitened(collapsed, copies(X) @ centre.precision))

    def for_monitor() -> Statistics:
        seen, new = jnp.split(copies(jnp.concatenate([X, X_test])), [len(X)], axis=1)
        return with_moments("monitor", new - seen @ centre.gains.T)

    # In a smaller model the control variates save little variance, and skew the records.
    if model.has_gradient and model.simple and min(model.d, model.p) >= 16:
        return own | only_where(model.t > 0, for_delta) | only_where(model.t == 0, for_monitor)
    return own


def _copies(posterior: Collapsed, centre: Centre, q: Array, slope: Array, rows: Array) -> Array:
    """Give four control variates at `rows`, which begin with the training inputs.

    They have the posterior mean 0, and follow the chains' noise. To first order that is linear in
    (K_W − K_GP) r_GP = Σ_i φ(w_i·x) φ(Xw_i)·r_GP/p − its mean. Stein's identity,
    E[χ·(W − ∇ℓ) − div χ] = 0, copies the linear and the cubic part of each factor.
    `slope` is ∂ℓ/∂F.
    """
    model, X, r = posterior.model, posterior.data.X, centre.residual
    (W,), n = posterior.hidden(q), len(r)
    score = W - jax.vjp(lambda q: posterior.features(q, X), q)[1](slope)[0].reshape(W.shape)

    z, scores = (jnp.einsum("pd,nd->pn", each, rows) for each in (W, score))
    lengths, seen = jnp.sum(rows**2, axis=1)[None], z[:, :n]
    field = z**2 - lengths
    cubes = field * scores - 2 * lengths * z
    values, slopes = jax.jvp(
        lambda z: model.activation.function(model.gain * z), (seen,), (jnp.ones_like(seen),)
    )
    turning = jnp.einsum("pd,nd->pn", (slopes * r[None]) @ X, rows)
    cubic_here = (values @ r) @ cubes - jnp.sum(field * turning, axis=0)
    cubic_there = (cubes[:, :n] @ r) @ W - (field[:, :n].sum(axis=0) * r) @ X

    beta = r @ X
    linear = ((score @ beta) @ W + (W @ beta) @ score) / 2 - model.p * beta
    # The score overstates the directions that the labels pin down.
    loose = linear - model.rho**2 * (centre.precision @ (X @ linear)) @ X
    copies = jnp.vstack([jnp.stack([linear, loose, cubic_there]) @ rows.T, cubic_here])
    return (1 - model.t) / model.p * copies


def _whitened(posterior: Collapsed, delta: Array) -> Array:
    """A vector along the last axis whose square is δᵀC_GLM δ/2n."""
    model, X = posterior.model, posterior.data.X
    parts = [delta @ model.glm.design(X), jnp.sqrt(model.epsilon + model.noise) * delta]
    return jnp.concatenate(parts, axis=-1) / (2 * model.count(len(X))) ** 0.5
