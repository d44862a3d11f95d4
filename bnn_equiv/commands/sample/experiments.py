"""The device's side of `sample`: the posterior of one dataset, and what is read from its draws."""

import math
from dataclasses import field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.commands.sample.dataset import Fitting, narrowed
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import TEACHER, Given
from bnn_equiv.estimators.experiment import CaseTarget, Draw, Experiment, Labelled, position_of
from bnn_equiv.estimators.prediction import named_weights
from bnn_equiv.execution.resources import Resources, allocate, choose_form
from bnn_equiv.model.channels import IDENTITY, Probit
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import GLM, Data, Model, Weights
from bnn_equiv.numerics.arrays import STATIC, normals
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.posteriors.hierarchical import INPUT_SCALE, Hierarchical, hyperprior
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import Cases
from bnn_equiv.problems.problem import Problem
from bnn_equiv.sampling.driver import Start
from bnn_equiv.sampling.summary import Statistics

WATCHED_ROWS = 128
"""The first rows to predict on are also watched for convergence, and their draws are stored."""


class GivenDataset(Experiment):
    """Every case has the same dataset, and each draw's weights are among its statistics."""

    given: Labelled
    of_glm: bool = field(metadata=STATIC)
    first: Given | Weights | None = None
    """If there are any, chains that do not come from the prior start at these."""

    def prepare(self, case: Cases) -> Start:
        start = super().prepare(case)
        if not self.first:
            return start
        posterior, (_, key, test_key, _) = start.target.posterior, case.keys()
        drawn = posterior.model.draw(key, self.problem.n)
        weights = posterior.model.starting_at(self.first, drawn)
        return start._replace(position=position_of(posterior, weights, test_key))

    def dataset(self, drawn: Labelled) -> Labelled:
        return self.given

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        return [Partial(_read_glm if self.of_glm else _read_weights)]


def _read_weights(draw: Draw, *, of_glm: bool = False) -> Statistics:
    weights, given = draw.weights, draw.conditional
    smooth = weights._replace(layers=(*weights.layers[:-1], given.last_layer)) if given else weights
    return named_weights(draw.actual, draw.model.actual(smooth), of_glm=of_glm)


def _read_glm(draw: Draw) -> Statistics:
    return _read_weights(draw, of_glm=True)


def _read_unit(draw: Draw) -> Statistics:
    """Read the GLM's weights from those of its `linear_unit`."""
    W, a = draw.actual.layers
    W, b = (W, None) if draw.model.glm.intercept is None else (W[:, :-1], W[0, -1])
    return named_weights(Weights((W, a), W[0], a[:0], b=b), of_glm=True)


class SampledVariances(Experiment):
    """The same for a hierarchical posterior. Its chains have no teacher, and so no reference."""

    posterior: Hierarchical
    of_glm: bool = field(metadata=STATIC)
    first: Given | None = None

    def prepare(self, case: Cases) -> Start:
        posterior, (_, key, _, chain_key) = self.posterior, case.keys()
        readers = [Partial(_read_unit if self.of_glm else _read_weights)]
        target = _WithVariances(posterior, readers, None, jnp.ones(()), self.observables)

        def origin(key: Array, from_prior: Array) -> tuple[Array, None]:
            (drawn,), plain = normals(key, (posterior.size,)), posterior.given(posterior.first)
            weights = posterior.model.draw(key, len(posterior.data.y))
            weights = posterior.model.starting_at(self.first, weights) if self.first else weights
            start = jnp.append(plain.pack(weights), posterior.first)
            return jnp.where(from_prior, drawn, start), None

        nowhere = jnp.zeros(posterior.size)
        like = jax.tree.map(jnp.zeros_like, jax.eval_shape(target.read, key, nowhere))
        return Start(target, chain_key, nowhere, like, origin)


class _WithVariances(CaseTarget):
    posterior: Hierarchical

    def read(self, key: Array, q: Array) -> Statistics:
        u, z = self.posterior.split(q)
        plain, sds = self.posterior.given(z), self.posterior.sds(z)
        found = CaseTarget(plain, self.readers, None, self.weight, self.observables).read(key, u)
        return found | {"noise": sds.noise**2, "input_variance": sds.inputs**2}


def linear_unit(config: SampleConfig, model: Model) -> tuple[Model, np.ndarray]:
    """Give the GLM as a network of one linear unit, whose inputs are its `design`, and that
    network's hyperprior. Its variances are sampled where those of the network's first layer are,
    and are otherwise ρ² and μ₀². It has no ξ, but with ρ its ε joins a noise that is added to s."""
    weights, biases = config.ranks_inputs, config.sampled("bias_variance")[0]
    rho = 1.0 if weights else model.rho
    intercept = math.hypot(model.glm.intercept or 0, model.glm.offset)
    glm = GLM(rho, 0.0, model.glm.mean_square, 1.0 if biases and intercept else intercept or None)
    scales = [*[weights * INPUT_SCALE] * model.d, *[biases] * bool(intercept)]
    options = {"d": len(scales), "p": 1, "activation": "linear", "second_layer": "ones"}
    network = Model.from_config(ModelOptions().model_copy(update=options)).network
    adds = not weights and model.channel in (IDENTITY, Probit())
    unit = Model(network, glm, model.with_noise(model.noise + adds * model.epsilon).likelihood, 0.0)
    return unit, np.array([*scales, 0, 0, 0, hyperprior(config, model)[-1]])


def watching(job: Fitting, rank: int = 0) -> Problem:
    """Give the chains' problem, in the dataset's span or in one of this `rank`. They draw no
    inputs, and their test inputs are the first rows to predict on."""
    problem, span = job.problem, job.dataset.span
    rank = span.basis.shape[1] if span else rank
    rows = min(len(job.dataset.queries.x) or problem.test_points, WATCHED_ROWS)
    student = narrowed(problem.student, rank) if rank else problem.student
    law = Inputs(digests=problem.law.digests)
    return replace(problem, student=student, test_points=rows, law=law)


def as_given(job: Fitting) -> tuple[Experiment, Resources]:
    """Chains start at a matched teacher unasked, but at any other only if it is named. A case has
    two of them for the pilot to compare, however many the run has."""
    config, problem, dataset = job.config, watching(job), job.dataset
    model, data, teacher = problem.student, dataset.seen(problem.test_points), dataset.teacher
    named = config.mismatched and TEACHER in config.starts
    experiment = GivenDataset(
        problem,
        Labelled(data, teacher, dataset.hints),
        config.student_model == "glm",
        problem.labeller.actual(teacher) if named and teacher else config.given,
        form=choose_form(config, model),
        observables=job.observables,
    )
    # The data may be far from the Gaussian inputs and the labels that the model expects.
    largest = float(max(model.rho**2 * np.linalg.norm(data.X, 2) ** 2, np.mean(data.y**2)))
    paired, cases = config.model_copy(update={"chains": None}), math.ceil((config.chains or 2) / 2)
    return experiment, allocate(paired, problem, largest=largest, cases=cases)


def with_sampled_variances(job: Fitting, *, for_glm: bool = False) -> tuple[Experiment, Resources]:
    """They are for the chains, or else `for_glm`'s evidence."""
    config, problem, n = job.config, watching(job), len(job.dataset.y)
    model, (X, y, X_test) = problem.student, map(np.asarray, job.dataset.seen(problem.test_points))
    scales = hyperprior(config, model)
    if of_glm := for_glm or config.student_model == "glm":
        model, scales = linear_unit(config, model)
        X, X_test = (evaluate(model.glm.design, x) for x in (X, X_test))
    if for_glm and model.linear:
        # A rotation of the rows keeps a regression's evidence, and turns all but d + 1 into zeros.
        R = np.linalg.qr(np.column_stack([X, y])).R
        X, y, X_test = R[:, :-1], R[:, -1], X_test[:1]
    problem = replace(problem, student=model, n=len(y))
    _, costs, *_ = resources = allocate(config, problem, cases=config.chains)
    collapsed = costs.form == "collapsed" and model.learns_last_layer
    data = Data._make([X, y, X_test])
    posterior = Hierarchical(model, data, scales, collapsed, costs.block or 0, n - len(y))
    first, observed = (None, ()) if of_glm else (config.given, job.observables)
    return SampledVariances(problem, posterior, of_glm, first, observables=observed), resources
