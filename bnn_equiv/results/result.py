"""What a command returns."""

import html
import json
import os
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from bnn_equiv.records.averaging import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree


def json_data(value: Any) -> Any:
    """As it is once stored: with lists for tuples, and without the keys whose value is None."""
    if isinstance(value, dict):
        return {key: json_data(each) for key, each in value.items() if each is not None}
    return list(map(json_data, value)) if isinstance(value, list | tuple) else value


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    command: str
    status: str
    """`ok`, or `unreliable` if a diagnostic failed."""
    warnings: list[str]
    estimates: dict[str, Estimate]
    path: list[dict[str, Any]]
    """`t` and the estimates there, from t = 0 to 1. Empty for `error`."""
    theory: dict[str, Any]
    records: pd.DataFrame
    """One row a dataset."""
    config: dict[str, Any]
    plan: dict[str, Any]
    """What was really used: sampler, precision, steps, draws and so on."""
    diagnostics: dict[str, dict[str, float]]
    timing: dict[str, float]
    environment: dict[str, Any]
    """The versions and the device."""
    fingerprints: dict[str, list[float]]
    """Values of the user's own functions, and digests of their data."""
    predictions: list[dict[str, float]] = field(default_factory=list)
    """From `sample`: for each row the `mean`, its Monte Carlo `se`, and a new label's `sd`."""
    draws: "DataTree | None" = None
    """From `sample`: the chains, and any weights, in ArviZ's groups."""
    curves: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """From `train`: by method, each `step` with its `test_error` and `training_error`."""

    def to_dict(self) -> dict[str, Any]:
        """Everything but the records and the draws, as JSON data."""
        left_out = {"records", "draws"} | {
            k for k in ("path", "predictions", "curves") if not getattr(self, k)
        }
        data = {
            each.name: getattr(self, each.name)
            for each in fields(self)
            if each.name not in left_out
        }
        return data | ({} if self.command == "theory" else {"datasets": len(self.records)})

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False, indent=2)

    @classmethod
    def from_dict(
        cls, data: dict[str, Any], records: pd.DataFrame, draws: "DataTree | None" = None
    ) -> "Result":
        def revive(entries: dict[str, Any]) -> dict[str, Any]:
            return {k: Estimate(**v) if isinstance(v, dict) else v for k, v in entries.items()}

        data = data | {
            "estimates": revive(data["estimates"]),
            "path": [revive(point) for point in data.get("path", [])],
            "records": records,
            "predictions": data.get("predictions", []),
            "draws": draws,
            "curves": {k: list(map(revive, x)) for k, x in data.get("curves", {}).items()},
        }
        return cls(**{each.name: data[each.name] for each in fields(cls)})

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write result.nc, result.json, figure.png and any predictions.csv. Without `overwrite`, a
        result that is there already gives way only to one of its problem with no less work."""
        from bnn_equiv.results.folder import save

        save(self, folder, overwrite=overwrite)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a new figure and return its first axes. Given `ax`, draw the first panel there:
        f(t), the errors, the predictions or the theory's curve."""
        from bnn_equiv.reports.figures import plot

        return plot(self, ax)

    def predict(self, inputs: Any, *, activation: Any = None, readout: Any = None) -> pd.DataFrame:
        """The `mean`, `se` and `sd` at raw inputs, from the weights that `keep_weights` stored.

        `inputs` is a file, a DataFrame or an array with the training inputs' columns. A function
        of the user's is imported by its stored name, unless it is given here.
        """
        from bnn_equiv.results.forecast import forecast_from

        forecast = forecast_from(self, inputs, activation=activation, readout=readout)
        for alarm in forecast.alarms:
            raise ArithmeticError(alarm)
        return pd.DataFrame(forecast.entries).rename_axis("row")

    def text(self) -> str:
        """The table that the command line prints."""
        from bnn_equiv.reports.table import table

        return table(self)

    def __repr__(self) -> str:
        return "\n".join([self.text(), *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'
