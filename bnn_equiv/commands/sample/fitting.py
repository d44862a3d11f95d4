"""From one dataset to its posterior's predictions, for `sample` and for `train` on a table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from bnn_equiv.commands.preparation import FOR_ONE_RUN, Job, Loader, complete, fingerprints_of
from bnn_equiv.commands.sample import annealing
from bnn_equiv.commands.sample.chains import CHAINS, FEWEST_POINTWISE, Sampled
from bnn_equiv.commands.sample.dataset import Dataset, Span, narrowed, pays
from bnn_equiv.commands.sample.inference import Inference
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import TEACHER, Given
from bnn_equiv.estimators.evidence import GaussianEvidence
from bnn_equiv.estimators.experiment import Draw, Experiment, Labelled, position_of
from bnn_equiv.estimators.prediction import Networks
from bnn_equiv.execution.hardware import host_memory
from bnn_equiv.execution.resources import allocate
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import STATIC
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.building import load_law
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
    return Networks.from_weights(draw.actual, draw.model.actual(smooth), of_glm=of_glm).named()


def _read_glm(draw: Draw) -> Statistics:
    return _read_weights(draw, of_glm=True)


class Fitted(NamedTuple):
    sampled: Sampled
    forecast: Forecast
    inference: Inference

    @property
    def plan(self) -> dict[str, Any]:
        sampler = self.inference.sampler
        name = choose_sampler(self.inference.config, sampler.problem.student)
        return {
            "sampler": name,
            "precision": sampler.executor.hardware.precision,
        } | self.inference.plan


@dataclass(frozen=True)
class Fitting(Job):
    config: SampleConfig
    problem: Problem
    dataset: Dataset
    observables: tuple[Observable, ...] = ()


def check_table_chains(job: Fitting, loader: Loader) -> None:
    """Refuse the chains on the user's table, in the span of its rows if they will move there."""
    problem, rows = _watching(job.problem, job.dataset), _rows_to_span(job)
    if rows is not None:
        problem = replace(problem, student=narrowed(problem.student, len(rows)))
    loader.check_chains(_in_pairs(job.config), problem)


def observing(job: Fitting, loader: Loader) -> Fitting:
    """Give the job its observables, with their fingerprints."""
    observables = loader.observables(job.config, _watching(job.problem, job.dataset))
    known = job.fingerprints | fingerprints_of(job.problem, observables)
    return replace(job, observables=observables, fingerprints=known)


def begin(
    run: Run, job: Fitting, *, samples: bool = True
) -> tuple[Fitting, dict[str, Estimate], list[str]]:
    """Give the job with the dataset as its chains will see it, and with a number for the noise.
    Also give that noise in the user's units if `auto` chose it, and all cautions so far."""
    notes = [*job.dataset.warnings(job.problem.student), *load_law(job.config).notes]
    # Data of the wrong scale makes a slow run, which the user may want to stop.
    for text in notes:
        run.progress.warn(text)
    if samples:
        job = replace(job, dataset=_spanned(run, job))
        _check_room(job.config, job.problem.student, job.dataset)
    if job.config.noise != "auto":
        return job, {}, notes

    model, lowest = job.problem.student, LEAST_NOISE * job.problem.student.signal
    earlier_result(job.config.out, run.identity, overwrite=True)
    noise = run.checkpointer.once("noise", lambda: _best_noise(run, job, lowest))
    if noise == lowest:
        notes.append(
            f"The GLM's evidence favours less noise than auto allows, {noise:.2g}. "
            "That is used; give noise yourself to go lower."
        )
    config = job.config.model_copy(update={"noise": noise})
    problem = replace(job.problem, student=model.with_noise(noise))
    job = observing(replace(job, config=config, problem=problem), FOR_ONE_RUN)
    # The result is that of this noise, though the checkpoint stays that of `auto`.
    described = run.identity.config | {"noise": noise}
    run.identity = run.identity._replace(config=described, fingerprints=job.fingerprints)
    unit = job.dataset.units.noise_unit(model.channel.outcomes)
    return job, {"noise": normal(noise * unit, 0.0)}, notes


def _best_noise(run: Run, job: Fitting, lowest: float) -> float:
    """Find the noise with the largest evidence of the GLM."""
    model, dataset = job.problem.student, job.dataset
    if model.linear:
        return GaussianEvidence(model, dataset.X, dataset.y).best_noise(lowest)
    sampler = _sampler(run, job)
    run.compile(sampler.executor)
    return annealing.best_noise(run, sampler, job.config, lowest)


def fit(run: Run, job: Fitting, earlier: Mapping[str, Any]) -> Fitted:
    """Sample the posterior. `earlier` is the plan of any stored run that this one goes on from."""
    config, model, dataset = job.config, job.problem.student, job.dataset
    inference = Inference(run, _sampler(run, job), config, dataset, earlier)
    sampled = _in_all_inputs(inference.infer(), config, model, dataset)
    forecast = Forecast(model, dataset.units, dataset.queries, sampled.predictions, sampled.tallies)
    return Fitted(sampled, forecast, inference)


def _watching(problem: Problem, dataset: Dataset) -> Problem:
    """The chains draw no inputs, and their test inputs are the first rows to predict on."""
    rows = min(len(dataset.queries.x) or problem.test_points, WATCHED_ROWS)
    return replace(problem, test_points=rows, law=Inputs(digests=problem.law.digests))


def _experiment(job: Fitting) -> GivenDataset:
    config, dataset, problem = job.config, job.dataset, _watching(job.problem, job.dataset)
    if dataset.span:
        problem = replace(problem, student=dataset.span.reduced(problem.student))
    watched = dataset.inputs(dataset.queries.x[:WATCHED_ROWS])
    given = Labelled(Data._make([dataset.X, dataset.y, watched]), dataset.teacher, dataset.hints)
    first, of_glm = _first_weights(config, problem, dataset), config.student_model == "glm"
    return complete(config, GivenDataset(problem, given, of_glm, first), job.observables)


def _first_weights(
    config: SampleConfig, problem: Problem, dataset: Dataset
) -> Given | Weights | None:
    """Chains start at a matched teacher unasked, but at any other only if it is named."""
    if config.mismatched and TEACHER in config.starts and dataset.teacher:
        return problem.labeller.actual(dataset.teacher)
    return config.given


def _sampler(run: Run, job: Fitting) -> Sampler:
    experiment, dataset = _experiment(job), job.dataset
    model, cases = experiment.problem.student, math.ceil((job.config.chains or CHAINS) / 2)
    # The data may be far from the Gaussian inputs and the labels that the model expects.
    largest = max(model.rho**2 * np.linalg.norm(dataset.X, 2) ** 2, np.mean(dataset.y**2))
    resources = allocate(_in_pairs(job.config), experiment.problem, largest=largest, cases=cases)
    return Sampler(experiment, resources, run)


def _in_pairs(config: SampleConfig) -> SampleConfig:
    """A case has two chains, however many the run has."""
    return config.model_copy(update={"chains": None})


def _check_room(config: SampleConfig, model: Model, dataset: Dataset) -> None:
    """Refuse more draws than the host can hold. Only those that are stored have all inputs."""
    chains, moving = config.chains or CHAINS, dataset.span.reduced(model) if dataset.span else model
    weights = config.keep_weights * model.unknowns(model.p) + chains * moving.unknowns(model.p)
    rows = 600 * len(dataset.queries.x) + 80 * FEWEST_POINTWISE * len(dataset.y)
    if 32 * weights + chains * rows > host_memory():
        reason = "the memory cannot hold this many draws of the weights and the predictions"
        raise ConfigError(reason, "keep_weights", "chains", "p")


def _rows_to_span(job: Fitting) -> np.ndarray | None:
    """Give a wide table's rows, and the watched ones, whose draws are stored together. Observables
    and a given start need all weights."""
    config, dataset = job.config, job.dataset
    if config.data is None or config.observables or config.given:
        return None
    parts = [dataset.training.x]
    if config.predict is not None:
        parts.append(dataset.queries.x[:WATCHED_ROWS])
    return np.vstack(parts) if pays(job.problem.student, sum(map(len, parts))) else None


def _spanned(run: Run, job: Fitting) -> Dataset:
    """A run keeps the basis that it began with."""
    state, dataset = run.checkpointer.state, job.dataset
    if not run.checkpointer.resumed and (rows := _rows_to_span(job)) is not None:
        state["span"] = Span.of(dataset.inputs(rows)).basis
    return replace(dataset, span=Span(state["span"])) if "span" in state else dataset


def _in_all_inputs(
    sampled: Sampled, config: SampleConfig, model: Model, dataset: Dataset
) -> Sampled:
    if dataset.span is None:
        return sampled
    rng = np.random.default_rng(config.seed)
    norms = dataset.span.norms(sampled.draws["norm"], model, len(dataset.y), rng)
    sd = float(model.network.layers[0].scale)
    weights = sampled.weights and dataset.span.weights(sampled.weights, rng, sd)
    return sampled._replace(draws=sampled.draws | {"norm": norms}, weights=weights)
