"""A result's folder: what may be written there, and writing it without risk to what it holds."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

import pandas as pd

from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.config.options import Options
from bnn_equiv.results import netcdf
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.files import check_writable, held, replace, replacing
from bnn_equiv.results.identity import Identity
from bnn_equiv.results.result import Result

RESULT, SUMMARY, FIGURE = "result.nc", "result.json", "figure.png"
PREDICTIONS = "predictions.csv"

Folder = str | os.PathLike[str]
Decoded = TypeVar("Decoded")


def load(folder: Folder) -> Result:
    """Read the result or the sweep in a folder. No code of the user's is imported."""
    path = Path(folder).expanduser()
    if not (path / RESULT).exists() and (path / "sweep.json").exists():
        from bnn_equiv.results.sweep_result import SweepResult

        return SweepResult.read(path)
    return _read(path, lambda stream: netcdf.decode(stream.read()))


def load_json(folder: Path) -> str:
    """The text of the result's JSON object alone, which is many times quicker."""
    return _read(folder, netcdf.decode_json)


def _read(path: Path, decode: Callable[[BinaryIO], Decoded]) -> Decoded:
    file = path if path.is_file() else path / RESULT
    try:
        stream = file.open("rb")
    except OSError as error:
        unfinished = "; its run is unfinished" if (path / CHECKPOINT).exists() else ""
        raise ConfigError(f"{file}: cannot read a result: {error.strerror}{unfinished}") from None
    try:
        with stream:
            return decode(stream)
    except netcdf.NewerFormat as error:
        raise netcdf.NewerFormat(f"{file}: {error}") from None
    except Exception as error:  # HDF5 reports damage under many names.
        raise ConfigError(f"{file} is damaged, or is no result of bnn_equiv") from error


def earlier_result(folder: Folder | None, identity: Identity, *, overwrite: bool) -> Result | None:
    """The stored result that a run should go on from. Refuses a folder that it may not use."""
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
    from bnn_equiv.reports.figures import figure

    stale = overwrite and (path / PREDICTIONS).exists() and _holds_sample(path)
    replace(path / RESULT, netcdf.encode(result))
    if result.command == "sample":
        replace(path / PREDICTIONS, pd.DataFrame(result.predictions).rename_axis("row").to_csv())
    elif stale:
        (path / PREDICTIONS).unlink()
    with replacing(path / FIGURE) as stream:
        figure(result).savefig(stream, format="png", dpi=150)
    # A sweep takes a point as finished by this file, so it comes last.
    replace(path / SUMMARY, f"{result.to_json()}\n")


def _holds_sample(path: Path) -> bool:
    return (path / RESULT).exists() and load(path).command == "sample"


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
        command = "sample" if (folder / PREDICTIONS).exists() and _holds_sample(folder) else ""
        # The last to go is the one that proves the others ours.
        for name in reversed(_files(command)):
            (folder / name).unlink(missing_ok=True)
    (folder / CHECKPOINT).unlink(missing_ok=True)
