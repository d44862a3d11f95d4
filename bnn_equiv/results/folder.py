"""A result's folder and its netCDF file, which are written without risk to what is there."""

import io
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bnn_equiv.config.errors import ConfigError, SaveError, refuse
from bnn_equiv.config.options import Options
from bnn_equiv.records.columns import CHECKED
from bnn_equiv.results import files
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.migrations import KEEP_OLD_MODEL, as_made
from bnn_equiv.results.result import HYPERPRIOR, Identity, Result, cut_to

RESULT, SUMMARY, FIGURE, PREDICTIONS = "result.nc", "result.json", "figure.png", "predictions.csv"
Folder = str | os.PathLike[str]
RECORDS = "estimates"
"""The records' group in a file with draws. Otherwise they are at the root."""


def encode(result: Result) -> bytes:
    """Give the stored form of a result: one netCDF file, with no pickle and no code."""
    records, text = result.records, result.to_json()
    rows = str(records.index.name)
    table = xr.Dataset(
        {"records": ((rows, "column"), records.to_numpy(dtype=float))},
        coords={rows: records.index.to_numpy(), "column": np.array(records.columns, dtype=str)},
    )
    # Every group would inherit the coordinates of the root, and ArviZ would plot along them.
    stored = xr.DataTree(table)
    if result.draws is not None:
        stored = result.draws.assign({RECORDS: stored})
    checksum = zlib.crc32(text.encode())
    stored.attrs = {files.VERSION_KEY: files.VERSION, "result": text, "crc32": checksum}
    # The checksums turn damage into an error instead of a wrong number.
    encoding = {
        node.path: {k: {"fletcher32": True} for k, x in node.data_vars.items() if x.ndim and x.size}
        for node in stored.subtree
    }
    return bytes(stored.to_netcdf(engine="h5netcdf", encoding=encoding))


def _json(attributes: Mapping[Any, Any]) -> str:
    # HDF5 holds an attribute as an array, or as bytes.
    version, text, checksum = (
        np.asarray(attributes[name]).item() for name in (files.VERSION_KEY, "result", "crc32")
    )
    files.check_version(version)
    text = text.decode() if isinstance(text, bytes) else text
    if zlib.crc32(text.encode()) != checksum:
        raise ValueError("the checksum does not match")
    return text


def _refuse_other_files(name: str, node: Any) -> None:
    """HDF5 lets an array name another file, and would read that file's bytes as its numbers."""
    if isinstance(node, h5py.Dataset) and (node.external or node.is_virtual):
        raise ValueError(f"{name} is stored in another file")


def decode(content: bytes) -> Result:
    with h5py.File(io.BytesIO(content), "r") as file:
        file.visititems(_refuse_other_files)
    stored = xr.load_datatree(io.BytesIO(content), engine="h5netcdf")
    text = _json(stored.attrs)
    table = stored.children.get(RECORDS, stored).to_dataset()["records"]
    records = table.to_pandas().rename_axis(columns=None)
    if CHECKED in records:
        records[CHECKED] = records[CHECKED].astype(bool)
    groups = {k: x.to_dataset().drop_encoding() for k, x in stored.children.items() if k != RECORDS}
    draws = xr.DataTree.from_dict(groups) if groups else None
    result = Result.from_dict(json.loads(text), records, draws)
    return replace(result, config=as_made(result.config, result.fingerprints))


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
    with files.reading(path if path.is_file() else path / RESULT, "result") as stream:
        return decode(stream.read())


def load_json(path: Path) -> str:
    """Read only the text of a result's JSON object, which is many times quicker than `load`."""
    file = path if path.is_file() else path / RESULT
    with files.reading(file, "result") as stream, h5py.File(stream, "r") as stored:
        return _json(stored.attrs)


def earlier_result(folder: Folder | None, identity: Identity, *, overwrite: bool) -> Result | None:
    """Return the stored result that a run should continue. Refuse a folder that it may not use."""
    if folder is None:
        return None
    path = Path(folder).expanduser()
    files.check_writable(path)
    try:
        stored = load(path) if (path / RESULT).exists() else None
    except ConfigError as error:
        raise ConfigError(f"{error}; move it or choose another folder", "out") from None
    # Only a result.nc that we can read proves that files of these names are ours.
    ours = _files(stored.command) if stored else ()
    for file in (path / name for name in _files(identity.command) if name not in ours):
        reason = f"{file} is not part of a result; move it or choose another folder"
        refuse(file.exists(), reason, "out")
    if stored is None or overwrite:
        return None
    if differences := identity.differences(Identity.of(stored)):
        raise another_problem(path, "result", differences, identity)
    return stored


def another_problem(folder: Path, what: str, differences: list[str], own: Identity) -> ConfigError:
    lacks = differences == ["intercept"] and own.config.get("intercept")
    remedy = f"its GLM has no intercept, so go on with {KEEP_OLD_MODEL}, or " if lacks else ""
    if HYPERPRIOR in differences and HYPERPRIOR in own.fingerprints:
        remedy = "it samples no variance, so go on with its own values of those options, or "
        differences = [x for x in differences if x != HYPERPRIOR] or differences
    return ConfigError(
        f"{folder} holds the {what} of another problem (it differs in {', '.join(differences)}); "
        f"{remedy}choose another folder or overwrite it",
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
    with files.held(path):
        stored = earlier_result(path, Identity.of(result), overwrite=overwrite)
        if stored and cut_to(stored.plan) >= cut_to(result.plan):
            for name, amount in _work(stored).items():
                reason = f"{path} holds more {name} of this problem; choose another or overwrite it"
                refuse(amount > _work(result)[name], reason, "out", "overwrite")
        try:
            _write(result, path, overwrite=overwrite)
        except OSError as error:
            raise SaveError(f"cannot write to {path}: {error.strerror or error}", result) from error


def _write(result: Result, path: Path, *, overwrite: bool) -> None:
    from matplotlib.figure import Figure  # It is slow to import, and only saving needs it.

    stale = overwrite and _has_our_predictions(path)
    files.replace(path / RESULT, encode(result))
    if result.command == "sample":
        table = pd.DataFrame(result.predictions)
        files.replace(path / PREDICTIONS, table.to_csv(index_label="row"))
    elif stale:
        (path / PREDICTIONS).unlink()
    result.plot(figure := Figure())
    with files.replacing(path / FIGURE) as stream:
        figure.savefig(stream, format="png", dpi=150)
    # A sweep takes a point as finished by this file, so it comes last.
    files.replace(path / SUMMARY, f"{result.to_json()}\n")


def _has_our_predictions(path: Path) -> bool:
    present = (path / PREDICTIONS).exists() and (path / RESULT).exists()
    return present and load(path).command == "sample"


def _work(result: Result) -> dict[str, int]:
    runs = sum(result.plan.get("annealing_runs", {}).values())
    draws = result.plan.get("draws", 0)
    return {"datasets": len(result.records), "draws": draws, "annealing runs": runs}


def remove_result(folder: Path) -> None:
    """Remove the files of a result and of its checkpoint, and no others."""
    if (folder / RESULT).exists():
        command = "sample" if _has_our_predictions(folder) else ""
        # The last to go is the one that proves the others ours.
        for name in reversed(_files(command)):
            (folder / name).unlink(missing_ok=True)
    (folder / CHECKPOINT).unlink(missing_ok=True)
