"""A result's folder: what may be written there, and writing it without risk to what it holds."""

import os
from pathlib import Path

import pandas as pd

from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.options import Options
from bnn_equiv.results import netcdf
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.files import check_writable, held, reading, replace, replacing
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result

RESULT, SUMMARY, FIGURE, PREDICTIONS = "result.nc", "result.json", "figure.png", "predictions.csv"

Folder = str | os.PathLike[str]


def load(folder: Folder) -> Result:
    """Read a stored result or sweep. No code of the user's is imported.

    Parameters
    ----------
    folder : str or path
        The `out` of a run or of a sweep, or its file result.nc or result.json.

    Examples
    --------
    >>> bnn_equiv.theory(alpha=2).save("limit")
    >>> bnn_equiv.load("limit").theory["alpha"]
    2.0
    """
    from bnn_equiv.results.sweep import MANIFEST, SweepResult  # It is built on this module.

    path = Path(folder).expanduser()
    if path.name == SUMMARY and path.is_file():
        path = path.parent
    if not (path / RESULT).exists() and (path / MANIFEST).exists():
        return SweepResult.read(path)
    if not (path / RESULT).exists() and (path / CHECKPOINT).exists():
        raise ConfigError(f"{path} holds no result; its run is unfinished")
    with reading(path if path.is_file() else path / RESULT, "result") as stream:
        return netcdf.decode(stream.read())


def load_json(path: Path) -> str:
    """Read only the text of a result's JSON object, which is many times quicker than `load`."""
    with reading(path if path.is_file() else path / RESULT, "result") as stream:
        return netcdf.decode_json(stream)


def earlier_result(folder: Folder | None, identity: Identity, *, overwrite: bool) -> Result | None:
    """Return the stored result that a run should continue. Refuse a folder that it may not use."""
    if folder is None:
        return None
    path = Path(folder).expanduser()
    check_writable(path)
    present = [name for name in _files(identity.command) if (path / name).exists()]
    if not present:
        return None
    # Only a result.nc that we can read proves that files of these names are ours.
    if RESULT not in present:
        reason = f"{path / present[0]} is not part of a result; move it or choose another folder"
        raise ConfigError(reason, "out")
    try:
        stored = load(path)
    except ConfigError as error:
        raise ConfigError(f"{error}; move it or choose another folder", "out") from None
    for name in set(present) - set(_files(stored.command)):
        raise ConfigError(f"{path / name} is not part of the result there; move it", "out")
    if overwrite:
        return None
    if differences := identity.differences(Identity.of(stored)):
        raise another_problem(path, "result", differences)
    return stored


def another_problem(folder: Path, what: str, differences: list[str]) -> ConfigError:
    return ConfigError(
        f"{folder} holds the {what} of another problem (it differs in {', '.join(differences)}); "
        "choose another folder or overwrite it",
        "out",
        "overwrite",
    )


def _files(command: str) -> tuple[str, ...]:
    always = RESULT, SUMMARY, FIGURE
    return (*always, PREDICTIONS) if command == "sample" else always


def store(result: Result, config: Options) -> Result:
    """Save a finished run if its config says so."""
    if config.out is not None:
        try:
            save(result, config.out, overwrite=config.overwrite)
        except ConfigError as refusal:  # Something else took the folder during the run.
            raise SaveError(str(refusal), result) from refusal
    return result


def save(result: Result, folder: Folder, *, overwrite: bool) -> None:
    path = Path(folder).expanduser()
    with held(path):
        stored = earlier_result(path, Identity.of(result), overwrite=overwrite)
        for name, amount in _work(stored).items() if stored else ():
            if amount > _work(result)[name]:
                reason = f"{path} holds more {name} of this problem; choose another or overwrite it"
                raise ConfigError(reason, "out", "overwrite")
        try:
            _write(result, path, overwrite=overwrite)
        except OSError as error:
            raise SaveError(f"cannot write to {path}: {error.strerror or error}", result) from error


def _write(result: Result, path: Path, *, overwrite: bool) -> None:
    from matplotlib.figure import Figure  # It is slow to import, and only saving needs it.

    stale = overwrite and _has_our_predictions(path)
    replace(path / RESULT, netcdf.encode(result))
    if result.command == "sample":
        replace(path / PREDICTIONS, pd.DataFrame(result.predictions).rename_axis("row").to_csv())
    elif stale:
        (path / PREDICTIONS).unlink()
    result.plot(figure := Figure())
    with replacing(path / FIGURE) as stream:
        figure.savefig(stream, format="png", dpi=150)
    # A sweep takes a point as finished by this file, so it comes last.
    replace(path / SUMMARY, f"{result.to_json()}\n")


def _has_our_predictions(path: Path) -> bool:
    present = (path / PREDICTIONS).exists() and (path / RESULT).exists()
    return present and load(path).command == "sample"


def _work(result: Result) -> dict[str, int]:
    runs = sum(result.plan.get("annealing_runs", {}).values())
    return {
        "datasets": len(result.records),
        "draws": result.plan.get("draws", 0),
        "annealing runs": runs,
    }


def remove_result(folder: Path) -> None:
    """Remove the files of a result and of its checkpoint, and no others."""
    if (folder / RESULT).exists():
        command = "sample" if _has_our_predictions(folder) else ""
        # The last to go is the one that proves the others ours.
        for name in reversed(_files(command)):
            (folder / name).unlink(missing_ok=True)
    (folder / CHECKPOINT).unlink(missing_ok=True)
