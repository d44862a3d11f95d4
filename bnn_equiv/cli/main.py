"""The `bnn-equiv` command, and what it prints. JAX is imported late, so that --help and a typo
need not wait for it.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from pydantic.fields import FieldInfo

from bnn_equiv import __version__, api
from bnn_equiv.cli.process import (
    BAD_INPUT,
    FAILED,
    UNRELIABLE,
    fail,
    interruptible,
    require_room_for_jax,
)
from bnn_equiv.config.commands import COMMANDS, ReportConfig
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.options import Options, is_switch
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sweep import JOB_OPTIONS, SweepConfig, read_request
from bnn_equiv.runs.progress import tell
from bnn_equiv.runs.signals import INTERRUPTED
from bnn_equiv.sweeps.slurm import requeue_this_task

if TYPE_CHECKING:
    from bnn_equiv.results.result import Result

CODES = {"ok": 0, "failed": FAILED, "unreliable": UNRELIABLE, "incomplete": INTERRUPTED}
RESUME = "The same command goes on from the checkpoint."


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        named = ", ".join(map(flag, error.options))
        fail(f"{named}: {error.reason}" if named else error.reason, BAD_INPUT)


def conclude(work: Callable[[], "Result"], *, as_json: bool, advice: str) -> int:
    """Do the work, print its result, and give the exit code."""
    with refusing(), interruptible(lambda _: advice):
        try:
            # Whatever the user's own code prints must not mix with the result.
            with redirect_stdout(sys.stderr):
                result = work()
        except SaveError as error:
            _print(error.result, as_json)
            fail(str(error), FAILED)
        _print(result, as_json)
    return CODES[result.status]


def _print(result: "Result", as_json: bool) -> None:
    text = result.to_json() if as_json else result.text()
    try:
        click.echo(text)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # Then its reader, such as `head`, has enough.
            tell(text)
        raise
    finally:
        warn(result.warnings)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        tell(f"warning: {warning}")


_EPILOG = """FILE is a flat TOML file of these options, with _ for -. Options win over the file.

Exit codes: 0 done, 1 done but not saved, 2 bad input, 3 done but unreliable, 75 interrupted (the
same command goes on from the checkpoint in --out)."""


def _options(fields: Mapping[str, FieldInfo], *, hidden: bool = False) -> list[click.Parameter]:
    """Make the flags of a config's fields. Values stay text, for the config to validate."""
    found: list[click.Parameter] = []
    for name, field in fields.items():
        text, default = field.description or "", field.default
        if is_switch(field):
            forms = f"{flag(name)}/{flag('no_' + name)}"
            found.append(click.Option([forms, name], default=None, help=text, hidden=hidden))
        else:
            text += "" if default in (None, {}) else f"  [default: {default}]"
            more: dict[str, Any] = {"multiple": name in ("observables", "method"), "hidden": hidden}
            found.append(click.Option([flag(name)], metavar="X", help=text, **more))
    return found


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in ((), None)}


def _conclude(
    work: Callable[[], Any], config: Options, *, compiles: bool, on_cpu: bool = True
) -> int:
    def with_jax() -> Any:
        if compiles:
            require_room_for_jax()
        elif on_cpu:
            import jax

            # A command that samples nothing must not claim a GPU's memory. Setting JAX_PLATFORMS
            # would pass this on to the tasks that it submits.
            jax.config.update("jax_platforms", "cpu")
        return work()

    advice = RESUME if config.out else "Nothing is stored without --out."
    return conclude(with_jax, as_json=config.as_json, advice=advice)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def main() -> None:
    """How far is a Bayes-optimal neural network from its equivalent GLM?"""


def _execute(file: str | None, **options: Any) -> None:
    command = COMMANDS[click.get_current_context().command.name or ""]
    with refusing():
        config = resolve(file, _given(options), command.options)
    sys.exit(_conclude(lambda: command.run(config), config, compiles=command.compiles))


for _name, _job in COMMANDS.items():
    _params = [click.Argument(["file"], required=False), *_options(_job.options.offered())]
    _params += _options({k: _job.options.by_name()[k] for k in _job.options.refused}, hidden=True)
    main.command(_name, params=_params, help=_job.help, epilog=_EPILOG)(_execute)


@main.command(
    params=[
        click.Argument(["file"]),
        *_options(SweepConfig.by_name()),
        *_options({k: x for job in JOB_OPTIONS for k, x in job.items()}, hidden=True),
    ],
    epilog="""FILE is a TOML file of the job's options, with a [grid] of lists, [[points]] tables,
or both, and a [slurm] table. With --status it may be the sweep's folder. The job's options can be
given here too, and win over the file.

Exit codes: 0 done or submitted, 1 a point failed, 2 bad input, 3 a point is unreliable, 75
interrupted (the same command goes on).""",
)
def sweep(file: str, **options: Any) -> None:
    """Run a command at every point of a grid, here or on Slurm."""
    given, request, path = _given(options), None, Path(file).expanduser()
    with refusing():
        if not (given.get("status") and path.is_dir()):
            request = read_request(file, given)
        config = request.config if request else resolve(None, given, SweepConfig)

    def work() -> Any:
        from bnn_equiv.sweeps.command import folder_status, run_sweep

        return run_sweep(request) if request else folder_status(path)

    runs_here = not (config.status or config.slurm or config.dry_run)
    # A folder's status needs no JAX, and a dry run for this machine checks its devices.
    on_cpu = bool(request and (config.slurm or config.status))
    code = _conclude(work, config, compiles=runs_here, on_cpu=on_cpu)
    sys.exit(code if runs_here or (config.status and code != CODES["incomplete"]) else 0)


@main.command(
    params=_options(ReportConfig.by_name()),
    epilog="""PATH is the folder of a result or of a sweep, or a folder of such folders.

Exit codes: 0 done, 1 not saved, 2 bad input.""",
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Make figures and tables from stored results."""
    with refusing():
        as_json = resolve(None, options, ReportConfig).as_json
    sys.exit(conclude(lambda: api.report(*paths, **options), as_json=as_json, advice=""))


@main.command(epilog="Exit codes: 0 all is well, 2 bad input, 3 the check failed.")
@click.option("--device", default="auto", metavar="X", help="auto, cpu, gpu or tpu.")
@click.option("--precision", default="auto", metavar="X", help="auto, float32 or float64.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
def doctor(as_json: bool, **options: Any) -> None:
    """Check a device against known answers, and time one step."""
    with refusing(), interruptible(lambda _: ""):
        resolve(None, options)
        require_room_for_jax()
        from bnn_equiv.commands.doctor import doctor as examine

        checkup = examine(**options)
    click.echo(checkup.to_json() if as_json else repr(checkup))
    warn(checkup.warnings)
    sys.exit(CODES[checkup.status])


@main.command(hidden=True)
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("index", type=int)
def task(file: Path, index: int) -> None:
    """Run one task of the array that `sweep --slurm` submitted."""
    with refusing(), interruptible(_requeue):
        require_room_for_jax()
        from bnn_equiv.sweeps.submission import run_task

        states = run_task(file, index)
    # An unreliable point is a result, which the summary shows; the task did its job.
    sys.exit(FAILED if "failed" in states else 0)


def _requeue(number: signal.Signals, most_restarts: int = 100) -> str:
    """USR1 means that the time is nearly up. TERM means pre-emption, after which Slurm requeues
    the task by itself, or `scancel`, after which it must stay away. A task whose time
    limit is too short for any progress gives up after `most_restarts`."""
    if number.name != "SIGUSR1" or "SLURM_ARRAY_TASK_ID" not in os.environ:
        return ""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= most_restarts:
        return f"After {most_restarts} restarts, submit with a longer time."
    # Slurm answers a requeue with TERM.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        requeue_this_task()
    except ConfigError as error:
        return f"It is not requeued: {error.reason}. Submit the sweep again."
    return "The task is requeued."
