"""Results of `gep` against size."""

from matplotlib.axes import Axes

from bnn_equiv.reports import marks
from bnn_equiv.reports.gap import Scaling, draw_scaling, scalings
from bnn_equiv.reports.needs import usable
from bnn_equiv.reports.series import Keys
from bnn_equiv.reports.sources import Source
from bnn_equiv.reports.text import GEP_LABELS


def gep_scalings(results: Source, x: str | None, group_by: Keys) -> list[Scaling]:
    entries = usable(results, "gep")
    present = [name for name in GEP_LABELS if any(each.estimate(name) for each in entries)]
    return [each for name in present for each in scalings(entries, name, x, group_by)]


def plot_gep(
    results: Source, ax: Axes | None = None, *, x: str | None = None, group_by: Keys = None
) -> Axes:
    """Both distances and the three errors against a size, each with its fitted power law."""
    ax, found = marks.axes(ax), gep_scalings(results, x, group_by)
    ax.set_yscale("log")
    for each, (colour, marker) in zip(found, marks.styles(), strict=False):
        name = ", ".join(filter(None, (GEP_LABELS[each.quantity], each.series.label)))
        draw_scaling(ax, each._replace(series=each.series._replace(label=name)), colour, marker)
    marks.label_x(ax, found[0].x, [size for each in found for size in each.series.x], log=True)
    return marks.finish(ax, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)
