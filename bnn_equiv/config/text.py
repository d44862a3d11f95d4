"""Reading a user's file and its text, however an editor saved it."""

import codecs
import math
import os
from pathlib import Path

from bnn_equiv.config.errors import ConfigError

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
