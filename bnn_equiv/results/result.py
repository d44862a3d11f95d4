"""What a command returns, and what makes two runs the same problem."""

import html
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.records.columns import ROW
from bnn_equiv.results.migrations import as_made, has_offset

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from xarray import DataTree

Fingerprints = dict[str, list[float]]
HYPERPRIOR = "hyperprior"
"""A run that samples a variance has this fingerprint."""
_ESTIMATED = "estimates", "path", "learning_curve", "curves", "trace"


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What a command measured, and how. It prints as a table.

    Parameters
    ----------
    command, status : str
        The command's name, and `ok`, or `unreliable` if a diagnostic failed.
    warnings : list of str
        Why it is unreliable, and any other cautions.
    estimates, theory : dict
        Each measured `Estimate`, and the values of the formulas.
    path : list of dict
        From `compare`: each `t` from 0 to 1, with the estimates there.
    records : DataFrame
        One row for each dataset or, from `train` on your data, for each test row.
    config, plan : dict
        The options, and what was really used: sampler, precision, steps, draws and so on.
    diagnostics, timing, environment : dict
        How the chains of each stage mixed, the seconds spent, and the versions and the device.
    fingerprints : dict
        Values of the user's own functions, and digests of their data.
    predictions : list of dict
        From `sample`: for each row the `mean`, its Monte Carlo `se`, and a new label's `sd`.
    draws : DataTree or None
        From `sample`: the chains, and any weights, in ArviZ's groups.
    curves : dict
        From `train`: by method, each `step` with its `test_error` and `training_error`.
    learning_curve : list of dict
        From `compare` with the surrogate estimator: some sizes `n`, with the estimates there.
    trace : dict
        From `error` with `trace`: by start, each `transition` with the error, the overlaps and
        the observables there.
    monte_carlo_se : dict
        From `sample`, and `train` on your data: the Monte Carlo errors of the held-out scores.

    Examples
    --------
    >>> result = bnn_equiv.compare(d=4, datasets=8)
    >>> gap, rows = result.estimates["error_gap"], result.records
    """

    command: str
    status: str
    warnings: list[str] = field(default_factory=list)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    path: list[dict[str, Any]] = field(default_factory=list)
    theory: dict[str, Any] = field(default_factory=dict)
    records: pd.DataFrame = field(default_factory=pd.DataFrame)
    config: dict[str, Any] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    diagnostics: dict[str, dict[str, float]] = field(default_factory=dict)
    timing: dict[str, float] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    fingerprints: Fingerprints = field(default_factory=dict)
    predictions: list[dict[str, float]] = field(default_factory=list)
    draws: "DataTree | None" = None
    curves: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    learning_curve: list[dict[str, Any]] = field(default_factory=list)
    trace: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    monte_carlo_se: dict[str, float] = field(default_factory=dict)

    @property
    def intervals(self) -> dict[str, Any]:
        """Each estimate's 95% interval, laid out like the fields that hold the estimates."""
        return _intervals({name: getattr(self, name) for name in _ESTIMATED}) or {}

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the records and the draws, as JSON data."""
        optional = "path", "predictions", "curves", "learning_curve", "trace", "monte_carlo_se"
        empty = [name for name in optional if not getattr(self, name)]
        names = [x.name for x in fields(Result) if x.name not in ("records", "draws", *empty)]
        data = {name: getattr(self, name) for name in names}
        data |= {"intervals": intervals} if (intervals := self.intervals) else {}
        datasets = 1 if self.records.index.name == ROW else len(self.records)
        return data | ({} if self.command == "theory" else {"datasets": datasets})

    def to_json(self) -> str:
        """Return `to_dict()` as the text that `--json` prints."""
        return json.dumps(self.to_dict(), allow_nan=False, indent=2)

    @classmethod
    def from_dict(
        cls, data: dict[str, Any], records: pd.DataFrame, draws: "DataTree | None" = None
    ) -> Self:
        """Rebuild a result from its `to_dict()`, and from the two fields that this leaves out."""
        estimated = _revived({k: data[k] for k in _ESTIMATED if k in data}, data.get("intervals"))
        data = data | estimated | {"records": records, "draws": draws}
        return cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write result.nc, result.json, figure.png and any predictions.csv.

        Parameters
        ----------
        folder : str or path
            It is made if it is missing.
        overwrite : bool
            Replace a stored result even if it is of another problem, or holds more work.

        Examples
        --------
        >>> bnn_equiv.theory(alpha=2).save("limit")
        """
        from bnn_equiv.results.folder import save

        save(self, folder, overwrite=overwrite)

    def plot(self, ax: "Axes | Figure | None" = None) -> "Axes":
        """Draw the result, and return the axes of its first panel.

        Parameters
        ----------
        ax : Axes or Figure, optional
            Axes get the first panel alone. A figure, by default a new one, gets all panels.

        Examples
        --------
        >>> bnn_equiv.theory(alpha=[1, 2, 4]).plot().figure.savefig("limit.pdf")
        """
        from bnn_equiv.reports.plots import plot_result

        return plot_result(self, ax)

    def predict(self, inputs: Any, *, activation: Any = None, readout: Any = None) -> pd.DataFrame:
        """Return the `mean`, `se` and `sd` at new inputs, from the weights that `sample` kept.

        Parameters
        ----------
        inputs : path, DataFrame or array
            Rows with the training inputs' columns, in the same units. A DataFrame gives the result
            its index.
        activation, readout : optional
            The run's own functions, or their names as `file.py:name`. A loaded result needs them,
            since it never runs code that it names. Their values are checked against the run's.

        Examples
        --------
        >>> result = bnn_equiv.sample(d=2, n=8, keep_weights=16, draws=200)
        >>> result.predict([[0.5, -1.0]]).shape
        (1, 3)
        """
        from bnn_equiv.results.forecast import forecast_from

        forecast = forecast_from(self, inputs, activation=activation, readout=readout)
        for alarm in forecast.alarms:
            raise ArithmeticError(alarm)
        found = pd.DataFrame(forecast.entries).rename_axis("row")
        return found.set_axis(inputs.index) if isinstance(inputs, pd.DataFrame) else found

    def to_arviz(self) -> Any:
        """Return the draws of `sample` as the installed ArviZ takes them.

        That is an `InferenceData` for ArviZ 0.x, and a `DataTree` for 1.x.

        Examples
        --------
        >>> result = bnn_equiv.sample(d=2, n=8, draws=200)
        >>> result.to_arviz()["observed_data"]["y"].shape
        (8,)
        """
        if self.draws is None:
            raise ConfigError(f"a result of {self.command} holds no draws; those of sample do")
        import arviz

        draws = self.draws.copy(deep=True)  # Some of ArviZ's functions write to their argument.
        old = arviz.__version__.startswith("0.")
        return arviz.InferenceData.from_datatree(draws) if old else draws

    def text(self) -> str:
        """Return the table that the command line prints."""
        from bnn_equiv.reports.tables import table

        return table(self)

    def __repr__(self) -> str:
        return "\n".join([self.text(), *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'


def _intervals(tree: Any) -> Any:
    """Replace each estimate by its interval, and leave out what has none."""
    if isinstance(tree, Estimate):
        return tree.interval and list(tree.interval)
    if isinstance(tree, dict):
        return {key: found for key, each in tree.items() if (found := _intervals(each))}
    if isinstance(tree, list) and any(found := [_intervals(each) for each in tree]):
        return found
    return None


def _revived(tree: Any, intervals: Any) -> Any:
    """Make an `Estimate` of each value with a standard error, and give it its interval."""
    if isinstance(tree, list):
        return list(map(_revived, tree, intervals or [None] * len(tree)))
    if not isinstance(tree, dict):
        return tree
    if tree.keys() == {"value", "se"}:
        return Estimate(**tree, interval=intervals)
    return {key: _revived(each, (intervals or {}).get(key)) for key, each in tree.items()}


class Identity(NamedTuple):
    command: str
    config: dict[str, Any]
    fingerprints: Fingerprints

    @classmethod
    def of(cls, result: Result) -> "Identity":
        return cls(result.command, result.config, result.fingerprints)

    def differences(self, other: "Identity") -> list[str]:
        """Name the options that differ. A user's function is judged by its values, not its file."""
        mine, theirs = self.fingerprints, other.fingerprints
        ignored = {*BUDGET, *CIRCUMSTANCES, "observables", *(mine.keys() & theirs.keys())}
        names = {"command"} if self.command != other.command else set()
        a, b = (with_defaults(self.command, x.config, x.fingerprints) for x in (self, other))
        names |= {name for name in (a.keys() | b.keys()) - ignored if a.get(name) != b.get(name)}
        return sorted(names | changed(mine, theirs))


def with_defaults(command: str, config: dict[str, Any], known: Fingerprints) -> dict[str, Any]:
    """Make stored options comparable. Any that are missing get the values that the run had, and
    `intercept` gets its default where it changes nothing."""
    options = COMMANDS[command].options.by_name().items()
    config = as_made(config, known) if has_offset(config, known) else config | {"intercept": True}
    return config | {k: x.default for k, x in options if k not in config and x.default is not None}


def changed(a: Mapping[str, list[float]], b: Mapping[str, list[float]]) -> set[str]:
    """Name the functions and data whose fingerprints differ."""
    return {k for k in a.keys() | b.keys() if not same_values(a.get(k, []), b.get(k, []))}


def same_values(a: list[float], b: list[float]) -> bool:
    """Whether two fingerprints agree, up to the rounding of another machine."""
    return a == b or (len(a) == len(b) and np.allclose(a, b, rtol=1e-6, atol=1e-12))


def cut_to(plan: Mapping[str, Any]) -> float:
    """Give the time limit to which a stored plan was cut, or infinity. Under a longer limit its
    work counts for nothing, since its chains would spoil the rest."""
    return plan.get("bayes", plan).get("cut_to", math.inf)
