"""Prepares a folder for a sweep, without harm to what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.files import check_writable, held, in_use, remove_if_empty
from bnn_equiv.results.folder import RESULT, remove_result
from bnn_equiv.results.identity import changed
from bnn_equiv.results.sweep import FAILURE, PARTS, POINTS, TABLE, Manifest
from bnn_equiv.runs import signals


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
    kept = {name: stored.fingerprints[name] for name in worked}
    return Manifest(wanted.job, wanted.points, kept | wanted.fingerprints), list(edits)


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
