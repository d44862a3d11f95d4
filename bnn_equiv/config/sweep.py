"""A sweep's file and options, and the grid of points that they make."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.config.options import Options, option
from bnn_equiv.config.resolve import File, layered, resolve
from bnn_equiv.config.slurm import SlurmOptions
from bnn_equiv.config.toml_file import anchored, read_tables
from bnn_equiv.config.values import Switch, is_list, one_of

MAX_POINTS = 100_000
HEADINGS = ("grid", "points", "slurm")


class SweepConfig(Options):
    """These are the sweep's own options. All others go to its job."""

    job: Annotated[str, one_of(tuple(COMMANDS))] = option(
        "compare", f"The command to run at each point: {', '.join(COMMANDS)}."
    )
    slurm: Switch = option(False, "Submit what is missing to Slurm, and return.")
    status: Switch = option(False, "Show each point's state and rebuild summary.csv; run nothing.")
    dry_run: Switch = option(False, "Check every point and show the plan; run and write nothing.")


JOB_OPTIONS = [
    {k: x for k, x in job.options.by_name().items() if k not in {"from", *Options.by_name()}}
    for job in COMMANDS.values()
]
"""A sweep passes these options on to each job."""


class SweepTables(BaseModel):
    """In Python, the tables of a sweep's file are options too. `read_request` checks them."""

    grid: Annotated[Any, "Mapping"] = option(None, "A list of values for each option to vary.")
    points: Annotated[Any, "Iterable[Mapping]"] = option(
        None, "A mapping of options for each point to run the grid at."
    )
    slurm: Annotated[Any, "Mapping"] = option(
        None, "True submits what is missing to Slurm; so does a mapping of its options."
    )


class Draft(NamedTuple):
    """This is one point, before it is checked."""

    written: dict[str, Any]
    """These are its values of the grid's and the points' keys, as the user wrote them."""
    options: dict[str, Any]

    def __str__(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self.written.items())


class Request(NamedTuple):
    config: SweepConfig
    cluster: SlurmOptions
    drafts: list[Draft]
    source: str
    """A message about a point starts with this."""


def read_request(file: File, options: Mapping[str, Any]) -> Request:
    """An option wins over the file, even over a key of its grid."""
    stored = {} if file is None else read_tables(file)
    folder, source = (Path(), "") if file is None else (Path(file).expanduser().parent, f"{file}: ")
    given = {key: value for key, value in options.items() if value is not None}
    cluster = stored.pop("slurm", {})
    if isinstance(given.get("slurm"), Mapping) and isinstance(cluster, Mapping):
        cluster, given["slurm"] = {**cluster, **given["slurm"]}, True
    own = SweepConfig.by_name().keys()
    for key in stored.keys() & {"status", "dry_run"}:
        raise ConfigError(f"{source}{key} is for the command line, not for the file")
    config = resolve(None, {k: x for k, x in (stored | given).items() if k in own}, SweepConfig)
    if config.status and config.dry_run:
        raise ConfigError("give one of the two, not both", "status", "dry_run")
    if (config.status or (config.slurm and not config.dry_run)) and config.out is None:
        raise ConfigError("name the sweep's folder", "out")

    of_sweep = {*own, *HEADINGS}
    base = {key: value for key, value in stored.items() if key not in of_sweep}
    over = {key: value for key, value in given.items() if key not in of_sweep}
    try:
        _check_keys(base, config.job, "")
        rows = _rows((stored | given).get("grid"), (stored | given).get("points"), config.job)
        slurm = SlurmOptions.from_table({} if config.status else cluster)
    except ConfigError as error:
        raise ConfigError(f"{source}{error}") from None
    _check_keys(over, config.job, "")
    drafts = []
    for row in rows:
        written = {key: value for key, value in layered(row, over).items() if key not in over}
        drafts.append(Draft(written, layered(anchored(layered(base, written), folder), over)))
    return Request(config, slurm, drafts, source)


def _rows(grid: Any, points: Any, job: str) -> list[dict[str, Any]]:
    """Pair each of the points with each combination of the grid."""
    if grid is None and points is None:
        raise ConfigError("a sweep needs a [grid] of lists, [[points]] tables, or both")
    grid, points = {} if grid is None else grid, [{}] if points is None else points
    if not isinstance(grid, Mapping):
        raise ConfigError("[grid] must be one table of lists, such as d = [8, 16]")
    if (
        not is_list(points)
        or not (points := list(points))
        or not all(isinstance(each, Mapping) for each in points)
    ):
        raise ConfigError("points must be tables of options, each under the heading [[points]]")
    _check_keys(grid, job, "[grid] ")
    axes = {}
    for key, values in grid.items():
        if not is_list(values) or not (entries := list(itertools.islice(values, MAX_POINTS + 1))):
            raise ConfigError(f"[grid] {key}: expected a list of values, got {values!r}")
        axes[key] = entries
    for point in points:
        _check_keys(point, job, "[[points]] ")
        for key in point.keys() & axes.keys():
            raise ConfigError(f"{key} is in both [grid] and [[points]]; keep it in one")
    if (count := len(points) * math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ConfigError(f"this makes {count:,} points, and a sweep may have {MAX_POINTS:,}")
    combinations = list(itertools.product(*axes.values()))
    return [{**point, **dict(zip(axes, x, strict=True))} for point in points for x in combinations]


def _check_keys(options: Mapping[str, Any], job: str, where: str) -> None:
    known, own = COMMANDS[job].options.by_name().keys(), SweepConfig.by_name().keys()
    for key in map(str, options):
        if key in {*own, *HEADINGS}:
            raise ConfigError(f"{where}{key}: this holds for the whole sweep; put it at the top")
        if key in ("from", "from_"):
            raise ConfigError(f"{where}from: a sweep samples; predict from stored weights apart")
        if key not in known and key.removeprefix("no_") not in known:
            hint = suggestion(key, [*known, *own, *HEADINGS])
            raise ConfigError(f"{where}{key}: {job} has no such option.{hint}")
