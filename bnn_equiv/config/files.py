"""Reading a user's text, and the options in a TOML file, however an editor saved them."""

import codecs
import math
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import INPUTS
from bnn_equiv.config.options import FUNCTIONS, TABLES, is_reference

UNICODE = ["utf_8", "utf_16", "utf_32"]
"""The last two need a byte-order mark."""


def read_bytes(file: str | os.PathLike[str], most: int) -> bytes:
    """Read one byte more than `most`, so that the caller can tell a file that is too large."""
    try:
        with Path(file).expanduser().open("rb") as stream:
            return stream.read(most + 1)
    except OSError as error:
        raise ConfigError(f"cannot read this file: {error.strerror}") from None
    except RuntimeError:
        raise ConfigError("cannot read this file: its home folder is unknown") from None


def decode(raw: bytes, encodings: list[str]) -> str | None:
    """Give the text, with \\n for every line ending, or None if it is in none of the encodings."""
    from charset_normalizer import CharsetMatch, from_bytes  # Most runs read no file.

    # The library's own threshold and ranking are for prose, and misjudge a table of numbers. The
    # right reading is the one whose beginning is densest in digits and line ends.
    def rank(match: CharsetMatch) -> tuple[float, int]:
        head = raw[: 2**20].decode(match.encoding, "replace")
        density = sum(map(head.count, "0123456789\r\n")) / max(len(head), 1)
        return density, -encodings.index(match.encoding)

    raw = raw.removeprefix(codecs.BOM_UTF8)
    matches = from_bytes(
        raw, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    # The library can take a Latin-1 reading for a copy of the UTF-16 one, and file it under that.
    readings = [each for match in matches for each in (match, *match.submatch)]
    if not readings or "\0" in (text := str(max(readings, key=rank))):
        return None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


MAX_BYTES = 2**20


def read_options(file: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the options of a flat file, without validating them."""
    options = read_tables(file)
    for key, value in options.items():
        if key in ("grid", "points", "job"):
            raise ConfigError(f"{file}: {key}: this is a sweep's file; run it with sweep")
        if isinstance(value, dict) and key != "observables":
            raise ConfigError(f"{file}: [{key}]: the file is flat; remove this heading")
    return anchored(options, Path(file).expanduser().parent)


def read_tables(file: str | os.PathLike[str]) -> dict[str, Any]:
    if not isinstance(file, str | os.PathLike):
        raise ConfigError(f"expected the path of a TOML file, got {file!r}; pass options by name")
    try:
        return _parse(read_bytes(file, MAX_BYTES))
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None


def anchored(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A file that these options name is looked for in `folder` first."""
    options = dict(options)
    for key in options.keys() & {*FUNCTIONS, "observables", "method"}:
        options[key] = _anchored(options[key], folder)
    for key in options.keys() & {*TABLES, "from"}:
        if isinstance(value := options[key], str) and value.strip():
            built_in = key == "inputs" and value.strip().lower() in INPUTS
            if not built_in and os.path.exists(folder / value):  # noqa: PTH110
                options[key] = str(folder / value)
    return options


def _parse(raw: bytes) -> dict[str, Any]:
    if len(raw) > MAX_BYTES:
        raise ConfigError("a config file may have 1 MiB at most")
    # A wrong guess at a code page would change a path in silence.
    if (text := decode(raw, UNICODE)) is None:
        line = re.split("[\0\ufffd]", raw.decode(errors="replace"))[0].count("\n") + 1
        raise ConfigError(f"line {line} is not UTF-8; save the file as UTF-8")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"not valid TOML: {error}{_quoted_line(text, error)}") from None


def _quoted_line(text: str, error: Exception) -> str:
    found = re.search(r"line (\d+)", str(error))
    if not found:
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    hint = "" if line.partition("#")[0].isascii() else " (retype its quotes, spaces and signs)"
    return f": {line[:80]!r}{hint}"


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, dict):
        return {name: _anchored(item, folder) for name, item in value.items()}
    if is_reference(value):
        source, _, name = value.rpartition(":")
        if source.endswith(".py") and (folder / source).is_file():
            return f"{folder / source}:{name}"
    return value
