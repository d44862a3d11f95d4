"""The command `sweep`: it takes a folder without harm to what that holds, and then runs the missing
points, submits them to Slurm as a job array, or says how far they have come."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, SaveError, refuse
from bnn_equiv.config.sweep import Request, SlurmOptions
from bnn_equiv.results import files
from bnn_equiv.results import sweep as layout
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.folder import RESULT
from bnn_equiv.results.migrations import KEEP_OLD_MODEL
from bnn_equiv.results.result import changed
from bnn_equiv.results.sweep import POINTS, SLURM, Manifest, Standing, SweepResult, point_folder
from bnn_equiv.runs import signals
from bnn_equiv.sweeps import points, slurm
from bnn_equiv.sweeps.points import Unit, stem
from bnn_equiv.sweeps.runner import Runner, read_tasks, remove_point, shape, unfinished

SUMMARY_SECONDS = 30
Queued = dict[str, set[int | None]]
"""By a point's name, the first dataset of each of its parts that a live task has; None for all."""


def run_sweep(request: Request) -> SweepResult:
    config = request.config
    folder = None if config.out is None else Path(config.out).expanduser()
    stored = Manifest.read(folder) if folder else None
    refuse(config.status and not stored, f"{folder} holds no sweep")
    if folder and stored and not request.drafts:
        return _status(folder, stored)
    manifest, configs, notes = points.plan(request, stored)
    if config.dry_run:
        result = _dry_run(request, manifest, folder)
    elif folder is None:
        result = _run_here(manifest, configs, None, quiet=config.quiet)
    elif config.status:
        result = _status(folder, _reconciled(folder, manifest, overwrite=False)[0])
    elif config.slurm:
        slurm.try_out(slurm.batch_script(request.cluster, 1, folder.resolve()))
        with _claimed(folder, manifest, overwrite=config.overwrite) as manifest:
            result = _submit(folder, manifest, request.cluster)
    else:
        with _claimed(folder, manifest, overwrite=config.overwrite) as manifest:
            result = _run_here(manifest, configs, folder, quiet=config.quiet)
    result.warnings.extend(notes)
    return result


def _reconciled(folder: Path, wanted: Manifest, *, overwrite: bool) -> tuple[Manifest, list[str]]:
    """Return the manifest to write, and the points whose stored work must be removed first. A sweep
    that shares a point with the stored one is that sweep, grown or shrunk. Nothing is written."""
    files.check_writable(folder)
    stored = Manifest.read(folder)
    for file in folder / RESULT, folder / CHECKPOINT, *([] if stored else [folder / layout.TABLE]):
        refuse(file.exists(), f"{file} is not part of a sweep; move it or choose another", "out")
    if stored is None:
        return wanted, []

    def conflict(found: object, reason: str) -> None:
        advice = "choose another folder, or overwrite those points"
        refuse(bool(found) and not overwrite, f"{reason}; {advice}", "out", "overwrite")

    had, has = stored.fingerprints, wanted.fingerprints
    worked = {name: had[name] for name in had if _has_work(folder / POINTS / name)}
    new = set(map(stem, has.keys() - had))
    left = [point.name for point in stored.points if point.name in worked and point.name not in has]
    twins = [name for name in left if stem(name) + points.WITH_INTERCEPT in new]
    conflict(
        twins,
        f"{folder} holds {len(twins):,} of these points with a GLM that has no intercept; go on "
        f"with {KEEP_OLD_MODEL}, or put intercept = [false, true] in the grid to have both models",
    )
    if worked and not had.keys() & has:
        reason = f"it differs in {', '.join(_differences(stored, wanted))}"
        conflict(worked, f"{folder} holds another sweep, with no point in common ({reason})")
        return wanted, list(worked)
    edits = {k: x for k in worked if k in has and (x := changed(had[k], has[k]))}
    edited = ", ".join(sorted(set().union(*edits.values())))
    conflict(edits, f"your {edited} changed since {len(edits):,} points in {folder} were run")
    kept = {name: known for name, known in worked.items() if name not in twins}
    return replace(wanted, fingerprints=kept | has), [*edits, *twins]


def _has_work(folder: Path) -> bool:
    written = any((folder / name).exists() for name in (RESULT, CHECKPOINT, layout.PARTS))
    return written or files.in_use(folder)


def _differences(stored: Manifest, wanted: Manifest) -> list[str]:
    def values(manifest: Manifest, key: str) -> set[str]:
        return {repr(point.options.get(key)) for point in manifest.points}

    keys = {key for each in (stored, wanted) for point in each.points for key in point.options}
    found = {key for key in keys if not values(stored, key) & values(wanted, key)}
    found |= {"job"} if stored.job != wanted.job else set()
    # A point's seed follows from the rest.
    return sorted(found - {"seed"} or found or {"its points"})


@contextmanager
def _claimed(folder: Path, wanted: Manifest, *, overwrite: bool) -> Iterator[Manifest]:
    """Lock the folder, remove the work that is to be overwritten, and write the manifest."""
    with signals.deferred(), files.held(folder, tidy=False):
        manifest, stale = _reconciled(folder, wanted, overwrite=overwrite)
        try:
            for name in stale:
                remove_point(folder / POINTS / name)
            manifest.write(folder)
        except OSError as error:
            raise ConfigError(f"cannot write in {folder}: {error.strerror}", "out") from None
        yield manifest


def _run_here(
    manifest: Manifest, configs: dict[str, Any], folder: Path | None, *, quiet: bool
) -> SweepResult:
    runner, written = Runner(manifest.job, folder, quiet=quiet), time.monotonic()
    found = {each.point.name: each for each in manifest.standings(folder)}
    waiting = [each.point for each in unfinished([*found.values()])]

    def summary() -> SweepResult:
        result = SweepResult.of(manifest, [*found.values()], folder, runner.results)
        if folder is not None:
            result.write_table(folder)
        return result

    try:
        for number, point in enumerate(waiting, start=len(found) - len(waiting) + 1):
            unit = Unit(point, manifest.fingerprints[point.name])
            runner.announce(number, len(found), unit)
            found[point.name] = runner.run(unit, configs[point.name])
            if time.monotonic() - written > SUMMARY_SECONDS:
                with suppress(SaveError):
                    summary()
                written = time.monotonic()
    except signals.Interrupted:
        with suppress(SaveError):
            summary()
        raise
    return summary()


def _status(folder: Path, manifest: Manifest) -> SweepResult:
    live, notes = Queued(), []
    try:
        live = _queued(folder, manifest)
    except ConfigError as error:
        notes.append(f"Points in Slurm's queue are shown as pending or partial: {error.reason}.")
    result = SweepResult.of(manifest, manifest.standings(folder, live), folder)
    if (folder / SLURM).exists() and not notes and result.counts.keys() & {"pending", "partial"}:
        notes.append(
            "Some points are neither finished nor in the queue. If their tasks ended early, the "
            f"logs in {folder / SLURM} say why. Submit the sweep again to run them."
        )
    result.warnings.extend(notes)
    result.write_table(folder)
    return result


def _dry_run(request: Request, manifest: Manifest, folder: Path | None) -> SweepResult:
    stale = _reconciled(folder, manifest, overwrite=request.config.overwrite)[1] if folder else []
    live, notes, place = Queued(), [], folder or Path("OUT")
    if request.config.slurm:
        try:
            slurm.try_out(slurm.batch_script(request.cluster, 1, place))
            live = _queued(place, manifest)
        except ConfigError as error:
            notes.append(f"It could not be submitted from here: {error.reason}.")
    found = manifest.standings(folder, live)
    found = [Standing(x.point, "pending") if x.point.name in stale else x for x in found]
    waiting = [each.point for each in unfinished(found)]
    plan: dict[str, Any] = {"to_run": len(waiting), "to_remove": len(stale)}
    plan["shapes"] = len(set(map(shape, waiting))) if COMMANDS[manifest.job].compiles else 0
    if request.config.slurm:
        tasks = len(_tasks(place, manifest, found, live, request.cluster))
        script = slurm.batch_script(request.cluster, tasks, _next_submission(place))
        plan |= {"tasks": tasks} | ({"script_text": script} if tasks else {})
    result = SweepResult.of(manifest, found, folder)
    return replace(result, plan=plan, warnings=[*result.warnings, *notes])


def _submit(folder: Path, manifest: Manifest, cluster: SlurmOptions) -> SweepResult:
    # The queue is read first: a task that leaves it after that has left its results.
    live, place = _queued(folder, manifest), _next_submission(folder)
    tasks = _tasks(folder, manifest, manifest.standings(folder, live), live, cluster)
    plan: dict[str, Any] = {"tasks": len(tasks)}
    if tasks:
        script = slurm.batch_script(cluster, len(tasks), place)
        listed = [[[asdict(unit.point), *unit[1:]] for unit in task] for task in tasks]
        contents = {files.VERSION_KEY: files.VERSION, "job": manifest.job, "tasks": listed}
        try:
            place.mkdir(parents=True)
            files.replace(place / slurm.TASKS, json.dumps(contents))
            files.replace(place / slurm.SCRIPT, script.encode(errors="surrogateescape"))
        except OSError as error:
            raise ConfigError(f"cannot write in {place}: {error.strerror}", "out") from None
        plan |= {"job_id": slurm.queue(script, place), "script": str(place / slurm.SCRIPT)}
    for point in (unit.point for task in tasks for unit in task):
        live[point.name] = set()
        with suppress(OSError):
            (point_folder(folder, point) / layout.FAILURE).unlink()
            files.remove_if_empty(point_folder(folder, point))
    result = SweepResult.of(manifest, manifest.standings(folder, live), folder)
    result.write_table(folder)
    return replace(result, plan=plan)


def _next_submission(folder: Path) -> Path:
    names = [each.name for each in (folder / SLURM).glob("*") if each.name.isdecimal()]
    return folder.resolve() / SLURM / f"{max(map(int, names), default=0) + 1:03d}"


def _queued(folder: Path, manifest: Manifest) -> Queued:
    submissions, found = list((folder.resolve() / SLURM).glob(f"*/{slurm.TASKS}")), Queued()
    live = slurm.live_tasks() if submissions else set()
    for file in submissions:
        if indices := [index for place, index in live if place == file.parent]:
            tasks = read_tasks(file)[1]
            for unit in (x for index in indices for x in tasks[index] if x.wanted_by(manifest)):
                found.setdefault(unit.point.name, set()).add(unit.part and unit.part[0])
    return found


def _tasks(
    folder: Path, manifest: Manifest, found: list[Standing], live: Queued, cluster: SlurmOptions
) -> list[list[Unit]]:
    """Pack all work that is neither finished nor under way."""
    size, units = cluster.datasets_per_task, []
    for each in unfinished(found):
        point, taken = each.point, live.get(each.point.name, set())
        if None in taken or (each.state == "running" and not taken):
            continue
        unit = Unit(point, manifest.fingerprints[point.name])
        if size and (split := points.missing_parts(point_folder(folder, point), each, size)):
            units += [unit._replace(part=part) for part in split if part[0] not in taken]
        elif not taken:
            units.append(unit)
    return pack(units, cluster, slurm.array_limit())


def pack(units: Sequence[Unit], cluster: SlurmOptions, limit: int) -> list[list[Unit]]:
    """Neighbouring points share a task, as they often share a compilation. Parts are dealt out."""
    refuse(limit < 1, "this cluster allows no job arrays (MaxArraySize is 0)", "slurm")
    wholes, pieces = [x for x in units if not x.part], [x for x in units if x.part]
    most = min(cluster.max_tasks, limit)
    shared = min(math.ceil(len(wholes) / cluster.points_per_task), most)
    tasks: list[list[Unit]] = [[] for _ in range(min(shared + len(pieces), most))]
    for k, unit in enumerate(wholes):
        tasks[k * shared // len(wholes)].append(unit)
    for k, unit in enumerate(pieces, start=shared):
        tasks[k % len(tasks)].append(unit)
    return tasks
