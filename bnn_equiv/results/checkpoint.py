"""The stored form of unfinished work: one NPZ file of JSON and plain numbers, with no pickle."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.results.files import VERSION, VERSION_KEY, check_version, reading, replacing
from bnn_equiv.results.result import Identity

CHECKPOINT = "checkpoint.npz"
_ARRAY = "<array>"


class Checkpoint(NamedTuple):
    identity: Identity
    overwrites: bool
    """Whether the run set out to replace what the folder held."""
    run_s: float
    state: dict[str, Any]
    """JSON data with arrays anywhere in it."""


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Arrays of one type are joined, since thousands of small members would be slow."""
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    sizes = Counter[str]()

    def reference(value: Any) -> Mapping[str, Any]:
        array = np.asarray(value)
        kind = array.dtype.name
        parts[kind].append(array.ravel())
        sizes[kind] += array.size
        return {_ARRAY: [kind, sizes[kind] - array.size, array.shape]}

    contents = checkpoint._asdict() | {"identity": checkpoint.identity._asdict()}
    text = json.dumps(contents, default=reference)
    members: dict[str, Any] = {kind: np.concatenate(each) for kind, each in parts.items()}
    members |= {VERSION_KEY: VERSION, "json": np.frombuffer(text.encode(), np.uint8)}
    with replacing(folder / CHECKPOINT) as stream:
        np.savez(stream, allow_pickle=False, **members)


def read_checkpoint(folder: Path) -> Checkpoint | None:
    if not (file := folder / CHECKPOINT).exists():
        return None

    def revive(entry: dict[str, Any]) -> Any:
        if _ARRAY not in entry:
            return entry
        kind, first, shape = entry[_ARRAY]
        return members[kind][first : first + math.prod(shape)].reshape(shape).copy()

    advice = (
        "Move it away: the run then goes on from the finished result there, if there is one, or "
        "starts again"
    )
    with (
        reading(file, "checkpoint", advice, "out") as stream,
        np.load(stream, allow_pickle=False) as archive,
    ):
        # ZIP's checksums turn damage into an error instead of a wrong number.
        if archive.zip.testzip() is not None:
            raise ValueError("a checksum does not match")
        if VERSION_KEY not in archive:
            raise ConfigError("it is another program's file; move it or choose another folder")
        check_version(int(archive[VERSION_KEY]))
        members = dict(archive)
        contents = json.loads(members["json"].tobytes(), object_hook=revive)
        return Checkpoint(**contents | {"identity": Identity(**contents["identity"])})


def records_to_data(records: pd.DataFrame) -> dict[str, Any]:
    columns = {name: column.to_numpy() for name, column in records.items()}
    return {"datasets": records.index.to_numpy(), "columns": columns}


def records_from_data(data: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(data["columns"], index=pd.Index(data["datasets"], name="dataset"))
