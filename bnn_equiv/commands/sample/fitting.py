"""From one dataset to its posterior's predictions, for `sample` and for `train` on a table."""

import math
from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.commands.preparation import complete
from bnn_equiv.commands.sample import annealing
from bnn_equiv.commands.sample.chains import CHAINS, FEWEST_POINTWISE, Sampled
from bnn_equiv.commands.sample.dataset import Dataset, Span, pays
from bnn_equiv.commands.sample.inference import Inference
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import TEACHER
from bnn_equiv.estimators.evidence import GaussianEvidence
from bnn_equiv.estimators.experiment import Draw, Experiment, Labelled, position_of
from bnn_equiv.estimators.prediction import Networks
from bnn_equiv.execution.hardware import host_memory
from bnn_equiv.execution.resources import allocate
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Data, Model
from bnn_equiv.numerics.arrays import STATIC
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import Cases
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate, normal
from bnn_equiv.results.folder import earlier_result
from bnn_equiv.results.forecast import Forecast
from bnn_equiv.runs.context import Run
from bnn_equiv.sampling.driver import Start
from bnn_equiv.sampling.samplers import choose_sampler
from bnn_equiv.sampling.summary import Statistics

WATCHED_ROWS = 128
"""The first rows to predict on are also watched for convergence, and their draws are stored."""
LEAST_NOISE = 0.01
"""That `auto` chooses, as a share of Eφ²."""


class GivenDataset(Experiment):
    """Every case has the same dataset, and each draw's weights are among its statistics."""

    given: Labelled
    of_glm: bool = field(metadata=STATIC)
    layers: tuple[Array, ...] = ()
    """If there are any, chains that do not come from the prior start at these."""

    def prepare(self, case: Cases) -> Start:
        start = super().prepare(case)
        if not self.layers:
            return start
        posterior, (_, key, test_key, _) = start.target.posterior, case.keys()
        drawn = posterior.model.draw(key, self.problem.n)
        weights = posterior.model.starting_at(self.layers, drawn)
        return start._replace(position=position_of(posterior, weights, test_key))

    def dataset(self, drawn: Labelled) -> Labelled:
        return self.given

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        return [Partial(_read_glm if self.of_glm else _read_network)]


def _read_network(draw: Draw) -> Statistics:
    found, given = Networks.from_weights(draw.actual, of_glm=False).named(), draw.conditional
    return found | ({"a_mean": draw.model.network.last_sd * given.last_layer} if given else {})


def _read_glm(draw: Draw) -> Statistics:
    return _read_network(draw) | {"v": draw.weights.v}


class Fitted(NamedTuple):
    sampled: Sampled
    forecast: Forecast
    inference: Inference
    observables: tuple[Observable, ...]

    @property
    def plan(self) -> dict[str, Any]:
        sampler = self.inference.sampler
        name = choose_sampler(self.inference.config, sampler.problem.student)
        return {
            "sampler": name,
            "precision": sampler.executor.hardware.precision,
        } | self.inference.plan


def prepared(run: Run, config: SampleConfig, model: Model, dataset: Dataset) -> Dataset:
    """Give the dataset as the chains will see it, if the memory can hold their draws."""
    dataset = _spanned(run, config, model, dataset)
    _check_room(config, model, dataset)
    return dataset


def with_best_noise(
    run: Run, config: SampleConfig, problem: Problem, dataset: Dataset
) -> tuple[Problem, dict[str, Estimate], list[str]]:
    """Give the problem the noise with the largest evidence of the GLM. Also give that noise in the
    user's units, and any warning about it."""
    lowest = LEAST_NOISE * problem.student.signal

    def best() -> float:
        if problem.student.linear:
            return GaussianEvidence(problem.student, dataset.X, dataset.y).best_noise(lowest)
        sampler = _sampler(run, config, experiment_of(config, problem, dataset), dataset)
        sampler.prepare_for(annealing.TRIED_RUNS // sampler.costs.chains)
        return annealing.best_noise(run, sampler, config, lowest)

    earlier_result(config.out, run.identity, overwrite=True)
    noise = run.checkpointer.once("noise", best)
    note = (
        f"The GLM's evidence favours less noise than auto allows, {noise:.2g}. "
        "That is used; give noise yourself to go lower."
    )
    unit = dataset.units.noise_unit(problem.student.channel.outcomes)
    problem = replace(problem, student=problem.student.with_noise(noise))
    return problem, {"noise": normal(noise * unit, 0.0)}, [note] if noise == lowest else []


def fit(
    run: Run, config: SampleConfig, problem: Problem, dataset: Dataset, earlier: Mapping[str, Any]
) -> Fitted:
    """Sample the posterior. `earlier` is the plan of any stored run that this one goes on from."""
    experiment = experiment_of(config, problem, dataset)
    sampler = _sampler(run, config, experiment, dataset)
    inference, model = Inference(run, sampler, config, dataset, earlier), problem.student
    sampled = _in_all_inputs(inference.infer(), config, model, dataset)
    forecast = Forecast(model, dataset.units, dataset.queries, sampled.predictions, sampled.tallies)
    return Fitted(sampled, forecast, inference, experiment.observables)


def experiment_of(config: SampleConfig, problem: Problem, dataset: Dataset) -> GivenDataset:
    watched = dataset.inputs(dataset.queries.x[:WATCHED_ROWS])
    if dataset.span:
        problem = replace(problem, student=dataset.span.reduced(problem.student))
    # The dataset is drawn already.
    problem = replace(problem, test_points=len(watched), law=Inputs(digests=problem.law.digests))
    given = Labelled(Data._make([dataset.X, dataset.y, watched]), dataset.teacher, dataset.hints)
    layers = _first_layers(config, problem, dataset)
    return complete(config, GivenDataset(problem, given, config.student_model == "glm", layers))


def _first_layers(config: SampleConfig, problem: Problem, dataset: Dataset) -> tuple[Array, ...]:
    """Chains start at a matched teacher unasked, but at any other only if it is named."""
    if config.mismatched and TEACHER in config.starts and dataset.teacher:
        return problem.labeller.actual(dataset.teacher).layers
    return config.given_layers


def _sampler(run: Run, config: SampleConfig, experiment: Experiment, dataset: Dataset) -> Sampler:
    model, chains = experiment.problem.student, config.chains or CHAINS
    # The data may be far from the Gaussian inputs and the labels that the model expects.
    largest = max(model.rho**2 * np.linalg.norm(dataset.X, 2) ** 2, np.mean(dataset.y**2))
    in_pairs = config.model_copy(update={"chains": None})
    resources = allocate(in_pairs, experiment.problem, largest=largest, cases=math.ceil(chains / 2))
    return Sampler(experiment, resources, run)


def _check_room(config: SampleConfig, model: Model, dataset: Dataset) -> None:
    """Refuse more draws than the host can hold. Only those that are stored have all inputs."""
    chains, moving = config.chains or CHAINS, dataset.span.reduced(model) if dataset.span else model
    weights = config.keep_weights * model.unknowns(model.p) + chains * moving.unknowns(model.p)
    rows = 600 * len(dataset.queries.x) + 80 * FEWEST_POINTWISE * len(dataset.y)
    if 32 * weights + chains * rows > host_memory():
        reason = "the memory cannot hold this many draws of the weights and the predictions"
        raise ConfigError(reason, "keep_weights", "chains", "p")


def _spanned(run: Run, config: SampleConfig, model: Model, dataset: Dataset) -> Dataset:
    """Move a wide table to the span of its rows and of the watched ones, whose draws are stored
    together. Observables and a given start need all weights, and a run keeps the basis that it
    began with."""
    state, rows = run.checkpointer.state, dataset.training.x
    whole = config.observables or config.given_layers
    if config.data is not None and not (whole or state.keys() - {"stamp"} or run.journal):
        if config.predict is not None:
            rows = np.vstack([rows, dataset.queries.x[:WATCHED_ROWS]])
        if pays(model, len(rows)):
            state["span"] = Span.of(dataset.inputs(rows)).basis
    return replace(dataset, span=Span(state["span"])) if "span" in state else dataset


def _in_all_inputs(
    sampled: Sampled, config: SampleConfig, model: Model, dataset: Dataset
) -> Sampled:
    if dataset.span is None:
        return sampled
    rng = np.random.default_rng(config.seed)
    norms = dataset.span.norms(sampled.draws["norm"], model, len(dataset.y), rng)
    sd = math.sqrt(config.prior_variances[0])
    weights = sampled.weights and dataset.span.weights(sampled.weights, rng, sd)
    return sampled._replace(draws=sampled.draws | {"norm": norms}, weights=weights)
