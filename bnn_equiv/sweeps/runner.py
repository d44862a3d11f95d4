"""Runs the points of a sweep in turn, in this process or as one task of a Slurm array."""

import json
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from bnn_equiv.commands.preparation import SweepLoader
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, SaveError, refuse
from bnn_equiv.config.options import BUDGET
from bnn_equiv.config.resolve import resolve
from bnn_equiv.execution.executor import forget_programs
from bnn_equiv.results import files
from bnn_equiv.results import sweep as layout
from bnn_equiv.results.folder import SUMMARY, remove_result
from bnn_equiv.results.migrations import as_queued
from bnn_equiv.results.result import Result, changed
from bnn_equiv.results.sweep import FAILURE, Manifest, Point, Standing, SweepResult, point_folder
from bnn_equiv.runs import signals
from bnn_equiv.runs.progress import tell
from bnn_equiv.sweeps import points
from bnn_equiv.sweeps.points import Unit

MOST_SHAPES = 8
"""The programs of this many shapes are held at once."""
_TRACED = {*BUDGET, "noise", "gain", "seed", "penalty", "learning_rate", "damping"}
_TRACED |= {"draws", "warmup", "rungs", "step_size", "leapfrog_steps", "t_nodes", "first_dataset"}
"""The options that change no compiled program."""


def shape(point: Point, *ignored: str) -> str:
    """Points with the same one share their compiled programs."""
    static = {k: x for k, x in sorted(point.options.items()) if k not in {*_TRACED, *ignored}}
    return repr(static | {"flip": bool(static.get("flip"))})


def unfinished(found: list[Standing]) -> list[Standing]:
    """Put points of one shape together, and beside them those with another n, which may share
    their bucket. Those that were begun before come last, so that one that kills its process cannot
    hold up the others for ever."""
    seen: dict[str, int] = {}

    def place(each: Standing) -> list[int]:
        shapes = shape(each.point, "n", "alpha", "quadratic_alpha"), shape(each.point)
        return [each.state != "pending", *(seen.setdefault(x, len(seen)) for x in shapes)]

    return [each for each in sorted(found, key=place) if each.state not in layout.FINISHED]


class Runner:
    def __init__(self, job: str, folder: Path | None, *, quiet: bool) -> None:
        self._command, self._folder, self._quiet = COMMANDS[job], folder, quiet
        self._shapes: set[str] = set()
        self.results: dict[str, Result] = {}
        """Kept only if there is no folder."""

    def announce(self, number: int, count: int, unit: Unit) -> None:
        detail = f", datasets {unit.part[0]} to {sum(unit.part) - 1}" if unit.part else ""
        if not self._quiet:
            tell(f"point {number:,} of {count:,}: {unit.point.label}{detail}")

    def run(self, unit: Unit, config: Any) -> Standing:
        signals.check()
        point, folder = unit.point, self._folder and point_folder(self._folder, unit.point)
        if folder and (found := layout.standing(folder, point)).state in layout.FINISHED:
            return found
        if len(self._shapes | {shape(point)}) > MOST_SHAPES:
            forget_programs()
            self._shapes.clear()
        self._shapes.add(shape(point))
        config = config.model_copy(update={"quiet": self._quiet})
        try:
            if unit.fingerprints:
                now = self._command.prepare(config, SweepLoader(here=False)).fingerprints
                edited = ", ".join(sorted(changed(now, unit.fingerprints)))
                refuse(edited, f"your {edited} changed after the sweep began")
            if folder is None:
                result = self.results[point.name] = self._command.run(config)
                return Standing(point, result.status, result.to_dict())
            if unit.part:
                self._run_part(folder, config, unit.part)
            else:
                self._run_whole(folder, config)
        except files.Busy:
            return Standing(point, "running")
        except Exception as error:
            return self._failed(point, folder, error)
        return layout.standing(folder, point)

    def _run_part(self, folder: Path, config: Any, part: points.Part, attempts: int = 1000) -> None:
        """The last to finish joins them all. Each of its `attempts` waits half a second."""
        own = points.part_options(part) | {"out": str(points.part_folder(folder, part))}
        self._command.run(config.model_copy(update=own), points.stored_plan(folder))
        # Whoever holds the folder now may have looked before this part was there.
        for _ in range(attempts):
            signals.check()
            with suppress(files.Busy), files.held(folder):
                work = points.joined(folder, config.first_dataset)
                if work and len(work.records) >= config.datasets:
                    self._run_whole(folder, config, work)
                return

    def _run_whole(self, folder: Path, config: Any, work: points.Work | None = None) -> None:
        config = config.model_copy(update={"out": str(folder)})
        with files.held(folder):
            (folder / FAILURE).unlink(missing_ok=True)
            if work := work or points.joined(folder, getattr(config, "first_dataset", 0)):
                last = self._command.run(config, work).records.index[-1]
                _remove_parts(folder, points.covered(folder, last))
            else:
                self._command.run(config)

    def _failed(self, point: Point, folder: Path | None, error: Exception) -> Standing:
        expected = isinstance(error, ConfigError | SaveError)
        cause = " ".join((str(error) if expected else f"{type(error).__name__}: {error}").split())
        if not self._quiet:
            tell(f"error: {cause}")
        if folder is not None:
            with suppress(OSError):  # The disk may be what failed.
                folder.mkdir(parents=True, exist_ok=True)
                files.replace(folder / FAILURE, f"{cause}\n\n{traceback.format_exc()}")
        return Standing(point, "failed", failure=cause)


def remove_point(folder: Path) -> None:
    """Remove a point or a part, but only the files that we wrote."""
    with files.held(folder):
        _remove_parts(folder, list((folder / layout.PARTS).glob("*")))
        remove_result(folder)
        (folder / FAILURE).unlink(missing_ok=True)
    files.remove_if_empty(folder)


def _remove_parts(folder: Path, parts: list[Path]) -> None:
    for part in filter(Path.is_dir, parts):
        remove_point(part)
    files.remove_if_empty(folder / layout.PARTS)


def read_tasks(file: Path) -> tuple[str, list[list[Unit]]]:
    """Return the job, and the units of each task."""
    with files.reading(file, "task list", "Cancel its job and submit the sweep again") as stream:
        contents = json.load(stream)
        files.check_version(contents[files.VERSION_KEY])
        return contents["job"], [
            [Unit(Point(**point), known, part and tuple(part)) for point, known, part in task]
            for task in contents["tasks"]
        ]


def run_task(file: Path, index: int) -> set[str]:
    """Run one task of SWEEP/slurm/NUMBER/tasks.json, and return the states of its points."""
    job, tasks = read_tasks(file)
    refuse(index not in range(len(tasks)), f"{file} has {len(tasks)} tasks, and no task {index}")
    folder, states = file.resolve().parents[2], set()
    runner = Runner(job, folder, quiet=False)
    with signals.deferred():
        for number, unit in enumerate(tasks[index], start=1):
            runner.announce(number, len(tasks[index]), unit)
            if unit.wanted_by(Manifest.read(folder)):
                options = as_queued(unit.point.options, unit.fingerprints)
                states.add(runner.run(unit, resolve(None, options, COMMANDS[job].options)).state)
    with suppress(ConfigError, OSError):  # `sweep --status` would say what is wrong.
        _summarise_if_last(folder)
    return states


def _summarise_if_last(folder: Path) -> None:
    manifest, written = Manifest.read(folder), None
    places = [point_folder(folder, point) for point in manifest.points] if manifest else []
    if all((each / SUMMARY).exists() or (each / FAILURE).exists() for each in places):
        # Two tasks can end together, and the table of the one that looked first must not stand.
        while (now := SweepResult.read(folder)).counts != written:
            now.write_table(folder)
            written = now.counts
