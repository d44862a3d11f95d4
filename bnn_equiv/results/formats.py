"""What all stored files share: a format version, and clear errors when one cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bnn_equiv.config.errors import ConfigError

VERSION_KEY, VERSION = "bnn_equiv_format", 1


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
        raise ConfigError(f"{reason}. {advice}" if advice else reason, *options) from error
