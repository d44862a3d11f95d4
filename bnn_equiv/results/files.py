"""Reading and writing stored files and CSV tables, in a folder that may be shared or full."""

import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
from filelock import FileLock, Timeout, lock_descriptor

from bnn_equiv.config.errors import ConfigError

LOCK = ".bnn_equiv.lock"
_TEMPORARY = ".bnn_equiv.{}.tmp"

_holders: dict[Path, int] = {}
"""This maps each folder that this process has locked to the thread that holds it."""
VERSION_KEY, VERSION = "bnn_equiv_format", 1


class Busy(ConfigError):
    """Another process is at work in the folder."""


class Damaged(ConfigError):
    """A stored file cannot be decoded."""


@contextmanager
def replacing(file: Path) -> Iterator[BinaryIO]:
    """A reader sees the old file or the new one, whole, whatever happens meanwhile."""
    temporary = file.with_name(_TEMPORARY.format(secrets.token_hex(8)))
    try:
        with temporary.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def replace(file: Path, content: bytes | str) -> None:
    with replacing(file) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def check_writable(folder: Path) -> None:
    try:
        nearest = next(x for x in (folder, *folder.parents) if x.exists() or x.is_symlink())
    except OSError as error:
        raise ConfigError(f"cannot use {folder}: {error.strerror}", "out") from None
    if not nearest.is_dir():
        raise ConfigError(f"{nearest} is not a folder", "out")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ConfigError(f"no permission to write in {nearest}", "out")


@contextmanager
def held(folder: Path, *, tidy: bool = True) -> Iterator[None]:
    """Make the folder and keep other processes out. If nothing is written, nothing is left.

    With `tidy`, what a killed process had half written there is removed.
    """
    check_writable(folder)
    place = folder.resolve()
    if _holders.get(place) == threading.get_ident():
        yield
        return
    with ExitStack() as undo:
        for new in [each for each in (place, *place.parents) if not each.exists()][::-1]:
            undo.callback(remove_if_empty, new)
        try:
            place.mkdir(parents=True, exist_ok=True)
            undo.enter_context(_locked(place / LOCK))
        except Timeout:
            reason = f"another process is at work in {folder}; wait for it, or choose another"
            raise Busy(reason, "out") from None
        except OSError as error:
            raise ConfigError(f"cannot write in {folder}: {error.strerror}", "out") from None
        _holders[place] = threading.get_ident()
        undo.callback(_holders.pop, place)
        for leftover in place.glob(_TEMPORARY.format("*")) if tidy else ():
            leftover.unlink(missing_ok=True)
        yield


def in_use(folder: Path) -> bool:
    """Tell whether a live process holds the folder, without making a lock file."""
    # NFS locks only a file that is open for writing, and the folder may be a colleague's.
    mode = "r+b" if os.access(folder / LOCK, os.W_OK) else "rb"
    with suppress(OSError), (folder / LOCK).open(mode) as stream:
        return not lock_descriptor(stream.fileno(), blocking=False)
    return False


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """The system frees the lock of a process that dies, so a file that is left blocks no one."""
    # `in_use` takes the lock for an instant, which must not turn a run away. A soft lock would
    # outlive a process that is killed on another machine.
    lock = FileLock(file, timeout=0.5, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        # File systems refuse locks under many numbers. The work goes on there, as every file is
        # still replaced whole. Only a failure to open the file names it.
        if isinstance(error, Timeout) or error.filename:
            raise
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
        lock.release()


def check_version(version: int) -> None:
    if version > VERSION:
        raise ConfigError(f"it has format version {version}; upgrade bnn_equiv to read it")


@contextmanager
def reading(file: Path, kind: str, advice: str = "", *options: str) -> Iterator[BinaryIO]:
    """Open a stored file. Any failure to decode it becomes a ConfigError that names the file."""
    try:
        stream = file.open("rb")
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}", *options) from None
    try:
        with stream:
            yield stream
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}", *options) from None
    except Exception as error:  # HDF5, ZIP, NumPy and JSON report damage under many names.
        reason = f"{file} is damaged, or is no {kind} of bnn_equiv"
        raise Damaged(f"{reason}. {advice}" if advice else reason, *options) from error


_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def to_csv(table: pd.DataFrame) -> bytes:
    """Encode a table. Text that a spreadsheet would run as a formula gets an apostrophe first."""
    cells = {_inert(name): table[name] for name in table}
    for name, column in cells.items():
        if not pd.api.types.is_numeric_dtype(column):
            cells[name] = pd.Series(list(map(_inert, column)), table.index, dtype=object)
    text = pd.DataFrame(cells).to_csv(index=False, lineterminator="\r\n")
    # Excel takes a file for UTF-8 only if it has this mark.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", errors="replace")


def _inert(cell: Any) -> Any:
    dangerous = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if dangerous else cell


def flat_row(result: dict[str, Any]) -> dict[str, Any]:
    """Flatten the estimates and the theory of a result's JSON object, one number a column."""
    row: dict[str, Any] = {}
    for name, estimate in result["estimates"].items():
        row |= {name: estimate["value"], f"{name}_se": estimate["se"]}
    numbers = {k: x for k, x in result["theory"].items() if isinstance(x, int | float)}
    return row | {f"theory_{name}": value for name, value in numbers.items()}


def frame(rows: list[dict[str, Any]], last: tuple[str, ...]) -> pd.DataFrame:
    """Make a table that ends in the columns `last`. Integers stay integers beside empty cells."""
    others = dict.fromkeys(name for row in rows for name in row if name not in last)
    columns = {}
    for name in [*sorted(others, key=lambda name: name.startswith("theory_")), *last]:
        cells = [row.get(name) for row in rows]
        cells = [str(x) if isinstance(x, list | dict) else x for x in cells]
        gappy = {type(x) for x in cells} == {int, type(None)}
        columns[name] = pd.Series(cells, dtype="UInt64" if gappy else None)
    return pd.DataFrame(columns)
