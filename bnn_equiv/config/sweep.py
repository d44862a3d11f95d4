"""A sweep's file: its [slurm] table, and the grid of points that the rest makes."""

import datetime
import itertools
import math
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from bnn_equiv.config.commands import COMMANDS, SweepConfig
from bnn_equiv.config.errors import NOT_BOTH, ConfigError, located, refuse, suggestion
from bnn_equiv.config.options import Count, is_list, parser
from bnn_equiv.config.resolve import File, anchored, canonical, layered, read_toml, resolve
from bnn_equiv.config.sampling import Datasets

MAX_POINTS = 100_000
_OWN = {*SweepConfig.by_name(), "grid", "points"}
"""These keys hold for the whole sweep."""
_ALIASES = {"memory": "mem", "cpus": "cpus-per-task"}
_GPU = re.compile(r"(gres[/:])?(gpu|shard|mps)\b")
"""A resource that is a GPU, or a share of one."""
_SET_BY_SCRIPT = {
    "array": "use max_tasks, points_per_task and max_running",
    "output": "the logs go beside the script",
    "error": "the logs go beside the script",
    "open-mode": "a task that is requeued adds to its log",
    "signal": "the script asks for the one that it needs",
    "requeue": "every task is requeued",
    "chdir": "tasks run in the folder that you submit from",
}
_RESERVED = _SET_BY_SCRIPT | {
    "no-requeue": "every task is requeued",
    "wrap": "the script is written for you",
    "wait": "use --status to follow the sweep",
    "test-only": "use --dry-run",
    "clusters": "submit from the cluster that is to run the sweep",
}


class SlurmOptions(NamedTuple):
    sbatch: Mapping[str, str | None] = {}
    """These are its long options. None stands for a flag."""
    setup: tuple[str, ...] = ()
    """Each task runs these shell lines first."""
    python: str | None = None
    points_per_task: int = 1
    datasets_per_task: int | None = None
    max_tasks: int = 200
    max_running: int | None = None

    @classmethod
    def from_table(cls, table: Any) -> "SlurmOptions":
        refuse(not isinstance(table, Mapping), "slurm must be a table, under the heading [slurm]")
        own: dict[str, Any] = {"sbatch": {}}
        for key, value in table.items():
            try:
                if (name := str(key).replace("-", "_")) in _READERS:
                    own[name] = _READERS[name](value)
                elif value is not False or name.replace("_", "-") in _SET_BY_SCRIPT:
                    option = _long_option(name)
                    refuse(option in own["sbatch"], f"--{option} is given twice")
                    own["sbatch"][option] = None if value is True else _text(value)
            except ValueError as error:
                raise ConfigError(f"[slurm] {key}: {error}") from None
        minutes(own["sbatch"].get("time", "0") or "")
        return cls(**own)

    @property
    def wants_gpu(self) -> bool:
        counts = [x for name, x in self.sbatch.items() if name.startswith("gpus")]
        for name in "gres", "tres-per-task":
            counts += [x for x in (self.sbatch.get(name) or "").split(",") if _GPU.match(x)]
        return any(re.split("[:=]", each or "")[-1] != "0" for each in counts)


def minutes(time: str) -> float:
    """Convert a time limit in any of Slurm's forms to minutes."""
    if time.upper() in ("0", "INFINITE", "UNLIMITED"):
        return math.inf
    reason = f'expected minutes, "hours:minutes:seconds" or "days-hours", got {time!r}'
    refuse(not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time), f"[slurm] time: {reason}")
    days, _, rest = time.rpartition("-")
    parts = list(map(int, rest.split(":")))
    units = (60, 1, 1 / 60) if days or len(parts) == 3 else (1, 1 / 60)
    return 1440 * int(days or 0) + sum(x * unit for x, unit in zip(parts, units, strict=False))


def _long_option(name: str) -> str:
    """`sbatch` itself judges the names that are not ours, and takes abbreviations."""
    option = _ALIASES.get(name, name).replace("_", "-")
    for reserved, reason in _RESERVED.items():
        refuse(reserved.startswith(option), f"leave this out: {reason}")
    if near := get_close_matches(name, list(_READERS), n=1, cutoff=0.85):
        raise ValueError(f"no such option. Did you mean {near[0]!r}?")
    refuse(not re.fullmatch(r"[a-z][a-z-]+", option), "expected a long option of sbatch")
    return option


def _text(value: Any) -> str:
    written = isinstance(value, str | int | datetime.time) and not isinstance(value, bool)
    if not (written and (text := str(value).strip()) and text.isprintable()):
        raise ValueError(f"expected one line of text or a whole number, got {value!r}")
    return text


def _lines(value: Any) -> tuple[str, ...]:
    lines = [value] if isinstance(value, str) else value
    if not isinstance(lines, list | tuple) or not all(isinstance(x, str) for x in lines):
        raise ValueError(f"expected a list of shell lines, got {value!r}")
    if any(re.search(r"^\s*#SBATCH", each, re.MULTILINE) for each in lines):
        raise ValueError("Slurm would not read #SBATCH here; make that option a key of [slurm]")
    return tuple(line for each in lines for line in each.splitlines())


_READERS: dict[str, Callable[[Any], Any]] = {"setup": _lines, "python": _text}
_READERS |= dict.fromkeys(("points_per_task", "max_tasks", "max_running"), parser(Count))
_READERS["datasets_per_task"] = parser(Datasets)


class Draft(NamedTuple):
    """This is one point, before it is checked."""

    written: dict[str, Any]
    """These are its values of the grid's and the points' keys, as the user wrote them."""
    options: dict[str, Any]

    def __str__(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self.written.items()) or "given"


class Request(NamedTuple):
    file: File
    config: SweepConfig
    cluster: SlurmOptions
    drafts: list[Draft]
    """There are none if it asks for the status of whatever sweep a folder holds."""


def read_request(file: File, options: Mapping[str, Any]) -> Request:
    """An option wins over the file, even over a key of its grid."""
    given = {key: value for key, value in options.items() if value is not None}
    if given.get("status") and file and Path(str(file)).expanduser().is_dir():
        return Request(file, resolve(None, given | {"out": file}, SweepConfig), SlurmOptions(), [])
    stored = read_toml(file)
    cluster = stored.pop("slurm", {})
    if isinstance(given.get("slurm"), Mapping) and isinstance(cluster, Mapping):
        cluster, given["slurm"] = {**cluster, **given["slurm"]}, True
    grid, points = (given.pop(key, stored.pop(key, None)) for key in ("grid", "points"))
    (own, base), (ordered, over) = _apart(stored), _apart(given)
    with located(file):
        reason = "this is for the command line, not for the file"
        refuse(sorted(stored.keys() & {"status", "dry_run"}), reason)
        own = canonical(own, SweepConfig)
        resolve(None, own, SweepConfig)
    config = resolve(None, own | canonical(ordered, SweepConfig), SweepConfig)
    refuse(config.status and config.dry_run, NOT_BOTH, "status", "dry_run")
    needs_folder = config.status or (config.slurm and not config.dry_run)
    refuse(needs_folder and config.out is None, "name the sweep's folder", "out")
    with located(file):
        _check_keys(base, config.job)
        rows = _rows(grid, points, config.job)
        slurm = SlurmOptions.from_table({} if config.status else cluster)
    _check_keys(over, config.job)
    rows = [{k: x for k, x in layered(row, over).items() if k not in over} for row in rows]
    drafts = [Draft(row, layered(anchored(layered(base, row), file), over)) for row in rows]
    return Request(file, config, slurm, drafts)


def _apart(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the sweep's own options, and those of its job."""
    own = {key: value for key, value in options.items() if key.removeprefix("no_") in _OWN}
    return own, {key: value for key, value in options.items() if key not in own}


def _rows(grid: Any, points: Any, job: str) -> list[dict[str, Any]]:
    """Pair each of the points with each combination of the grid."""
    refuse(grid is points is None, "a sweep needs a [grid] of lists, [[points]] tables, or both")
    grid = {} if grid is None else grid
    points = [{}] if points is None else list(points) if is_list(points) else []
    refuse(not isinstance(grid, Mapping), "[grid] must be one table of lists, such as d = [8, 16]")
    tables = points and all(isinstance(each, Mapping) for each in points)
    refuse(not tables, "points must be tables of options, each under the heading [[points]]")
    _check_keys(grid, job, "[grid] ")
    axes = {k: [*itertools.islice(x, MAX_POINTS + 1)] for k, x in grid.items() if is_list(x)}
    for key in (key for key in grid if not axes.get(key)):
        raise ConfigError(f"[grid] {key}: expected a list of values, got {grid[key]!r}")
    for point in points:
        _check_keys(point, job, "[[points]] ")
        refuse([*point.keys() & axes], "this is in both [grid] and [[points]]; keep it in one")
    count = len(points) * math.prod(map(len, axes.values()))
    refuse(count > MAX_POINTS, f"this makes {count:,} points, and a sweep may have {MAX_POINTS:,}")
    combinations = list(itertools.product(*axes.values()))
    return [{**point, **dict(zip(axes, x, strict=True))} for point in points for x in combinations]


def _check_keys(options: Mapping[str, Any], job: str, where: str = "") -> None:
    known = COMMANDS[job].options.by_name()
    for key in map(str, options):
        name, shown = key.removeprefix("no_"), where + key
        refuse(name in _OWN, "this holds for the whole sweep; put it at the top", shown)
        refuse(key in ("from", "from_"), "a sweep cannot predict from stored weights", shown)
        if name not in known:
            raise ConfigError(f"{job} has no such option.{suggestion(key, [*known, *_OWN])}", shown)
