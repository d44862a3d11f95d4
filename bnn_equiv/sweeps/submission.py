"""A sweep as a Slurm job array: which work each task gets, and how it runs it."""

import json
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import FUNCTIONS, TABLES, Function
from bnn_equiv.config.resolve import name_of, resolve
from bnn_equiv.config.sweep import SlurmOptions
from bnn_equiv.results.files import (
    VERSION,
    VERSION_KEY,
    check_version,
    reading,
    remove_if_empty,
    replace,
)
from bnn_equiv.results.folder import SUMMARY
from bnn_equiv.results.migrations import as_queued
from bnn_equiv.results.result import Fingerprints, changed
from bnn_equiv.results.sweep import (
    FAILURE,
    FINISHED,
    SLURM,
    Manifest,
    Point,
    Standing,
    SweepResult,
    point_folder,
)
from bnn_equiv.runs import signals
from bnn_equiv.sweeps import points
from bnn_equiv.sweeps.runner import Runner, by_shape
from bnn_equiv.sweeps.slurm import SCRIPT, TASKS, array_limit, batch_script, live_tasks, queue


class Unit(NamedTuple):
    """A point, or a part of one."""

    point: Point
    fingerprints: Fingerprints
    part: points.Part | None = None

    def wanted_by(self, manifest: Manifest | None) -> bool:
        """The sweep may have been overwritten while its task waited."""
        known = manifest.fingerprints.get(self.point.name) if manifest else None
        return known is not None and not changed(known, self.fingerprints)


Queued = dict[str, set[int | None]]
"""By a point's name, the first dataset of each of its parts that a live task has; None for all."""


def check_can_travel(config: Any) -> None:
    """Refuse functions and tables that a task could not find by name."""
    for option in FUNCTIONS:
        _check_travels(getattr(config, option, None) or "", option)
    for option, field in ("observables", "observables"), ("method", "methods"):
        for function in getattr(config, field, {}).values():
            _check_travels(function, option)
    for option in TABLES:
        if not isinstance(getattr(config, option, None), str | None):
            raise ConfigError("a table in memory cannot travel to Slurm; save it as CSV", option)
    if getattr(config, "given", None):
        raise ConfigError("weights in memory cannot travel to Slurm; run the sweep here", "start")


def _check_travels(function: Function, option: str) -> None:
    """Refuse an object that another process could not find by its name."""
    if isinstance(function, str):
        return
    module, _, name = name_of(function).partition(":")
    found: Any = None if module.startswith(("__main__", "_bnn_equiv")) else sys.modules.get(module)
    for word in name.split("."):
        found = getattr(found, word, None)
    if found is not function:
        raise ConfigError(
            f"{name} exists only in this process, and cannot travel to Slurm. Define it with def "
            'at the top level of a file, and name it as "file.py:name"',
            option,
        )


def queued(folder: Path, manifest: Manifest) -> Queued:
    found: Queued = {}
    if not (submissions := list((folder.resolve() / SLURM).glob(f"*/{TASKS}"))):
        return found
    live = live_tasks()
    for file in submissions:
        if indices := [index for place, index in live if place == file.parent]:
            tasks = read_tasks(file)[1]
            for unit in (unit for index in indices for unit in tasks[index]):
                if unit.wanted_by(manifest):
                    found.setdefault(unit.point.name, set()).add(unit.part and unit.part[0])
    return found


def plan_tasks(
    folder: Path, manifest: Manifest, found: list[Standing], live: Queued, cluster: SlurmOptions
) -> list[list[Unit]]:
    """Pack all work that is neither finished nor under way."""
    size, units = cluster.datasets_per_task, []
    for each in by_shape(found):
        point, taken = each.point, live.get(each.point.name, set())
        if each.state in FINISHED or None in taken or (each.state == "running" and not taken):
            continue
        unit, own = Unit(point, manifest.fingerprints[point.name]), point_folder(folder, point)
        if size and (split := points.missing_parts(own, each, size)):
            units += [unit._replace(part=part) for part in split if part[0] not in taken]
        elif not taken:
            units.append(unit)
    return pack(units, cluster, array_limit())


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
    script = batch_script(cluster, len(tasks), place)
    listed = [[[asdict(unit.point), *unit[1:]] for unit in task] for task in tasks]
    try:
        place.mkdir(parents=True)
        replace(place / TASKS, json.dumps({VERSION_KEY: VERSION, "job": job, "tasks": listed}))
        replace(place / SCRIPT, script.encode(errors="surrogateescape"))
    except OSError as error:
        raise ConfigError(f"cannot write in {place}: {error.strerror}", "out") from None
    number = queue(place / SCRIPT)
    for unit in (unit for task in tasks for unit in task):
        with suppress(OSError):
            (point_folder(folder, unit.point) / FAILURE).unlink()
            remove_if_empty(point_folder(folder, unit.point))
    return {"job_id": number, "script": str(place / SCRIPT)}


def read_tasks(file: Path) -> tuple[str, list[list[Unit]]]:
    """Return the job, and the units of each task."""
    with reading(file, "task list", "Cancel its job and submit the sweep again") as stream:
        contents = json.load(stream)
        check_version(contents[VERSION_KEY])
        return contents["job"], [
            [Unit(Point(**point), known, part and tuple(part)) for point, known, part in task]
            for task in contents["tasks"]
        ]


def run_task(file: Path, index: int) -> set[str]:
    """Run one task of SWEEP/slurm/NUMBER/tasks.json, and return the states of its points."""
    job, tasks = read_tasks(file)
    if not 0 <= index < len(tasks):
        raise ConfigError(f"{file} has the tasks 0 to {len(tasks) - 1}, and no task {index}")
    folder, states = file.resolve().parents[2], set()
    runner = Runner(job, folder, quiet=False)
    with signals.deferred():
        for number, unit in enumerate(tasks[index], start=1):
            point, fingerprints, part = unit
            detail = f", datasets {part[0]} to {sum(part) - 1}" if part else ""
            runner.announce(number, len(tasks[index]), point.label + detail)
            if unit.wanted_by(Manifest.read(folder)):
                config = resolve(
                    None, as_queued(point.options, fingerprints), COMMANDS[job].options
                )
                states.add(runner.run(point, config, fingerprints, part).state)
    with suppress(ConfigError, OSError):  # `sweep --status` would say what is wrong.
        _summarise_if_last(folder)
    return states


def _summarise_if_last(folder: Path) -> None:
    manifest = Manifest.read(folder)
    places = [point_folder(folder, point) for point in manifest.points] if manifest else []
    if not all((each / SUMMARY).exists() or (each / FAILURE).exists() for each in places):
        return
    # Two tasks can end together, and the table of the one that looked first must not stand.
    written = None
    while (now := SweepResult.read(folder)).counts != written:
        now.write_table(folder)
        written = now.counts
