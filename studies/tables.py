"""A study's sweeps, and the small tables that are kept of them."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv import ConfigError, Result, SweepResult
from bnn_equiv.records.averaging import Estimate

ROOT = Path(__file__).parent.parent
TOY = {"d": 3, "p": 2, "n": 3, "datasets": 8}
SETTINGS = (
    *("readout", "depth", "side_information", "inputs", "covariance", "teacher_model"),
    *("activation", "bias_variance", "second_layer", "alpha", "d", "p", "n", "t"),
)
"""The columns that tell rows apart."""


def config(name: str) -> Path:
    return ROOT / "configs" / "studies" / f"{name}.toml"


def stored(name: str) -> pd.DataFrame:
    return pd.read_csv(ROOT / "docs" / "studies" / f"{name}.csv")


def write(table: pd.DataFrame, file: Path) -> None:
    table.to_csv(file, index=False, float_format="%.8g")


def up_to(name: str, largest: int | None) -> dict[str, Any]:
    """The sweep's grid and points, without those of a larger d."""
    if largest is None:
        return {}
    file = tomllib.loads(config(name).read_text(encoding="utf-8"))
    grid, points = file.get("grid", {}), file.get("points", [{}])
    points = [point for point in points if (file | point).get("d", 0) <= largest]
    if "d" in grid:
        grid["d"] = [d for d in grid["d"] if d <= largest]
    if not points or grid.get("d") == []:
        raise ConfigError(f"{name} has no point with d of {largest} or less", "up_to")
    return {"grid": grid, "points": points}


def condense(sweep: SweepResult, columns: Sequence[str]) -> pd.DataFrame:
    """A row a point, or one for each t of its path if `columns` has t."""
    rows = []
    for summary in sweep.records.to_dict("records"):
        result = sweep.results[summary["point"]]
        facts = {
            "seed": summary["seed"],
            "datasets": len(result.records),
            "seconds": round(sum(result.timing.values())),
            "status": result.status,
        }
        values = _values(result, summary)
        for point in result.path if "t" in columns else [{}]:
            rows.append(_cells(values | point, columns) | facts)
    return pd.DataFrame(rows)


def _values(result: Result, summary: dict[str, Any]) -> dict[str, Any]:
    ratio = {"alpha": summary["n"] / summary["d"]}
    return result.config | ratio | summary | result.estimates


def _cells(values: dict[str, Any], columns: Sequence[str]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name in columns:
        value = values.get(name)
        if isinstance(value, Estimate):
            cells |= {name: value.value, f"{name}_se": value.se}
        elif value is not None:
            cells[name] = value
    return cells


def estimate(row: Any, name: str) -> Estimate:
    return Estimate(float(row[name]), float(row[f"{name}_se"]))


def deviations(name: str, table: pd.DataFrame) -> list[float]:
    """From the stored table, for each sampled estimate, in standard errors of the difference.
    One that is stored and now missing is infinitely far."""
    keys = [key for key in SETTINGS if key in table]
    before = stored(name)
    rounded = (each.round({"t": 6}) for each in (table.reindex(columns=before.columns), before))
    both = pd.merge(*rounded, on=keys, suffixes=("", "_stored"))
    found = []
    for error in before.filter(regex="_se$"):
        value, se = error.removesuffix("_se"), np.hypot(both[error], both[f"{error}_stored"])
        distances = ((both[value] - both[f"{value}_stored"]) / se).fillna(np.inf)
        found += list(distances[both[f"{error}_stored"] > 0])
    return found


def cost(tables: Iterable[pd.DataFrame]) -> str:
    points = pd.concat([table.drop_duplicates("seed") for table in tables])
    unreliable = (points["status"] != "ok").sum()
    seconds = points["seconds"].sum()
    time = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    return f"{len(points)} points, {unreliable or 'none'} of them unreliable, in {time}."
