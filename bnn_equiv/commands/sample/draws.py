"""The draws of `sample`, in the groups that ArviZ expects."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from jax import Array

from bnn_equiv.commands.sample.chains import Sampled, chains_by_start
from bnn_equiv.commands.sample.dataset import Fitting
from bnn_equiv.config.model import AUTO
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.diagnostics.biases import in_overlaps
from bnn_equiv.diagnostics.mixing import MIN_DRAWS
from bnn_equiv.estimators.prediction import log_density, named_weights, networks_in
from bnn_equiv.execution.compiler import host_program
from bnn_equiv.model.network import Model
from bnn_equiv.problems.observables import Observable
from bnn_equiv.records.averaging import Estimate, normal, widened
from bnn_equiv.sampling.summary import Statistics

Groups = dict[str, xr.Dataset]
_DRAW = ("chain", "draw")
_POINTWISE = (*_DRAW, "observation")
_REPLICATES = 7
"""This numbers the random stream of the replicated labels."""


def groups(job: Fitting, sampled: Sampled, moving: Model) -> Groups:
    """`moving` is the model that the chains had. Any named starts label the chains."""
    found = _of_chains(sampled.draws, job) | _of_labels(sampled.pointwise, moving, job)
    if starts := start_of_each(job.config):
        by_chain = {name: each for name, each in found.items() if "chain" in each.dims}
        found |= {name: x.assign_coords(start=("chain", starts)) for name, x in by_chain.items()}
    return found | (_of_weights(sampled.weights, job) if sampled.weights else {})


def start_of_each(config: SampleConfig) -> list[str]:
    """Give each chain's start, if the starts are named."""
    return [name for name, x in chains_by_start(config).items() for _ in range(x.start, x.stop)]


def _group(draws: Statistics, **variables: Any) -> xr.Dataset:
    """Some of ArviZ's plots need a coordinate on every axis."""
    stored = xr.Dataset(variables)
    counted = {axis: np.arange(size) for axis, size in stored.sizes.items()}
    return stored.assign_coords(counted).assign_coords(draw=draws["draw"])


def _of_chains(draws: Statistics, job: Fitting, plotted: int = 4) -> Groups:
    """All is in the user's units. `posterior` has only the `plotted` first rows and no input's
    variance, so that ArviZ can plot all of it at once."""
    group, model, units = partial(_group, draws), job.problem.student, job.dataset.units
    predictions = units.restore(draws["prediction"])
    posterior = {
        "loss": (_DRAW, draws["loss"]),
        "weight_norm": (_DRAW, draws["norm"]),
        "prediction": ((*_DRAW, "row"), predictions[..., :plotted]),
    }
    for each, values in _observed(draws, job.observables):
        axes = [f"{each.name}_dim_{k}" for k in range(len(each.shape))]
        posterior[each.name] = (*_DRAW, *axes), values.reshape(values.shape[:2] + each.shape)
    if job.config.noise == AUTO:
        posterior["noise"] = _DRAW, units.noise_unit(model.channel.outcomes) * draws["noise"]
    groups = {
        "posterior": group(**posterior),
        "predictions": group(prediction=((*_DRAW, "row"), predictions)),
        "sample_stats": group(
            acceptance_rate=(_DRAW, draws["acceptance"]), diverging=(_DRAW, draws["diverged"] > 0)
        ),
    }
    if job.config.ranks_inputs:
        variances = (*_DRAW, "input"), draws["input_variance"][..., : model.d]
        names = list(job.dataset.training.columns or range(model.d))
        groups["variances"] = group(input_variance=variances).assign_coords(input=names)
    return groups


def _of_labels(pointwise: Statistics, model: Model, job: Fitting) -> Groups:
    """Give what ArviZ's model checks need: the training labels and, for each draw of their `s`,
    their log-likelihoods and replicates. All are in the user's units."""
    units, y, outcomes = job.dataset.units, job.dataset.y, model.channel.outcomes
    # ArviZ tells discrete labels by their type.
    whole = outcomes and np.all(units.restore(np.array(outcomes)) % 1 == 0)
    labels = np.asarray(job.dataset.training.y).astype(int if whole else float)
    observed = xr.Dataset({"y": ("observation", labels)}, {"observation": np.arange(len(labels))})
    if "s" not in pointwise:
        return {"observed_data": observed}

    s, rng = pointwise["s"].astype(float), np.random.default_rng([job.config.seed, _REPLICATES])
    # A draw at a time, as the number of draws differs between runs that share the program.
    check = host_program(partial(_checked, of_glm=model.t == 1), model, y, y, np.stack([y] * 3))
    checks = [
        check(model.with_noise(noise), y, x, rng.standard_normal((3, len(y))))
        for x, noise in zip(np.concatenate(s), pointwise["noise"].ravel().tolist(), strict=True)
    ]
    densities, replicates = (np.reshape(x, s.shape) for x in zip(*checks, strict=True))
    densities = densities - (0 if outcomes else np.log(units.y_scale))
    replicates = units.restore(replicates).astype(labels.dtype)
    return {
        "observed_data": observed,
        "log_likelihood": _group(pointwise, y=(_POINTWISE, densities)),
        "posterior_predictive": _group(pointwise, y=(_POINTWISE, replicates)),
    }


def _checked(model: Model, y: Array, s: Array, noises: Array, of_glm: bool) -> tuple[Array, Array]:
    """Give the labels' log densities under one draw, and a replicate of them."""
    xi, z, toss = noises
    replicates = model.labels(s + of_glm * model.epsilon**0.5 * xi, z, toss)
    return log_density(model, y, s, of_glm=of_glm), replicates


def _of_weights(weights: Statistics, job: Fitting) -> Groups:
    """All that a later prediction needs, with the inputs and the teacher, who may be a GLM."""
    table, units = job.dataset.training, job.dataset.units
    groups = {
        "weights": xr.Dataset(
            _with_axes(networks_in(weights), "sample"),
            {"chain": ("sample", weights["chain"]), "draw": ("sample", weights["draw"])},
        ),
        "constant_data": xr.Dataset(
            {"x": (("observation", "input"), table.x)}
            | {name: (("input",)[: np.ndim(x)], x) for name, x in units._asdict().items()},
            attrs={"layout": json.dumps(table.layout)},
        ),
    }
    if teacher := job.dataset.teacher:
        of_glm = (job.config.teacher_model or job.config.student_model) == "glm"
        named = named_weights(job.problem.labeller.actual(teacher), of_glm=of_glm)
        own = {name: x for name, x in named.items() if not name.endswith("_mean")}
        groups["teacher"] = xr.Dataset(_with_axes(own))
    return groups


def _with_axes(named: Mapping[str, np.ndarray], *leading: str) -> dict[str, Any]:
    """The units of the hidden layers are `unit`, `unit2`, and so on."""
    scalars = "b", "output_bias", "output_bias_mean", "noise"
    axes, last = {"v": ["input"]} | {name: list[str]() for name in scalars}, "input"
    for name in named:
        if name.startswith("W"):
            units = f"unit{name[1:]}"
            axes[name], axes[f"bias{name[1:]}"], last = [units, last], [units], units
    return {name: ([*leading, *axes.get(name, [last])], x) for name, x in named.items()}


def averages(draws: Statistics, observables: Sequence[Observable]) -> dict[str, Estimate]:
    """Each observable's posterior mean, with ArviZ's Monte Carlo standard error."""
    estimates = {}
    for observable, values in _observed(draws, observables):
        for label, entry in zip(observable.labels, np.moveaxis(values, -1, 0), strict=True):
            if np.isfinite(entry).all() and entry.shape[1] >= MIN_DRAWS:
                se = array_stats.mcse(entry.astype(float), method="mean") if np.ptp(entry) else 0
                estimates[label] = normal(float(entry.mean(dtype=float)), float(se))
    biases = in_overlaps({name: each.value for name, each in estimates.items()})
    return {name: widened(each, biases.get(name, 0)) for name, each in estimates.items()}


def _observed(
    draws: Statistics, observables: Sequence[Observable]
) -> Iterator[tuple[Observable, np.ndarray]]:
    end = 0
    for each in observables:
        first, end = end, end + len(each.labels)
        yield each, draws["observables"][..., first:end]
