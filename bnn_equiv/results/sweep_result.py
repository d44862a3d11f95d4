"""What `sweep` returns."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.results import spreadsheet
from bnn_equiv.results.files import held, replace
from bnn_equiv.results.folder import load
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep import (
    FINISHED,
    MANIFEST,
    TABLE,
    Manifest,
    Standing,
    point_folder,
    standing,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED = 10
"""Points of one state that the warnings name."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SweepResult(Result):
    """`records` is the summary, with one row a point, and `results` has each finished point's
    own result. `status` is the first that applies of failed, unreliable, incomplete and ok."""

    manifest: Manifest
    standings: Sequence[Standing]
    folder: Path | None
    unstored: Mapping[str, Result] = field(default_factory=dict)
    """The results of a sweep that has no folder."""

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        standings: Sequence[Standing],
        folder: Path | None,
        unstored: Mapping[str, Result] | None = None,
    ) -> "SweepResult":
        states = {each.state for each in standings}
        worst = [state for state in ("failed", "unreliable") if state in states]
        otherwise = "ok" if states == {"ok"} else "incomplete"
        return cls(
            command="sweep",
            status=worst[0] if worst else otherwise,
            warnings=_warnings(standings),
            estimates={},
            path=[],
            theory={},
            records=spreadsheet.frame(list(map(_row, standings)), ("status", "point")),
            config={"job": manifest.job} | ({} if folder is None else {"out": str(folder)}),
            plan={},
            diagnostics={},
            timing={},
            environment={},
            fingerprints={},
            manifest=manifest,
            standings=standings,
            folder=folder,
            unstored=unstored or {},
        )

    @classmethod
    def read(cls, folder: Path) -> "SweepResult":
        if (manifest := Manifest.read(folder)) is None:
            raise ConfigError(f"{folder} holds no sweep")
        found = [standing(point_folder(folder, point), point) for point in manifest.points]
        return cls.of(manifest, found, folder)

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(each.state for each in self.standings))

    @cached_property
    def results(self) -> dict[str, Result]:
        """By the name in the summary's column `point`."""
        if self.folder is None:
            return dict(self.unstored)
        finished = [each.point for each in self.standings if each.state in FINISHED]
        return {point.name: load(point_folder(self.folder, point)) for point in finished}

    def to_dict(self) -> dict[str, Any]:
        keys = "command", "status", "warnings", "config", "plan", "counts"
        return {k: getattr(self, k) for k in keys} | {"points": list(map(_row, self.standings))}

    def text(self) -> str:
        from bnn_equiv.reports.sweep import sweep_table

        return sweep_table(self)

    def write_table(self, folder: Path) -> None:
        try:
            replace(folder / TABLE, spreadsheet.to_csv(self.records))
        except OSError as error:
            raise SaveError(f"cannot write {folder / TABLE}: {error.strerror}", self) from error

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the finished points and the summary, as `out` would have."""
        path = Path(folder).expanduser()
        with held(path, tidy=False):
            stored = Manifest.read(path)
            if stored is None and (path / TABLE).exists():
                raise ConfigError(f"{path / TABLE} is not part of a sweep; move it", "out")
            if stored is not None and not overwrite and stored.points != self.manifest.points:
                raise ConfigError(f"{path / MANIFEST} lists another sweep", "out", "overwrite")
            self.manifest.write(path)
            for point in self.manifest.points:
                if point.name in self.results:
                    self.results[point.name].save(point_folder(path, point), overwrite=overwrite)
            self.write_table(path)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The first figure that `report` would draw."""
        from bnn_equiv.reports.command import report

        return report(self).plot(ax)


def _row(each: Standing) -> dict[str, Any]:
    # While a point is being extended its numbers stand, unless its state would hide an alarm.
    point, result = each.point, each.result
    result = result if result and (each.state in FINISHED or result["status"] == "ok") else None
    resolved = point.options if result is None else result["config"]
    row = point.values | {k: resolved[k] for k in ("d", "p", "n", "seed") if k in resolved}
    if result is not None:
        row |= {k: x for k, x in spreadsheet.flat_row(result).items() if k not in row}
        if result["command"] not in ("sample", "theory") and result["estimates"]:
            row["datasets_done"] = result["datasets"]
    return row | {"status": each.state, "point": point.name}


def _warnings(standings: Sequence[Standing]) -> list[str]:
    found = []
    for state, verb in ("failed", "failed"), ("unreliable", "is unreliable"):
        own = [each for each in standings if each.state == state]
        for each in own[:MOST_NAMED]:
            reason = each.failure or (each.result or {})["warnings"][0]
            found.append(f"The point {each.point.label} {verb}: {reason}")
        if len(own) > MOST_NAMED:
            found.append(f"{len(own) - MOST_NAMED:,} more points have the status {state}.")
    cautions = Counter(
        text for x in standings if x.state == "ok" and x.result for text in x.result["warnings"]
    )
    for text, count in cautions.most_common(MOST_NAMED):
        found.append(f"At {count:,} point{'s' * (count > 1)}: {text}")
    if len(cautions) > MOST_NAMED:
        found.append("The points have further warnings, each in its result.json.")
    return found
