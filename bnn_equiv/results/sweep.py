"""A stored sweep: the list of its points, how far each has come, and their summary."""

import json
import math
import os
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.options import BUDGET
from bnn_equiv.results import files
from bnn_equiv.results.folder import RESULT, SUMMARY, load, load_json
from bnn_equiv.results.result import Fingerprints, Result, cut_to

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MANIFEST, TABLE, FAILURE = "sweep.json", "summary.csv", "failure.txt"
POINTS, PARTS, SLURM = "points", "parts", "slurm"
FINISHED = ("ok", "unreliable")
_STATUSES = "failed", "unreliable", "incomplete", "ok"


@dataclass(frozen=True)
class Point:
    """One run of a sweep. `name` is its folder's, and `values` has the options that are swept."""

    name: str
    values: dict[str, Any]
    options: dict[str, Any]
    """The job's options, with the sizes and the seed resolved."""
    ratios: dict[str, float]
    """α and p/d, where they were given, before the sizes were rounded."""

    @property
    def label(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self.values.items()) or self.name


@dataclass(frozen=True)
class Manifest:
    job: str
    points: list[Point]
    fingerprints: dict[str, Fingerprints]
    """By name, for every point that the sweep has ever had."""

    def write(self, folder: Path) -> None:
        text = json.dumps({files.VERSION_KEY: files.VERSION} | asdict(self))
        files.replace(folder / MANIFEST, text)

    @classmethod
    def read(cls, folder: Path) -> "Manifest | None":
        # If the folder cannot be searched, opening the file gives the error.
        with suppress(OSError):
            if not (folder / MANIFEST).exists():
                return None
        advice = f"Move it and {TABLE} away, and run the sweep again: its finished points are kept"
        with files.reading(folder / MANIFEST, "sweep", advice) as stream:
            data = json.load(stream)
            files.check_version(data[files.VERSION_KEY])
            points = [Point(**each) for each in data["points"]]
            names = [*(point.name for point in points), *data["fingerprints"]]
            if not all(name.replace("-", "").replace(".", "").isalnum() for name in names):
                raise ValueError("a point's name is no plain folder name")
            return cls(data["job"], points, dict(data["fingerprints"]))

    def standings(self, folder: Path | None, queued: Container[str] = ()) -> list["Standing"]:
        """Find how far each point has come. `queued` names those in Slurm's queue."""
        if folder is None:
            return [Standing(point, "pending") for point in self.points]
        return [standing(point_folder(folder, x), x, queued=x.name in queued) for x in self.points]


class Standing(NamedTuple):
    point: Point
    state: str
    """One of FINISHED, or failed, running, queued, partial or pending."""
    result: dict[str, Any] | None = None
    """The JSON object of the result in its folder, which a larger budget may yet extend."""
    failure: str = ""


def point_folder(folder: Path, point: Point) -> Path:
    return folder / POINTS / point.name


def standing(folder: Path, point: Point, *, queued: bool = False) -> Standing:
    """Find how far a point has come, from its own folder."""
    if not folder.exists():
        return Standing(point, "queued" if queued else "pending")
    try:
        text = load_json(folder) if (folder / RESULT).exists() else None
    except ConfigError as error:
        return Standing(point, "failed", failure=str(error))
    result = None if text is None else json.loads(text)
    if result and _meets(result, point.options) and _text(folder / SUMMARY) == f"{text}\n":
        return Standing(point, result["status"], result)
    if any(map(files.in_use, (folder, *(folder / PARTS).glob("*")))):
        return Standing(point, "running", result)
    if failure := _text(folder / FAILURE):
        return Standing(point, "failed", result, failure.partition("\n")[0])
    return Standing(point, "queued" if queued else "partial", result)


def _meets(result: dict[str, Any], options: dict[str, Any]) -> bool:
    """Whether the result has spent this budget."""
    outgrown = cut_to(result["plan"]) < (options.get("time_limit") or math.inf)
    if "datasets" in options and not outgrown and result["datasets"] >= options["datasets"]:
        return True
    return all(result["config"].get(limit) == options.get(limit) for limit in BUDGET)


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SweepResult(Result):
    """What `sweep` returns: a `Result` whose `records` has one row for each point.

    Its `status` is the first that applies of failed, unreliable, incomplete and ok.

    Parameters
    ----------
    manifest, standings
        The sweep's points, and how far each has come.
    folder : Path or None
        Where it is stored.
    unstored : dict
        The points' results, if there is no folder. `results` has them in either case.

    Examples
    --------
    >>> found = bnn_equiv.sweep(job="theory", grid={"alpha": [1, 2]})
    >>> found.counts, found.records["alpha"].tolist()
    ({'ok': 2}, [1.0, 2.0])
    """

    manifest: Manifest
    standings: Sequence[Standing]
    folder: Path | None
    unstored: Mapping[str, Result] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        standings: Sequence[Standing],
        folder: Path | None,
        unstored: Mapping[str, Result] | None = None,
    ) -> "SweepResult":
        states = {x.state if x.state in _STATUSES else "incomplete" for x in standings}
        return cls(
            command="sweep",
            status=min(states, key=_STATUSES.index, default="incomplete"),
            warnings=_warnings(standings),
            records=files.frame(list(map(_row, standings)), ("status", "point")),
            config={"job": manifest.job} | ({} if folder is None else {"out": str(folder)}),
            manifest=manifest,
            standings=standings,
            folder=folder,
            unstored=unstored or {},
        )

    @classmethod
    def read(cls, folder: Path) -> "SweepResult":
        if (manifest := Manifest.read(folder)) is None:
            raise ConfigError(f"{folder} holds no sweep")
        return cls.of(manifest, manifest.standings(folder), folder)

    @property
    def counts(self) -> dict[str, int]:
        """The number of points in each state."""
        return dict(Counter(each.state for each in self.standings))

    @cached_property
    def results(self) -> dict[str, Result]:
        """Each finished point's own result, by the name in the column `point` of `records`."""
        if self.folder is None:
            return dict(self.unstored)
        finished = [each.point for each in self.standings if each.state in FINISHED]
        return {point.name: load(point_folder(self.folder, point)) for point in finished}

    def to_dict(self) -> dict[str, Any]:
        keys = "command", "status", "warnings", "config", "plan", "counts"
        return {k: getattr(self, k) for k in keys} | {"points": list(map(_row, self.standings))}

    def write_table(self, folder: Path) -> None:
        try:
            files.replace(folder / TABLE, files.to_csv(self.records))
        except OSError as error:
            raise SaveError(f"cannot write {folder / TABLE}: {error.strerror}", self) from error

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the finished points and the summary, as `out` would have."""
        path = Path(folder).expanduser()
        with files.held(path, tidy=False):
            stored = Manifest.read(path)
            if stored is None and (path / TABLE).exists():
                raise ConfigError(f"{path / TABLE} is not part of a sweep; move it", "out")
            if stored is not None and not overwrite and stored.points != self.manifest.points:
                raise ConfigError(f"{path / MANIFEST} lists another sweep", "out", "overwrite")
            self.manifest.write(path)
            for name, result in self.results.items():
                result.save(path / POINTS / name, overwrite=overwrite)
            self.write_table(path)

    def plot(self, ax: "Axes | Figure | None" = None) -> "Axes":
        """Draw the first figure that `report` would draw."""
        from bnn_equiv.reports.output import report

        return report(self).plot(ax)


def _row(each: Standing) -> dict[str, Any]:
    # While a point is being extended its numbers stand, unless its state would hide an alarm.
    point, result = each.point, each.result
    result = result if result and (each.state in FINISHED or result["status"] == "ok") else None
    resolved = point.options if result is None else result["config"]
    row = point.values | {k: resolved[k] for k in ("d", "p", "n", "seed") if k in resolved}
    if result is not None:
        row |= {k: x for k, x in files.flat_row(result).items() if k not in row}
        if result["command"] not in ("sample", "theory") and result["estimates"]:
            row["datasets_done"] = result["datasets"]
    return row | {"status": each.state, "point": point.name}


def _warnings(standings: Sequence[Standing], most: int = 10) -> list[str]:
    """Name at most `most` points of one state, and as many cautions."""
    found = []
    for state, verb in ("failed", "failed"), ("unreliable", "is unreliable"):
        own = [each for each in standings if each.state == state]
        for each in own[:most]:
            reason = each.failure or (each.result or {})["warnings"][0]
            found.append(f"The point {each.point.label} {verb}: {reason}")
        if len(own) > most:
            found.append(f"{len(own) - most:,} more points have the status {state}.")
    cautions = Counter(
        text for x in standings if x.state == "ok" and x.result for text in x.result["warnings"]
    )
    for text, count in cautions.most_common(most):
        found.append(f"At {count:,} point{'s' * (count > 1)}: {text}")
    if len(cautions) > most:
        found.append("The points have further warnings, each in its result.json.")
    return found
