"""The command `sample`."""

import math
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bnn_equiv.commands.sample import annealing, draws
from bnn_equiv.commands.sample.chains import CHAINS
from bnn_equiv.commands.sample.dataset import Dataset
from bnn_equiv.commands.sample.inference import Inference
from bnn_equiv.commands.sample.replay import replay
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import describe
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.data.read import read_training
from bnn_equiv.estimators.experiment import Experiment, Given
from bnn_equiv.estimators.glm_evidence import GaussianEvidence
from bnn_equiv.execution import hardware
from bnn_equiv.execution.engine import Engine
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Data
from bnn_equiv.problems.building import build_problem, load_law, sized
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.results.folder import earlier_result
from bnn_equiv.results.forecast import Forecast
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result, json_data
from bnn_equiv.runs import setup
from bnn_equiv.runs.checkpointer import Checkpointer, keeping
from bnn_equiv.runs.clock import Clock
from bnn_equiv.runs.environment import describe_environment
from bnn_equiv.runs.observables import check_names, observables_of
from bnn_equiv.runs.progress import Progress
from bnn_equiv.sampling.samplers import choose_form, choose_sampler

WATCHED_ROWS = 128
"""The first rows to predict on are also watched for convergence, and their draws are stored."""
LEAST_NOISE = 0.01
"""That `auto` chooses, as a share of Eφ²."""


def run(config: SampleConfig) -> Result:
    if config.stored is not None:
        return replay(config)
    clock = Clock()
    config, problem, dataset = load_dataset(config)
    experiment = _experiment(config, problem, dataset)
    with keeping(config, identify(config, experiment, dataset), clock) as checkpointer:
        return checkpointer.finish(
            _infer(config, experiment, dataset, clock, checkpointer), keep=True
        )


def _infer(
    config: SampleConfig,
    experiment: Experiment,
    dataset: Dataset,
    clock: Clock,
    checkpointer: Checkpointer,
) -> Result:
    model, chooses_noise = experiment.problem.student, config.noise == "auto"
    cautions = [*dataset.warnings(model), *load_law(config).notes]
    # Data of the wrong scale makes a slow run, which the user may want to stop.
    if not config.quiet:
        for text in cautions:
            print(f"warning: {text}", file=sys.stderr, flush=True)
    with closing(Progress(quiet=config.quiet)) as progress, threadpool_limits(1):
        if chooses_noise:
            earlier_result(config.out, Identity("sample", {}, {}), overwrite=True)
            choose = partial(
                _best_noise, config, experiment, dataset, clock, progress, checkpointer
            )
            model = replace(model, noise=checkpointer.once("noise", choose))
            config = config.model_copy(update={"noise": model.noise})
            experiment = _experiment(config, replace(experiment.problem, student=model), dataset)
            if model.noise == LEAST_NOISE * model.signal:
                cautions.append(
                    f"The GLM's evidence favours less noise than auto allows, {model.noise:.2g}. "
                    "That is used; give noise yourself to go lower."
                )
        engine = _engine(config, experiment, dataset)
        identity = identify(config, experiment, dataset)
        earlier = earlier_result(config.out, identity, overwrite=config.overwrite)
        checkpointer.watch(engine)
        clock.compile(engine.compile, progress)
        done = earlier.plan if earlier else {}
        inference = Inference(engine, config, dataset, clock, progress, checkpointer, done)
        walked = inference.run()

    forecast = Forecast(model, dataset.units, dataset.queries, walked.predictions)
    observables = engine.experiment.observables
    estimates = inference.estimates | forecast.scores | draws.averages(walked.draws, observables)
    if chooses_noise:
        estimates["noise"] = Estimate(model.noise * forecast.noise_unit, 0.0)
    alarms = [*inference.alarms, *forecast.alarms]
    plan = {"sampler": choose_sampler(config, model), "precision": engine.hardware.precision}
    groups = draws.chain_groups(walked.draws, dataset.units, observables)
    if walked.weights:
        of_glm = (config.teacher_model or config.student_model) == "glm"
        groups |= draws.weight_groups(
            walked.weights, dataset.training, dataset.units, dataset.teacher, of_glm=of_glm
        )
    return Result(
        command="sample",
        status="unreliable" if alarms else "ok",
        warnings=[*alarms, *cautions, *inference.cautions],
        estimates=estimates,
        path=[],
        theory={"rho": model.rho, "epsilon": model.epsilon},
        records=pd.DataFrame([{k: e.value for k, e in estimates.items()}]).rename_axis("dataset"),
        config=identity.config,
        plan=json_data(plan | inference.plan),
        diagnostics={"network": walked.diagnostics},
        timing=clock.timing(),
        environment=describe_environment(engine.hardware.device),
        fingerprints=identity.fingerprints,
        predictions=forecast.entries,
        draws=draws.tree(groups | forecast.groups),
    )


def load_dataset(config: SampleConfig) -> tuple[SampleConfig, Problem, Dataset]:
    table = None if config.data is None else read_training(config.data, config.target)
    config = sized(config) if table is None else config.sized(*table.x.shape)
    problem = build_problem(config.with_first_noise(), config.test_points)
    if table is not None:
        dataset = Dataset.of_table(config, problem.student, table)
        return config, replace(problem, teacher=None), dataset
    setup.allocate(
        config, problem
    )  # Sizes past the memory must be refused before anything is drawn.
    return config, problem, Dataset.of_teacher(config, problem)


def _best_noise(
    config: SampleConfig,
    experiment: Experiment,
    dataset: Dataset,
    clock: Clock,
    progress: Progress,
    checkpointer: Checkpointer,
) -> float:
    model = experiment.problem.student
    lowest = LEAST_NOISE * model.signal
    if model.linear:
        return GaussianEvidence(model, dataset.X, dataset.y).best_noise(lowest)
    engine = _engine(config, experiment, dataset)
    checkpointer.watch(engine)
    clock.compile(engine.compile, progress)
    show = partial(progress.show, "choosing noise")
    return annealing.best_noise(engine, config, checkpointer, lowest, show)


def _experiment(config: SampleConfig, problem: Problem, dataset: Dataset) -> Experiment:
    watched = dataset.units.inputs(dataset.queries.x[:WATCHED_ROWS])
    check_names(config)
    # The dataset is drawn already.
    problem = replace(problem, test_points=len(watched), law=Inputs(digests=problem.law.digests))
    given = Given(Data._make([dataset.X, dataset.y, watched]), dataset.teacher, dataset.hints)
    form = choose_form(config, problem.student)
    observables = observables_of(config, problem)
    return Experiment(form, observables, problem, None, given, config.student_model == "glm")


def _engine(config: SampleConfig, experiment: Experiment, dataset: Dataset) -> Engine:
    model, chains = experiment.problem.student, config.chains or CHAINS
    # The data may be far from the Gaussian inputs and the labels that the model expects.
    largest = max(model.rho**2 * np.linalg.norm(dataset.X, 2) ** 2, np.mean(dataset.y**2))
    in_pairs = config.model_copy(update={"chains": None})
    resources = setup.allocate(
        in_pairs, experiment.problem, largest=largest, cases=math.ceil(chains / 2)
    )
    kept = 8 * (4 * config.keep_weights + 4 * chains) * (model.unknowns(0) + model.p)
    if kept + 200 * chains * len(dataset.queries.x) > hardware.host_memory():
        reason = "the memory cannot hold this many draws of the weights and the predictions"
        raise ConfigError(reason, "keep_weights", "chains")
    return Engine(experiment, *resources)


def identify(config: SampleConfig, experiment: Experiment, dataset: Dataset) -> Identity:
    return Identity("sample", describe(config), experiment.fingerprints | dataset.digests(config))
