"""From one dataset to its posterior's predictions, for `sample` and for `train` on a table."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import chdtri

from bnn_equiv.commands.preparation import Loader
from bnn_equiv.commands.sample import experiments
from bnn_equiv.commands.sample.chains import FEWEST_POINTWISE, Sampled
from bnn_equiv.commands.sample.dataset import Fitting, Span, pays
from bnn_equiv.commands.sample.inference import Inference, Piloted, SelfTuned
from bnn_equiv.config.errors import refuse
from bnn_equiv.data.units import far_rows, scale_warnings
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.execution.hardware import host_memory
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.host import evaluate
from bnn_equiv.numerics.quadrature import fine_rule
from bnn_equiv.results.forecast import Forecast
from bnn_equiv.runs.context import Run
from bnn_equiv.sampling.summary import Statistics


class Fitted(NamedTuple):
    sampled: Sampled
    forecast: Forecast
    inference: Inference
    findings: list[Finding]


def check_table_chains(job: Fitting, loader: Loader) -> None:
    """Refuse the chains on the user's table, in the span of its rows if they will move there."""
    problem = experiments.watching(job, len(_rows_to_span(job)))
    loader.check_chains(job.config.model_copy(update={"chains": None}), problem)


def begin(run: Run, job: Fitting) -> list[str]:
    """Give the cautions about the data, and show them at once: the user may want to stop."""
    dataset, model, notes = job.dataset, job.problem.student, list[str]()
    table, queries, units = dataset.training, dataset.queries, dataset.units
    if job.config.data is not None:
        how = {"scalable": model.linear, "common": job.config.common_scale}
        notes += scale_warnings(table, units, *_label_moments(model), **how)
        notes += far_rows(table, queries, units)
    notes += dict.fromkeys([*table.notes, *queries.notes, *job.problem.law.notes])
    for text in notes:
        run.progress.warn(text)
    return notes


def _label_moments(model: Model) -> tuple[float, float]:
    """Give the mean and the spread of the model's own labels."""
    z, w = fine_rule()
    s = model.glm.offset + math.sqrt(model.signal) * z
    means, variances = evaluate(lambda s: jnp.stack(model.moments(s)), s)
    return round(w @ means, 12) + 0.0, math.sqrt(w @ (variances + (means - w @ means) ** 2))


def fit(run: Run, job: Fitting, earlier: Mapping[str, Any]) -> Fitted:
    """Sample the posterior. `earlier` is the plan of any stored run that this one goes on from."""
    config, dataset, state = job.config, job.dataset, run.state
    if not run.resumed and len(rows := _rows_to_span(job)):
        state["span"] = Span.of(dataset.inputs(rows)).basis
    if "span" in state:  # A run keeps the basis that it began with.
        job = replace(job, dataset=(dataset := replace(dataset, span=Span(state["span"]))))
    inference = (SelfTuned if config.auto else Piloted)(run, job, earlier)
    _check_room(job, inference.chains)
    sampled = _in_all_inputs(inference.infer(), job)
    model = job.problem.student.with_noise(sampled.draws["noise"].mean())
    forecast = Forecast(model, dataset.units, dataset.queries, sampled.predictions, sampled.tallies)
    findings, of_table = list(inference.findings), config.data is not None
    if of_table and inference.model.linear and inference.model.t == 0:
        findings += _misfit(sampled.draws, dataset.X, dataset.y, free=bool(config.auto))
    return Fitted(sampled, forecast, inference, findings + forecast.faults(of_table=of_table))


def _check_room(job: Fitting, chains: int) -> None:
    """Refuse more draws than the host can hold. Only those that are stored have all inputs."""
    model, moving = job.problem.student, experiments.watching(job).student
    weights = job.config.keep_weights * model.unknowns(model.p) + chains * moving.unknowns(model.p)
    rows = 600 * len(job.dataset.queries.x) + 80 * FEWEST_POINTWISE * len(job.dataset.y)
    reason = "the memory cannot hold this many draws of the weights and the predictions"
    refuse(32 * weights + chains * rows > host_memory(), reason, "keep_weights", "chains", "p")


def _rows_to_span(job: Fitting) -> np.ndarray:
    """Give a wide table's rows, and the watched ones, whose draws are stored together. Observables
    and a given start need all weights, and a variance for each input favours the inputs' axes."""
    config, dataset = job.config, job.dataset
    of_axes = config.ranks_inputs or (config.auto and config.student_model == "glm")
    if config.data is None or config.observables or config.given or of_axes:
        return dataset.training.x[:0]
    watched = 0 if config.predict is None else experiments.WATCHED_ROWS
    rows = np.vstack([dataset.training.x, dataset.queries.x[:watched]])
    return rows if pays(job.problem.student, len(rows)) else rows[:0]


def _in_all_inputs(sampled: Sampled, job: Fitting) -> Sampled:
    """The weights outside any span are drawn from their prior, for the stored ones and the norm."""
    if not (span := job.dataset.span):
        return sampled
    model, rng = job.problem.student, np.random.default_rng(job.config.seed)
    every, kept = (x.unknowns(job.problem.n) for x in (model, experiments.watching(job).student))
    norms = sampled.draws["norm"]
    norms = (kept * norms + rng.chisquare(every - kept, norms.shape)) / every
    sd = float(model.network.layers[0].scale)
    weights = sampled.weights and span.weights(sampled.weights, rng, sd)
    return sampled._replace(draws=sampled.draws | {"norm": norms}, weights=weights)


def _misfit(draws: Statistics, X: np.ndarray, y: np.ndarray, *, free: bool) -> Iterator[Finding]:
    """For the identity readout. A model that suits the labels misses them by about the noise, and
    if it is `free` to suit them, by no more than a linear regression does. It must miss by twice
    either to fail, and a false alarm has the chance 10⁻⁴."""
    n, d = X.shape
    missed, chance = np.mean(draws["loss"] * draws["noise"]), chdtri(n, 1e-4) / n
    if (ratio := draws["loss"].mean()) > 2 * chance:
        yield alarm(
            f"The fit fails: its squared training error is {ratio:.3g} times the noise. Leave the "
            "noise and the variances to auto."
        )
    elif n > 2 * d + 30 and free:
        design = np.column_stack([X, np.ones(n)])
        linear = np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2) / (n - d - 1)
        if missed > 2 * chance * linear + 0.05 * y.var():
            yield alarm(
                "The fit fails: it misses the training labels by far more than linear regression "
                "does. Raise time_limit, or leave the model's options at their defaults."
            )
