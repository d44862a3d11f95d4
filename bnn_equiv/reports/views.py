"""Which title, table and panels show the result of each command."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from bnn_equiv.reports import tables, text
from bnn_equiv.reports.markup import sweep_table
from bnn_equiv.reports.tables import named_starts
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep import SweepResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class View(NamedTuple):
    table: Callable[[Result], tables.Blocks]
    panels: list[str]
    """Functions of `reports.panels`, by name, so that printing does not import Matplotlib."""
    title: Callable[[Result], str] = text.title


VIEWS = {
    "compare": View(tables.compare, ["path", "errors", "learning_curve"]),
    "error": View(tables.compare, ["errors"]),
    "sample": View(tables.sample, ["predictions", "trace"]),
    "theory": View(tables.theory, ["theory"], text.theory_title),
    "train": View(tables.train, ["learners", "curves"]),
    "gep": View(tables.gep, ["distances"]),
}


def table(result: Result) -> str:
    if isinstance(result, SweepResult):
        return sweep_table(result)
    view = VIEWS[result.command]
    blocks = [view.title(result)], *view.table(result)
    return f"{text.paragraphs(blocks)}\nstatus: {result.status}"


def plot(result: Result, ax: "Axes | Figure | None") -> "Axes":
    from bnn_equiv.reports import panels

    view = VIEWS[result.command]
    names = panels.of_starts(result) if named_starts(result) else view.panels
    return panels.draw(result, view.title(result), names, ax)
