"""Prepares a sweep's folder without harm to what it holds, and runs its points in turn."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bnn_equiv.commands.preparation import SweepLoader
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.execution.executor import forget_programs
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.files import Busy, check_writable, held, in_use, remove_if_empty, replace
from bnn_equiv.results.folder import RESULT, remove_result
from bnn_equiv.results.migrations import KEEP_OLD_MODEL
from bnn_equiv.results.result import Fingerprints, Result, changed
from bnn_equiv.results.sweep import (
    FAILURE,
    FINISHED,
    PARTS,
    POINTS,
    TABLE,
    Manifest,
    Point,
    Standing,
    point_folder,
    standing,
)
from bnn_equiv.runs import signals
from bnn_equiv.runs.progress import tell
from bnn_equiv.sweeps import points


def reconcile(folder: Path, wanted: Manifest, *, overwrite: bool) -> tuple[Manifest, list[str]]:
    """Return the manifest to write, and the points whose stored work must be removed first.

    A sweep that shares a point with the stored one is that sweep, grown or shrunk. Nothing is
    written here.
    """
    check_writable(folder)
    stored = Manifest.read(folder)
    foreign = (RESULT, CHECKPOINT, TABLE) if stored is None else (RESULT, CHECKPOINT)
    for name in foreign:
        if (folder / name).exists():
            reason = f"{folder / name} is not part of a sweep; move it or choose another folder"
            raise ConfigError(reason, "out")
    if stored is None:
        return wanted, []

    worked = [name for name in stored.fingerprints if _has_work(folder / POINTS / name)]
    twins = [name for name in points.superseded(stored, wanted) if name in worked]
    if twins and not overwrite:
        raise ConfigError(
            f"{folder} holds {len(twins):,} of these points with a GLM that has no intercept; go "
            f"on with {KEEP_OLD_MODEL}, put intercept = [false, true] in the grid to have both "
            "models, choose another folder, or overwrite those points",
            "out",
            "overwrite",
        )
    if worked and not stored.fingerprints.keys() & wanted.fingerprints.keys():
        if not overwrite:
            raise ConfigError(
                f"{folder} holds another sweep, with no point in common (it differs in "
                f"{', '.join(_differences(stored, wanted))}); choose another, or overwrite it",
                "out",
                "overwrite",
            )
        return wanted, worked

    edits = {
        name: edited
        for name in worked
        if name in wanted.fingerprints
        and (edited := changed(stored.fingerprints[name], wanted.fingerprints[name]))
    }
    if edits and not overwrite:
        raise ConfigError(
            f"your {', '.join(sorted(set().union(*edits.values())))} changed since {len(edits):,} "
            f"points in {folder} were run; choose another folder, or overwrite those points",
            "out",
            "overwrite",
        )
    kept = {name: stored.fingerprints[name] for name in worked if name not in twins}
    return Manifest(wanted.job, wanted.points, kept | wanted.fingerprints), [*edits, *twins]


@contextmanager
def claimed(folder: Path, wanted: Manifest, *, overwrite: bool) -> Iterator[Manifest]:
    """Lock the folder, remove the work that is to be overwritten, and write the manifest."""
    with signals.deferred(), held(folder, tidy=False):
        manifest, stale = reconcile(folder, wanted, overwrite=overwrite)
        try:
            for name in stale:
                _remove_point(folder / POINTS / name)
            manifest.write(folder)
        except OSError as error:
            raise ConfigError(f"cannot write in {folder}: {error.strerror}", "out") from None
        yield manifest


def _remove_point(folder: Path) -> None:
    """Remove only the files that we wrote."""
    with held(folder):
        remove_parts(folder, list((folder / PARTS).glob("*")))
        remove_result(folder)
        (folder / FAILURE).unlink(missing_ok=True)
    remove_if_empty(folder)


def remove_parts(folder: Path, parts: list[Path]) -> None:
    for part in filter(Path.is_dir, parts):
        with held(part):
            remove_result(part)
        remove_if_empty(part)
    remove_if_empty(folder / PARTS)


def _has_work(folder: Path) -> bool:
    return any((folder / name).exists() for name in (RESULT, CHECKPOINT, PARTS)) or in_use(folder)


def _differences(stored: Manifest, wanted: Manifest) -> list[str]:
    def values(manifest: Manifest, key: str) -> set[str]:
        return {repr(point.options.get(key)) for point in manifest.points}

    keys = {key for each in (stored, wanted) for point in each.points for key in point.options}
    found = {key for key in keys if not values(stored, key) & values(wanted, key)}
    found |= {"job"} if stored.job != wanted.job else set()
    # A point's seed follows from the rest.
    return sorted(found - {"seed"} or found or {"its points"})


_TRACED = {"noise", "gain", "seed", "datasets", "target_se", "target_rel_se", "time_limit"}
_TRACED |= {"penalty", "learning_rate", "damping"}
_TRACED |= {"draws", "warmup", "rungs", "step_size", "leapfrog_steps", "t_nodes", "first_dataset"}
"""The options that change no compiled program."""


def shape(point: Point, *ignored: str) -> str:
    """Points with the same one share their compiled programs."""
    static = {k: x for k, x in sorted(point.options.items()) if k not in {*_TRACED, *ignored}}
    return repr(static | {"flip": bool(static.get("flip"))})


def by_shape(found: list[Standing]) -> list[Standing]:
    """Put points of one shape together, and beside them those with another n, which may share
    their bucket. Those that were begun before come last, so that one that kills its process cannot
    hold up the others for ever."""
    seen: dict[str, int] = {}

    def place(each: Standing) -> list[int]:
        shapes = shape(each.point, "n", "alpha", "quadratic_alpha"), shape(each.point)
        return [each.state != "pending", *(seen.setdefault(x, len(seen)) for x in shapes)]

    return sorted(found, key=place)


@dataclass
class Runner:
    job: str
    folder: Path | None
    quiet: bool
    results: dict[str, Result] = field(default_factory=dict)
    """Kept only if there is no folder."""
    most_shapes: int = 8
    """The programs of this many shapes are held at once."""
    _shapes: set[str] = field(default_factory=set)

    def announce(self, number: int, count: int, text: str) -> None:
        if not self.quiet:
            tell(f"point {number:,} of {count:,}: {text}")

    def run(
        self, point: Point, config: Any, fingerprints: Fingerprints, part: points.Part | None = None
    ) -> Standing:
        """`fingerprints` are those that the sweep was planned with."""
        signals.check()
        folder = self.folder and point_folder(self.folder, point)
        if folder and (found := standing(folder, point)).state in FINISHED:
            return found
        self._shapes.add(shape(point))
        if len(self._shapes) > self.most_shapes:
            forget_programs()
            self._shapes = {shape(point)}
        try:
            if fingerprints:
                self._check_unchanged(config, fingerprints)
            config = config.model_copy(update={"quiet": self.quiet})
            if folder is None:
                result = self.results[point.name] = COMMANDS[self.job].run(config)
                return Standing(point, result.status, result.to_dict())
            if part is None:
                self._run_whole(folder, config)
            else:
                self._run_part(folder, config, part)
        except Busy:
            return Standing(point, "running")
        except Exception as error:
            return self._failed(point, folder, error)
        return standing(folder, point)

    def _check_unchanged(self, config: Any, fingerprints: Fingerprints) -> None:
        job = COMMANDS[self.job].prepare(config, SweepLoader(here=False))
        if edited := changed(job.fingerprints, fingerprints):
            raise ConfigError(f"your {', '.join(sorted(edited))} changed after the sweep began")

    def _run_part(self, folder: Path, config: Any, part: points.Part, attempts: int = 1000) -> None:
        """The last to finish joins them all. Each of its `attempts` waits half a second."""
        own = points.part_options(part) | {"out": str(points.part_folder(folder, part))}
        COMMANDS[self.job].run(config.model_copy(update=own), points.stored_plan(folder))
        # Whoever holds the folder now may have looked before this part was there.
        for _ in range(attempts):
            signals.check()
            with suppress(Busy), held(folder):
                work = points.joined(folder, config.first_dataset)
                if work is not None and len(work.records) >= config.datasets:
                    self._run_whole(folder, config, work)
                return

    def _run_whole(self, folder: Path, config: Any, work: points.Work | None = None) -> None:
        config = config.model_copy(update={"out": str(folder)})
        with held(folder):
            (folder / FAILURE).unlink(missing_ok=True)
            if work := work or points.joined(folder, getattr(config, "first_dataset", 0)):
                last = COMMANDS[self.job].run(config, work).records.index[-1]
                remove_parts(folder, points.covered(folder, last))
            else:
                COMMANDS[self.job].run(config)

    def _failed(self, point: Point, folder: Path | None, error: Exception) -> Standing:
        expected = isinstance(error, ConfigError | SaveError)
        cause = " ".join((str(error) if expected else f"{type(error).__name__}: {error}").split())
        if not self.quiet:
            tell(f"error: {cause}")
        if folder is not None:
            with suppress(OSError):  # The disk may be what failed.
                folder.mkdir(parents=True, exist_ok=True)
                replace(folder / FAILURE, f"{cause}\n\n{traceback.format_exc()}")
        return Standing(point, "failed", failure=cause)
