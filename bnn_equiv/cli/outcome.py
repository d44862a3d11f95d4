"""What the command line prints, and the exit code of each outcome."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

import click

from bnn_equiv.cli.process import BAD_INPUT, FAILED, UNRELIABLE, fail, interruptible
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.runs.progress import tell
from bnn_equiv.runs.signals import INTERRUPTED

if TYPE_CHECKING:
    from bnn_equiv.results.result import Result

CODES = {"ok": 0, "failed": FAILED, "unreliable": UNRELIABLE, "incomplete": INTERRUPTED}
RESUME = "The same command goes on from the checkpoint."
NO_FOLDER = "Nothing is stored without --out."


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
