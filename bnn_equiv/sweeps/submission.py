"""Packs what a sweep is missing into the tasks of one job array, and finds them again."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.functions import check_travels
from bnn_equiv.config.options import FUNCTIONS, TABLES
from bnn_equiv.config.slurm import SlurmOptions
from bnn_equiv.results.files import remove_if_empty, replace
from bnn_equiv.results.identity import Fingerprints, changed
from bnn_equiv.results.sweep import (
    FAILURE,
    FINISHED,
    FORMAT_VERSION,
    SLURM,
    Manifest,
    Point,
    Standing,
    point_folder,
)
from bnn_equiv.sweeps import parts, slurm
from bnn_equiv.sweeps.runner import by_shape
from bnn_equiv.sweeps.script import SCRIPT, TASKS, batch_script


class Unit(NamedTuple):
    """A point, or a part of one."""

    point: Point
    fingerprints: Fingerprints
    part: parts.Part | None = None

    def wanted_by(self, manifest: Manifest | None) -> bool:
        """The sweep may have been overwritten while its task waited."""
        known = manifest.fingerprints.get(self.point.name) if manifest else None
        return known is not None and not changed(known, self.fingerprints)


Queued = dict[str, set[int | None]]
"""By a point's name, the first dataset of each of its parts that a live task has; None for all."""


def check_can_travel(config: Any) -> None:
    """A task has only the names of functions and files."""
    for option in FUNCTIONS:
        check_travels(getattr(config, option, None) or "", option)
    for option, field in ("observables", "observables"), ("method", "methods"):
        for function in getattr(config, field, {}).values():
            check_travels(function, option)
    for option in TABLES:
        if not isinstance(getattr(config, option, None), str | None):
            raise ConfigError("a table in memory cannot travel to Slurm; save it as CSV", option)


def queued(folder: Path, manifest: Manifest) -> Queued:
    found: Queued = {}
    if not (submissions := list((folder.resolve() / SLURM).glob(f"*/{TASKS}"))):
        return found
    live = slurm.live_tasks()
    for file in submissions:
        if indices := [index for place, index in live if place == file.parent]:
            tasks = read_tasks(file)[1]
            for unit in (unit for index in indices for unit in tasks[index]):
                if unit.wanted_by(manifest):
                    found.setdefault(unit.point.name, set()).add(unit.part and unit.part[0])
    return found


def missing(
    folder: Path, manifest: Manifest, found: list[Standing], live: Queued, cluster: SlurmOptions
) -> Iterator[Unit]:
    size = cluster.datasets_per_task
    for each in by_shape(found):
        point, taken = each.point, live.get(each.point.name, set())
        if each.state in FINISHED or None in taken or (each.state == "running" and not taken):
            continue
        unit, own = Unit(point, manifest.fingerprints[point.name]), point_folder(folder, point)
        split = []
        if size and parts.can_split(manifest.job, point, size):
            split = parts.missing_parts(own, each, size)
        if split:
            yield from (unit._replace(part=part) for part in split if part[0] not in taken)
        elif not taken:
            yield unit


def pack(units: Sequence[Unit], cluster: SlurmOptions, limit: int) -> list[list[Unit]]:
    """Neighbouring points share a task, as they often share a compilation. Parts are dealt out."""
    wholes = [unit for unit in units if not unit.part]
    pieces = [unit for unit in units if unit.part]
    if (most := min(cluster.max_tasks, limit)) < 1:
        raise ConfigError("this cluster allows no job arrays (MaxArraySize is 0)", "slurm")
    shared = min(math.ceil(len(wholes) / cluster.points_per_task), most)
    tasks: list[list[Unit]] = [[] for _ in range(min(shared + len(pieces), most))]
    for k, unit in enumerate(wholes):
        tasks[k * shared // len(wholes)].append(unit)
    for k, unit in enumerate(pieces, start=shared):
        tasks[k % len(tasks)].append(unit)
    return tasks


def next_submission(folder: Path) -> Path:
    names = [each.name for each in (folder / SLURM).glob("*") if each.name.isdecimal()]
    return folder.resolve() / SLURM / f"{max(map(int, names), default=0) + 1:03d}"


def submit(
    folder: Path, job: str, tasks: list[list[Unit]], cluster: SlurmOptions
) -> dict[str, Any]:
    place = next_submission(folder)
    listed = [[[asdict(unit.point), *unit[1:]] for unit in task] for task in tasks]
    try:
        place.mkdir(parents=True)
        contents = {"bnn_equiv_format": FORMAT_VERSION, "job": job, "tasks": listed}
        replace(place / TASKS, json.dumps(contents))
        replace(
            place / SCRIPT,
            batch_script(cluster, len(tasks), place).encode(errors="surrogateescape"),
        )
    except OSError as error:
        raise ConfigError(f"cannot write in {place}: {error.strerror}", "out") from None
    number = slurm.submit(place / SCRIPT)
    for unit in (unit for task in tasks for unit in task):
        with suppress(OSError):
            (point_folder(folder, unit.point) / FAILURE).unlink()
            remove_if_empty(point_folder(folder, unit.point))
    return {"job_id": number, "script": str(place / SCRIPT)}


def read_tasks(file: Path) -> tuple[str, list[list[Unit]]]:
    """The job, and the units of each task."""
    try:
        contents = json.loads(file.read_bytes())
        if contents["bnn_equiv_format"] <= FORMAT_VERSION:
            return contents["job"], [
                [Unit(Point(**point), known, part and tuple(part)) for point, known, part in task]
                for task in contents["tasks"]
            ]
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(
            f"{file} is damaged; cancel its job and submit the sweep again"
        ) from error
    raise ConfigError(f"a later release wrote {file}; upgrade bnn_equiv")
