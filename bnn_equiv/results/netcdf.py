"""The stored form of a result: one netCDF file, with no pickle and no code."""

import io
import json
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from bnn_equiv.records.columns import CHECKED
from bnn_equiv.results.files import VERSION, VERSION_KEY, check_version
from bnn_equiv.results.result import Result

RECORDS = "estimates"
"""The records' group in a file with draws. Otherwise they are at the root."""


def encode(result: Result) -> bytes:
    records, text = result.records, result.to_json()
    rows = str(records.index.name)
    table = xr.Dataset(
        {"records": ((rows, "column"), records.to_numpy(dtype=float))},
        coords={rows: records.index.to_numpy(), "column": np.array(records.columns, dtype=str)},
    )
    # Every group would inherit the coordinates of the root, and ArviZ would plot along them.
    stored = (
        xr.DataTree(table)
        if result.draws is None
        else result.draws.assign({RECORDS: xr.DataTree(table)})
    )
    stored.attrs = {VERSION_KEY: VERSION, "result": text, "crc32": _checksum(text)}
    # The checksums turn damage into an error instead of a wrong number.
    encoding = {
        node.path: {k: {"fletcher32": True} for k, x in node.data_vars.items() if x.ndim and x.size}
        for node in stored.subtree
    }
    return bytes(stored.to_netcdf(engine="h5netcdf", encoding=encoding))


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def _json(attributes: Mapping[Any, Any]) -> str:
    # HDF5 holds an attribute as an array, or as bytes.
    version, text, checksum = (
        np.asarray(attributes[name]).item() for name in (VERSION_KEY, "result", "crc32")
    )
    check_version(version)
    text = text.decode() if isinstance(text, bytes) else text
    if _checksum(text) != checksum:
        raise ValueError("the checksum does not match")
    return text


def decode_json(stream: BinaryIO) -> str:
    with h5py.File(stream, "r") as file:
        return _json(file.attrs)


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
    records = pd.DataFrame(
        table.to_numpy(),
        index=pd.Index(table[table.dims[0]].to_numpy(), name=table.dims[0]),
        columns=table["column"].to_numpy().tolist(),
    )
    if CHECKED in records:
        records[CHECKED] = records[CHECKED].astype(bool)
    groups = {
        str(k): each.to_dataset().drop_encoding()
        for k, each in stored.children.items()
        if k != RECORDS
    }
    draws = xr.DataTree.from_dict(groups) if groups else None
    return Result.from_dict(json.loads(text), records, draws)
