"""Predictions in the user's units, from a run or from the weights that it stored."""

import json
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from scipy.special import bdtr

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import READOUTS, ModelOptions, is_built_in
from bnn_equiv.config.options import is_reference
from bnn_equiv.config.resolve import resolve
from bnn_equiv.data.read import Table, read_inputs
from bnn_equiv.data.units import Units, check_table
from bnn_equiv.diagnostics.findings import Finding, alarm
from bnn_equiv.estimators.prediction import Predictions, Predictive, Scores, Tallies, networks_in
from bnn_equiv.model.network import Model
from bnn_equiv.results.result import Result, same_values

LEAST_COVERAGE = 0.85
OF_STUDENT = "activation", "readout"
_made_with: WeakKeyDictionary[Result, dict[str, Any]] = WeakKeyDictionary()
"""The functions that the user gave to the runs of this process. They are kept beside the results,
so that no file can supply them, and a result can be pickled even if they cannot."""


@dataclass(frozen=True)
class Forecast:
    model: Model
    units: Units
    queries: Table
    found: Predictions
    """In the model's units."""
    tallies: Tallies | None = None

    @property
    def alarms(self) -> list[str]:
        if np.isfinite(self.found).all():
            return []
        return [
            "The predictions are not finite. Try precision float64, and check your own functions."
        ]

    @property
    def entries(self) -> list[dict[str, float]]:
        mean, se, sd = self.found
        columns = self.units.restore(mean), self.units.y_scale * se, self.units.y_scale * sd
        rows = [] if self.alarms else np.column_stack(columns).tolist()
        return [dict(zip(Predictions._fields, row, strict=True)) for row in rows]

    def faults(self, *, of_table: bool) -> list[Finding]:
        """Only a fit to a table is judged by the labels that its intervals hold."""
        texts, covered = self.alarms, self.scores.rows.get("test_coverage") if of_table else None
        if covered is not None and bdtr(covered.sum(), len(covered), LEAST_COVERAGE) < 0.01:
            texts.append(
                f"The fit fails: its 95% intervals hold only {covered.mean():.0%} of the held-out "
                "labels. Check that those rows are like the training rows, and the model's options."
            )
        return list(map(alarm, texts))

    @cached_property
    def scores(self) -> Scores:
        if self.queries.y is None or self.alarms:
            return Scores({}, {})
        y = self.units.labels(self.queries.y)
        return Scores.of(self.model, self.found, self.tallies, y, self.units.y_scale)

    @property
    def groups(self) -> dict[str, xr.Dataset]:
        if self.queries.y is None:
            return {}
        rows = {"y": self.queries.y} | self.scores.rows
        return {"held_out": xr.Dataset({name: ("row", x) for name, x in rows.items()})}


def with_functions(result: Result, config: ModelOptions) -> Result:
    """Let a result that this process has made predict with the functions of its run."""
    _made_with[result] = {name: getattr(config, name) for name in OF_STUDENT}
    return result


def forecast_from(result: Result, inputs: Any, **own: Any) -> Forecast:
    """`own` has the user's activation and readout, which a stored result cannot supply."""
    if result.draws is None or "weights" not in result.draws:
        reason = "this result holds no weights; run sample with keep_weights"
        raise ConfigError(reason, "keep_weights")
    model, constants = _model(result, own), result.draws["constant_data"]
    stored: list[Any] = [constants[name].to_numpy()[()] for name in Units._fields]
    units = Units(*stored)
    queries = read_inputs(inputs, d=model.d, **json.loads(constants.attrs["layout"]))
    check_table(queries, units, model.channel.outcomes, "predict")

    weights = {name: each.to_numpy() for name, each in result.draws["weights"].variables.items()}
    model = model.with_noise(float(np.mean(weights.get("noise", result.config["noise"]))))
    y = None if queries.y is None else units.labels(queries.y)
    chains = weights["chain"].max() + 1
    predictor = Predictive(model, units.inputs(queries.x), chains, y, apart="noise" in weights)
    for draw in np.unique(weights["draw"]):
        rows = weights["draw"] == draw
        chosen = {str(name): each[rows].astype(float) for name, each in weights.items()}
        predictor.add(networks_in(chosen), weights["chain"][rows])
    return Forecast(model, units, queries, predictor.result(), predictor.tallies())


def _model(result: Result, own: dict[str, Any]) -> Model:
    """The stored weights are the actual ones, and the GLM's constants hold all that the inputs'
    law and the prior add."""
    names = "d", "p", "depth", "activation", "gain", "readout", "flip", "second_layer"
    options = {name: value for name, value in result.config.items() if name in names}
    # A channel's fingerprint is taken at the default noise if the option is `auto`.
    options["noise"] = None if "noise" in result.estimates else result.config["noise"]
    stored = {name: str(options[name]) for name in OF_STUDENT}
    own = _made_with.get(result, {}) | {name: x for name, x in own.items() if x is not None}
    # To resolve any other name would run code that the result's author chose.
    foreign = {k: was for k, was in stored.items() if not (was in READOUTS or is_built_in(was))}
    if missing := {name: was for name, was in foreign.items() if name not in own}:
        raise _ask_for(missing)
    config = resolve(None, options | stored | own, ModelOptions)
    biases = result.config.get("bias_variance", 0)  # It may be `auto`, which those options refuse.
    biases = tuple(biases) if isinstance(biases, list) else biases
    model = Model.from_config(config.model_copy(update={"bias_variance": biases}))
    for name, was in stored.items():
        now, then = model.fingerprints.get(name, []), result.fingerprints.get(name, [])
        if not same_values(now, then) or (not then and own.get(name, was) != was):
            raise ConfigError(f"this is not the function that the run used, {was}", name)
    constants = {name: result.theory.get(name, 0.0) for name in ("rho", "epsilon", "offset")}
    glm = replace(model.glm, **constants, intercept=result.theory.get("intercept") or None)
    return replace(model, glm=glm)


def _ask_for(missing: dict[str, str]) -> ConfigError:
    """Say what to pass. A lambda, or a function of a script or notebook, has no name to pass."""
    names = {
        k: was if is_reference(was) and not was.startswith("__main__:") else "file.py:name"
        for k, was in missing.items()
    }
    keywords = ", ".join(f"{k}={name!r}" for k, name in names.items())
    flags = " ".join(f"--{k} {shlex.quote(name)}" for k, name in names.items())
    return ConfigError(
        f"the run used {' and '.join(map(repr, missing.values()))}, and a stored result never "
        f"runs code. If you trust that code, name it yourself: {flags} on the command line, or "
        f"{keywords} in Python, where the function itself will do too",
        *missing,
    )
