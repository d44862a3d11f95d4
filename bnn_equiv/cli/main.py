"""The `bnn-equiv` command. JAX is imported late, so that --help and a typo need not wait for it."""

import sys
from typing import TYPE_CHECKING, Any

import click

from bnn_equiv import __version__
from bnn_equiv.cli import outcome, parameters
from bnn_equiv.cli.report import report
from bnn_equiv.cli.sweep import sweep, task
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.resolve import resolve

if TYPE_CHECKING:
    from bnn_equiv.results.result import Result

_EPILOG = """FILE is a flat TOML file of these options, with _ for -. Options win over the file.

Exit codes: 0 done, 1 done but not saved, 2 bad input, 3 done but unreliable, 75 interrupted (the
same command goes on from the checkpoint in --out)."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def main() -> None:
    """How far is a Bayes-optimal neural network from its equivalent GLM?"""


def _execute(file: str | None, **options: Any) -> None:
    command = COMMANDS[click.get_current_context().command.name or ""]
    with outcome.refusing():
        config = resolve(file, parameters.given(options), command.options)

    def work() -> "Result":
        from bnn_equiv.cli.cache import use_cache

        if command.compiles:
            use_cache()
        return command.run(config)

    advice = outcome.RESUME if config.out else outcome.NO_FOLDER
    sys.exit(outcome.conclude(work, as_json=config.as_json, advice=advice))


@main.command(epilog="Exit codes: 0 all is well, 2 bad input, 3 the check failed.")
@click.option("--device", default="auto", metavar="X", help="auto, cpu, gpu or tpu.")
@click.option("--precision", default="auto", metavar="X", help="auto, float32 or float64.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
def doctor(as_json: bool, **options: Any) -> None:
    """Check a device against a known answer, and time one step."""
    with outcome.refusing(), outcome.interruptible(lambda _: ""):
        resolve(None, options)
        from bnn_equiv.cli.cache import use_cache
        from bnn_equiv.commands.doctor import doctor as examine

        use_cache()
        checkup = examine(**options)
    click.echo(checkup.to_json() if as_json else repr(checkup))
    outcome.warn(checkup.warnings)
    sys.exit(outcome.CODES[checkup.status])


for _name, _job in COMMANDS.items():
    _options = parameters.options(_job.options.by_name())
    _params = [click.Argument(["file"], required=False), *_options]
    main.add_command(
        click.Command(_name, callback=_execute, params=_params, help=_job.help, epilog=_EPILOG)
    )
for _command in sweep, report, task:
    main.add_command(_command)
