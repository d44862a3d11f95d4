"""The command `report`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from bnn_equiv.cli import outcome, parameters
from bnn_equiv.config.report import ReportConfig
from bnn_equiv.config.resolve import resolve

if TYPE_CHECKING:
    from bnn_equiv.results.result import Result


@click.command(
    params=[
        click.Argument(["paths"], nargs=-1, required=True, metavar="PATH..."),
        *parameters.options(ReportConfig.by_name()),
    ],
    epilog="""PATH is the folder of a result or of a sweep, or a folder of such folders.

Exit codes: 0 done, 1 not saved, 2 bad input.""",
)
def report(paths: tuple[str, ...], **options: Any) -> None:
    """Make figures and tables from stored results."""
    with outcome.refusing():
        config = resolve(None, parameters.given(options), ReportConfig)

    def work() -> "Result":
        from bnn_equiv.reports.command import run_report

        return run_report(paths, config)

    sys.exit(outcome.conclude(work, as_json=config.as_json, advice=""))
