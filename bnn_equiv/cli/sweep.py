"""The command `sweep`, and the task that Slurm runs for it."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bnn_equiv.cli import outcome, parameters
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sweep import SweepConfig, read_request
from bnn_equiv.sweeps import slurm

if TYPE_CHECKING:
    from bnn_equiv.results.result import Result

MOST_RESTARTS = 100
"""A task whose time limit is too short for any progress must not come back for ever."""

_OWN = SweepConfig.by_name()
_OF_JOBS = {
    k: x for job in COMMANDS.values() for k, x in job.options.by_name().items() if k not in _OWN
}


@click.command(
    params=[
        click.Argument(["file"]),
        *parameters.options(_OWN),
        *parameters.options(_OF_JOBS, hidden=True),
    ],
    epilog="""FILE is a TOML file of the job's options, with a [grid] of lists, [[points]] tables,
or both, and a [slurm] table. With --status it may be the sweep's folder. The job's options can be
given here too, and win over the file.

Exit codes: 0 done or submitted, 1 a point failed, 2 bad input, 3 a point is unreliable, 75
interrupted (the same command goes on).""",
)
def sweep(file: str, **options: Any) -> None:
    """Run a command at every point of a grid, here or on Slurm."""
    given, request, path = parameters.given(options), None, Path(file).expanduser()
    with outcome.refusing():
        if not (given.get("status") and path.is_dir()):
            request = read_request(file, given)
        config = request.config if request else resolve(None, given, SweepConfig)

    def work() -> "Result":
        from bnn_equiv.cli.cache import use_cache
        from bnn_equiv.sweeps.command import folder_status, run_sweep

        if runs_here:
            use_cache()
        return run_sweep(request) if request else folder_status(path)

    runs_here = not (config.status or config.slurm or config.dry_run)
    advice = outcome.RESUME if config.out else outcome.NO_FOLDER
    code = outcome.conclude(work, as_json=config.as_json, advice=advice)
    if runs_here:
        sys.exit(code)
    sys.exit(code if config.status and code != outcome.CODES["incomplete"] else 0)


@click.command(hidden=True)
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("index", type=int)
def task(file: Path, index: int) -> None:
    """Run one task of the array that `sweep --slurm` submitted."""
    with outcome.refusing(), outcome.interruptible(_requeue):
        from bnn_equiv.cli.cache import use_cache
        from bnn_equiv.sweeps.submission import run_task

        use_cache()
        states = run_task(file, index)
    # An unreliable point is a result, which the summary shows; the task did its job.
    sys.exit(outcome.FAILED if "failed" in states else 0)


def _requeue(number: signal.Signals) -> str:
    """USR1 means that the time is nearly up. TERM means pre-emption, after which Slurm requeues
    the task by itself, or `scancel`, after which it must stay away."""
    if number.name != "SIGUSR1" or "SLURM_ARRAY_TASK_ID" not in os.environ:
        return ""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MOST_RESTARTS:
        return f"After {MOST_RESTARTS} restarts, submit with a longer time."
    # Slurm answers a requeue with TERM.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        slurm.requeue_this_task()
    except ConfigError as error:
        return f"It is not requeued: {error.reason}. Submit the sweep again."
    return "The task is requeued."
