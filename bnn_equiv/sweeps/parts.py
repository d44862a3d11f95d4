"""A point's datasets cut into parts that run apart, and joined again.

A record depends on its number and not on who made it, so the parts' records are the whole run's.
"""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET
from bnn_equiv.results.folder import RESULT, load, load_json
from bnn_equiv.results.migrations import STAMP
from bnn_equiv.results.sweep import FINISHED, PARTS, Point, Standing, standing
from bnn_equiv.runs.context import Work

Part = tuple[int, int]
"""Its first dataset, and how many it has."""


def part_folder(folder: Path, part: Part) -> Path:
    return folder / PARTS / str(part[0])


def part_options(part: Part) -> dict[str, int]:
    return {"first_dataset": part[0], "datasets": part[1]}


def check_splits(job: str, point: Point) -> None:
    """Refuse a point that `datasets_per_task` cannot cut into parts."""
    if not COMMANDS[job].splits:
        cause = f"{job} cannot run in parts"
    elif others := [key for key in BUDGET if key != "datasets" and key in point.options]:
        cause = f"a point with {' and '.join(others)} needs all its records in one task"
    elif "datasets" not in point.options:
        cause = "a point without datasets has no fixed count to split"
    else:
        return
    raise ConfigError(f"[slurm] datasets_per_task: {cause}")


def missing_parts(folder: Path, found: Standing, size: int) -> list[Part]:
    """Return the parts that are still to run, or none if the point must run whole."""
    point, have = found.point, found.result["datasets"] if found.result else 0
    if point.options["datasets"] <= size + 1:
        return []
    first, total = point.options.get("first_dataset", 0), point.options["datasets"]
    # A run has at least two datasets, so a single one at the end joins the part before it.
    edges = [*range(0, total - 1, size), total]
    parts = [(first + a, b - a) for a, b in pairwise(edges) if b > have]

    def finished(part: Part) -> bool:
        own = replace(point, options=point.options | part_options(part))
        return standing(part_folder(folder, part), own).state in FINISHED

    return [part for part in parts if not finished(part)]


def _stored(folder: Path) -> list[Path]:
    """List the point's own result, if it has one, and then those of its parts by first dataset."""
    parts = sorted((folder / PARTS).glob(f"*/{RESULT}"), key=lambda x: (len(x.parent.name), x))
    return [file.parent for file in (folder / RESULT, *parts) if file.exists()]


def stored_plan(folder: Path) -> Work | None:
    """Give the plan that a new part must follow or, under another stamp, agree with."""
    with suppress(IndexError, ConfigError):  # There is none, or the parts have just been joined.
        return Work(json.loads(load_json(_stored(folder)[0]))["plan"], pd.DataFrame(), 0.0)
    return None


def joined(folder: Path, first_dataset: int) -> Work | None:
    """Join the point's records and those of its finished parts, up to the first gap. A part by
    another estimator is a gap too: its records have other columns."""
    if not set(stored := _stored(folder)) - {folder}:
        return None
    results = list(map(load, stored))
    results = [x for x in results if x.plan.get("estimator") == results[0].plan.get("estimator")]
    records = pd.concat([each.records for each in results])
    records = records[~records.index.duplicated()].sort_index()
    records = records[records.index == first_dataset + np.arange(len(records))]
    if records.empty:
        return None
    used = [each for each in results if each.records.index[0] in records.index]
    # The plans of one stamp are the same. That of another has to be named in the result.
    plans = [each.plan for each in used]
    plan = min(plans, key=lambda each: (each.get("stamp") == STAMP, "earlier" not in each))
    return Work(plan, records, sum(each.timing["run_s"] for each in used))


def covered(folder: Path, last_dataset: int) -> list[Path]:
    """Return the finished parts that a result up to this dataset makes needless."""

    def end(part: Path) -> int:
        data = json.loads(load_json(part))
        return data["config"]["first_dataset"] + data["datasets"]

    parts = [file.parent for file in (folder / PARTS).glob(f"*/{RESULT}")]
    return [part for part in parts if end(part) <= last_dataset + 1]
