"""A point's datasets cut into parts that run apart, and joined again.

A record depends on its number and not on who made it, so the parts' records are the whole run's.
"""

import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from bnn_equiv.config.options import BUDGET
from bnn_equiv.results.folder import RESULT, load, load_json
from bnn_equiv.results.sweep import FINISHED, PARTS, Standing, standing
from bnn_equiv.runs.context import Work

Part = tuple[int, int]
"""Its first dataset, and how many it has."""


def part_folder(folder: Path, part: Part) -> Path:
    return folder / PARTS / str(part[0])


def part_options(part: Part) -> dict[str, int]:
    return {"first_dataset": part[0], "datasets": part[1]}


def missing_parts(folder: Path, found: Standing, size: int) -> list[Part]:
    """Return the parts that are still to run, or none if the point must run whole."""
    point, have = found.point, found.result["datasets"] if found.result else 0
    # A target or a time limit needs all records in one place.
    if point.options.keys() & BUDGET != {"datasets"} or point.options["datasets"] <= size + 1:
        return []
    first, total = point.options.get("first_dataset", 0), point.options["datasets"]
    # A run has at least two datasets, so a single one at the end joins the part before it.
    edges = [*range(0, total - 1, size), total]
    parts = [(first + a, b - a) for a, b in pairwise(edges) if b > have]

    def finished(part: Part) -> bool:
        own = replace(point, options=point.options | part_options(part))
        return standing(part_folder(folder, part), own).state in FINISHED

    return [part for part in parts if not finished(part)]


def joined(folder: Path, first_dataset: int) -> Work | None:
    """Join the point's records and those of its finished parts, up to the first gap."""
    parts = [file.parent for file in (folder / PARTS).glob(f"*/{RESULT}")]
    if not parts:
        return None
    results = [load(each) for each in (folder, *sorted(parts)) if (each / RESULT).exists()]
    records = pd.concat([each.records for each in results])
    records = records[~records.index.duplicated()].sort_index()
    records = records[records.index == first_dataset + np.arange(len(records))]
    if records.empty:
        return None
    used = [each for each in results if each.records.index[0] in records.index]
    plan = min(used, key=lambda each: each.records.index[0]).plan
    return Work(plan, records, sum(each.timing["run_s"] for each in used))


def covered(folder: Path, last_dataset: int) -> list[Path]:
    """Return the finished parts that a result up to this dataset makes needless."""

    def end(part: Path) -> int:
        data = json.loads(load_json(part))
        return data["config"]["first_dataset"] + data["datasets"]

    parts = [file.parent for file in (folder / PARTS).glob(f"*/{RESULT}")]
    return [part for part in parts if end(part) <= last_dataset + 1]
