"""The command `sweep`."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bnn_equiv.commands.preparation import Loader, SweepLoader
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.resolve import File
from bnn_equiv.config.sweep import Request, read_request
from bnn_equiv.results.sweep import FINISHED, SLURM, Manifest, Point, Standing, SweepResult
from bnn_equiv.runs import signals
from bnn_equiv.sweeps import slurm, submission
from bnn_equiv.sweeps.points import check_splits, naming_the_point, plan_points, with_stored_names
from bnn_equiv.sweeps.runner import Runner, by_shape, claimed, reconcile, shape


def sweep(config: File = None, **options: Any) -> SweepResult:
    path = Path(config).expanduser() if isinstance(config, str | os.PathLike) else None
    if options.get("status") and path and path.is_dir():
        return folder_status(path)
    return run_sweep(read_request(config, options))


def run_sweep(request: Request) -> SweepResult:
    config = request.config
    loader = SweepLoader(here=not (config.slurm or config.status))
    points, configs, notes = plan_points(request, loader)
    folder = None if config.out is None else Path(config.out).expanduser()
    manifest = _vetted(request, points, configs, loader)
    if stored := folder and Manifest.read(folder):
        manifest = with_stored_names(manifest, stored)
    if config.dry_run:
        result = _dry_run(request, manifest, folder)
    elif folder is None:
        result = _run_here(request, configs, manifest, None)
    elif config.status:
        if stored is None:
            raise ConfigError(f"{folder} holds no sweep yet", "out")
        result = _status(folder, reconcile(folder, manifest, overwrite=False)[0])
    elif config.slurm:
        result = _submit(request, manifest, folder)
    else:
        with claimed(folder, manifest, overwrite=config.overwrite) as manifest:
            result = _run_here(request, configs, manifest, folder)
    result.warnings.extend(notes)
    return result


def folder_status(folder: Path) -> SweepResult:
    if (manifest := Manifest.read(folder)) is None:
        raise ConfigError(f"{folder} holds no sweep")
    return _status(folder, manifest)


def _vetted(request: Request, points: list[Point], configs: list[Any], loader: Loader) -> Manifest:
    config, fingerprints = request.config, {}
    for point, own in zip(points, configs, strict=True):
        with naming_the_point(request.source, point.label):
            if config.slurm:
                submission.check_can_travel(own)
                if request.cluster.datasets_per_task:
                    check_splits(config.job, point)
            fingerprints[point.name] = COMMANDS[config.job].prepare(own, loader).fingerprints
    return Manifest(config.job, points, fingerprints)


def _run_here(
    request: Request, configs: list[Any], manifest: Manifest, folder: Path | None, every: float = 30
) -> SweepResult:
    """The summary is written anew after `every` seconds."""
    runner = Runner(manifest.job, folder, request.config.quiet)
    by_name = {point.name: x for point, x in zip(manifest.points, configs, strict=True)}
    found = {each.point.name: each for each in manifest.standings(folder)}
    waiting = [each.point for each in by_shape([*found.values()]) if each.state not in FINISHED]

    def summary() -> SweepResult:
        result = SweepResult.of(manifest, list(found.values()), folder, runner.results)
        if folder is not None:
            result.write_table(folder)
        return result

    written = time.monotonic()
    try:
        for number, point in enumerate(waiting, start=len(found) - len(waiting) + 1):
            runner.announce(number, len(found), point.label)
            name = point.name
            found[name] = runner.run(point, by_name[name], manifest.fingerprints[name])
            if time.monotonic() - written > every:
                with suppress(SaveError):
                    summary()
                written = time.monotonic()
    except signals.Interrupted:
        with suppress(SaveError):
            summary()
        raise
    return summary()


def _status(folder: Path, manifest: Manifest) -> SweepResult:
    live, notes = submission.Queued(), []
    try:
        live = submission.queued(folder, manifest)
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


def _submit(request: Request, wanted: Manifest, folder: Path) -> SweepResult:
    slurm.try_out(slurm.batch_script(request.cluster, 1, folder.resolve()))
    with claimed(folder, wanted, overwrite=request.config.overwrite) as manifest:
        # The queue is read first: a task that leaves it after that has left its results.
        live = submission.queued(folder, manifest)
        found = manifest.standings(folder, live)
        tasks = submission.plan_tasks(folder, manifest, found, live, request.cluster)
        plan = submission.submit(folder, manifest.job, tasks, request.cluster) if tasks else {}
        live |= {unit.point.name: set() for task in tasks for unit in task}
        result = SweepResult.of(manifest, manifest.standings(folder, live), folder)
        result.write_table(folder)
    return replace(result, plan={"tasks": len(tasks)} | plan)


def _dry_run(request: Request, manifest: Manifest, folder: Path | None) -> SweepResult:
    stale = reconcile(folder, manifest, overwrite=request.config.overwrite)[1] if folder else []
    live, notes, place = submission.Queued(), [], folder or Path("OUT")
    if request.config.slurm:
        try:
            slurm.try_out(slurm.batch_script(request.cluster, 1, place))
            live = submission.queued(place, manifest)
        except ConfigError as error:
            notes.append(f"It could not be submitted from here: {error.reason}.")
    found = manifest.standings(folder, live)
    found = [Standing(x.point, "pending") if x.point.name in stale else x for x in found]
    waiting = [each.point for each in found if each.state not in FINISHED]
    plan: dict[str, Any] = {"to_run": len(waiting), "to_remove": len(stale)}
    plan["shapes"] = len(set(map(shape, waiting))) if COMMANDS[manifest.job].compiles else 0
    if request.config.slurm:
        tasks = len(submission.plan_tasks(place, manifest, found, live, request.cluster))
        script = slurm.batch_script(request.cluster, tasks, submission.next_submission(place))
        plan |= {"tasks": tasks} | ({"script_text": script} if tasks else {})
    result = SweepResult.of(manifest, found, folder)
    return replace(result, plan=plan, warnings=[*result.warnings, *notes])
