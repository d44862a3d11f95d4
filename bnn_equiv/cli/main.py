"""The `bnn-equiv` command, and what it prints. JAX is imported late, so that --help and a typo
need not wait for it.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
from pydantic.fields import FieldInfo

from bnn_equiv import __version__, api
from bnn_equiv.cli import process
from bnn_equiv.config.commands import COMMANDS, JOB_OPTIONS, ReportConfig, SweepConfig
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.options import Options, is_switch
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import CompareConfig
from bnn_equiv.config.sweep import read_request
from bnn_equiv.runs.progress import tell
from bnn_equiv.sweeps.slurm import requeue

RESUME = "The same command goes on from the checkpoint."
_EPILOG = """FILE is a flat TOML file of these options, with _ for -. Options win over the file.

Exit codes: 0 done, 1 done but not saved, 2 bad input, 3 done but unreliable, 75 interrupted (the
same command goes on from the checkpoint in --out)."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        tell(f"warning: {warning}")


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        named = ", ".join(map(flag, error.options))
        process.fail(f"{named}: {error.reason}" if named else error.reason, process.BAD_INPUT)


def _conclude(work: Callable[[], Any], config: Options, advice: str = "") -> int:
    """Do the work, print its result, and give the exit code. `advice` is for an interruption."""
    with process.interruptible(lambda _: advice):
        try:
            # Whatever the user's own code prints must not mix with the result.
            with redirect_stdout(sys.stderr):
                result = work()
        except SaveError as error:
            _print(error.result, config)
            process.fail(str(error), process.FAILED)
        _print(result, config)
    return process.CODES[result.status]


def _print(result: Any, config: Options) -> None:
    text = result.to_json() if config.as_json else getattr(result, "text", result.__repr__)()
    try:
        click.echo(text)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # Then its reader, such as `head`, has enough.
            tell(text)
        raise
    finally:
        warn(result.warnings)


def _run(work: Callable[[], Any], config: Options, *, on_device: bool) -> int:
    def on_host() -> Any:
        import jax

        # A command that samples nothing must not claim a GPU's memory. Setting JAX_PLATFORMS
        # would pass this on to the tasks that it submits.
        jax.config.update("jax_platforms", "cpu")
        return work()

    if on_device:
        process.require_room_for_jax()
    advice = RESUME if config.out else "Nothing is stored without --out."
    return _conclude(work if on_device else on_host, config, advice)


def _flags(fields: Mapping[str, FieldInfo], known: Mapping[str, FieldInfo] = {}) -> list[Any]:
    """Make the flags of a config's fields. Other `known` ones are taken but not shown. Values stay
    text, for the config to validate."""
    found = []
    for name, field in [*fields.items(), *((k, x) for k, x in known.items() if k not in fields)]:
        text, default, hidden = field.description or "", field.default, name not in fields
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


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def main() -> None:
    """How far is a Bayes-optimal neural network from its equivalent GLM?"""


@refusing()
def _job(file: str | None, **options: Any) -> None:
    command = COMMANDS[click.get_current_context().command.name or ""]
    config = resolve(file, _given(options), command.options)
    sys.exit(_run(lambda: command.run(config), config, on_device=command.compiles))


for _name, _command in COMMANDS.items():
    _params = _flags(_command.options.offered(), _command.options.by_name())
    _params.append(click.Argument(["file"], required=False))
    main.command(_name, params=_params, help=_command.help, epilog=_EPILOG)(_job)


@main.command(
    params=_flags(SweepConfig.by_name(), {k: x for job in JOB_OPTIONS for k, x in job.items()}),
    epilog="""FILE is a TOML file of the job's options, with a [grid] of lists, [[points]] tables,
or both, and a [slurm] table. With --status it may be the sweep's folder. The job's options can be
given here too, and win over the file.

Exit codes: 0 done or submitted, 1 a point failed, 2 bad input, 3 a point is unreliable, 75
interrupted (the same command goes on).""",
)
@click.argument("file")
@refusing()
def sweep(file: str, **options: Any) -> None:
    """Run a command at every point of a grid, here or on Slurm."""
    request = read_request(file, _given(options))
    config = request.config

    def work() -> Any:
        from bnn_equiv.sweeps.command import run_sweep

        return run_sweep(request)

    # A dry run for this machine checks its devices.
    code = _run(work, config, on_device=not (config.slurm or config.status))
    judged = code != process.INTERRUPTED if config.status else not (config.slurm or config.dry_run)
    sys.exit(code if judged else 0)


@main.command(
    params=_flags(ReportConfig.by_name()),
    epilog="""PATH is the folder of a result or of a sweep, or a folder of such folders.

Exit codes: 0 done, 1 not saved, 2 bad input.""",
)
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@refusing()
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Make figures and tables from stored results."""
    config = resolve(None, options, ReportConfig)
    sys.exit(_conclude(lambda: api.report(*paths, **options), config))


@main.command(
    params=_flags(
        {x: CompareConfig.by_name()[x] for x in ("device", "precision", "json", "quiet")}
    ),
    epilog="Exit codes: 0 all is well, 2 bad input, 3 the check failed.",
)
@refusing()
def doctor(**options: Any) -> None:
    """Check a device against known answers, and time one step."""
    config = resolve(None, options, CompareConfig)
    process.require_room_for_jax()
    from bnn_equiv.commands.doctor import doctor as examine

    sys.exit(_conclude(lambda: examine(config.device, config.precision, config.quiet), config))


@main.command(hidden=True)
@click.argument("file", type=Path)
@click.argument("index", type=int)
@refusing()
def task(file: Path, index: int) -> None:
    """Run one task of the array that `sweep --slurm` submitted."""
    with process.interruptible(requeue):
        process.require_room_for_jax()
        from bnn_equiv.sweeps.runner import run_task

        # An unreliable point is a result, which the summary shows; the task did its job.
        sys.exit(process.FAILED if "failed" in run_task(file, index) else 0)
