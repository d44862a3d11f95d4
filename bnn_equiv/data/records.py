"""From a text to its rows of cells, whichever separator it has."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.spelling import is_number

# A tie goes to the first, since commas and spaces also occur inside cells.
SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 20
_SAMPLE_LENGTH = 2000


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def width(self) -> int:
        """The number of cells up to the last one that is filled."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)


def split_lines(text: str) -> tuple[list[str], str]:
    """The lines, with a code fence and Excel's `sep=` line blanked, and their separator."""
    lines = ["" if line.startswith("```") else line for line in text.split("\n")]
    while lines and not lines[-1].strip(" \x1a"):
        lines.pop()
    if lines and (declared := re.fullmatch(r'"?sep=([^"])"?[,;\t]*', lines[0], re.I)):
        return ["", *lines[1:]], declared[1]
    # Titles are at the top, so the last lines show the separator best.
    sample = [line[:_SAMPLE_LENGTH] for line in lines if line.strip(" \t,;|")][-_SAMPLE_LINES:]
    best = max(SEPARATORS, key=lambda separator: _fit(sample, separator))
    return lines, best if any(_fit(sample, best)) else ","


def records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    # Unless it is strict, the reader lets a stray quote swallow the rest of the file.
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in lines),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield Record(line, [cell.strip() for cell in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(
            f"row {line} cannot be split into cells ({error}); "
            "a quote must open and close a whole cell"
        ) from None


def _fit(sample: list[str], separator: str) -> tuple[float, int]:
    """How much of the sample the separator splits into numbers, then how many lines it splits."""
    share, split = 0.0, 0
    for line in sample:
        cells = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        filled = [cell.strip() for cell in cells if cell.strip()]
        if len(cells) > 1 and filled:
            share += sum(map(is_number, filled)) / len(filled)
            split += 1
    return share, split
