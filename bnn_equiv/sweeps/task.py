"""One task of a sweep's job array."""

from contextlib import suppress
from pathlib import Path

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import resolve
from bnn_equiv.results.folder import SUMMARY
from bnn_equiv.results.sweep import FAILURE, Manifest, point_folder
from bnn_equiv.results.sweep_result import SweepResult
from bnn_equiv.runs import signals
from bnn_equiv.sweeps.runner import Runner
from bnn_equiv.sweeps.submission import read_tasks


def run_task(file: Path, index: int) -> set[str]:
    """`file` lies in SWEEP/slurm/NUMBER. Returns the states in which its points were left."""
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
                config = resolve(None, point.options, COMMANDS[job].options)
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
