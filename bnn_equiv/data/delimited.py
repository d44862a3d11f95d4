"""From a CSV-like text to rows of cells, by finding its separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, compress, islice, pairwise
from statistics import fmean, mode

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import is_value
from bnn_equiv.data.records import HEAD_RECORDS, Record, from_records
from bnn_equiv.data.sheet import MAX_ROW_BYTES, Sheet, check_size

# A tie goes to the first, since commas and spaces also occur inside cells.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 20
_SAMPLE_CELLS = 200
_QUOTED = re.compile(r'(?<![^\n\t;|, ])"((?:[^"]|"")*+)"')


def from_text(text: str) -> Sheet:
    # Counting characters refuses a huge table long before splitting it would.
    check_size(rows=text.count("\n") - HEAD_RECORDS)
    lines, separator = _split_lines(text)
    gaps = (len(line.split()) - 1 for line in lines if '"' not in line)
    check_size(cells=sum(gaps) if separator == " " else text.count(separator))
    return from_records(_records(lines, separator), sum(map(bool, lines)), separator)


def _split_lines(text: str) -> tuple[list[str], str]:
    """Give the lines, with a code fence and Excel's `sep=` line blanked, and their separator."""
    lines = ["" if line.startswith("```") else line for line in text.split("\n")]
    while lines and not lines[-1].strip(" \x1a"):
        lines.pop()
    if lines and (declared := re.fullmatch(r'"?sep=([^"])"?[,;\t]*', lines[0], re.I)):
        return ["", *lines[1:]], declared[1]
    filled = list(islice((line for line in lines if line.strip(" \t,;|")), HEAD_RECORDS))
    # Of very long lines, a few are enough.
    sizes = accumulate(map(len, filled), initial=0)
    head = "\n".join(compress(filled, (size <= MAX_ROW_BYTES for size in sizes)))
    # What stands between quotes says nothing about the separator.
    sample = _QUOTED.sub(lambda cell: "0" if is_value(cell[1].strip()) else "_", head).split("\n")
    fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return lines, best if any(fits[best]) else ","


def _records(lines: Iterable[str], separator: str) -> Iterator[Record]:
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


def _fit(sample: list[str], separator: str) -> tuple[float, ...]:
    """Score a separator. Each entry decides only between those that tie on the earlier ones.

    The best gives nothing but numbers. Beside columns of words, it gives the most rows of one
    length, then a header of that length. After that, a sign that is rare inside cells goes
    first, and then the largest share of numbers.
    """
    # Titles are at the top, so the later lines show the separator best.
    start = max(len(sample) // 2, len(sample) - _SAMPLE_LINES)
    rows = [_split(line, separator) for line in sample[start:]]
    lengths = [length for length, share in rows if length > 1 and share]
    if not lengths:
        return 0, 0, 0, 0, 0, sum(length > 1 for length, _ in rows)
    usual = mode(lengths)
    top = [_split(line, separator) for line in sample[:_SAMPLE_LINES]]
    return (
        fmean(length > 1 and share == 1 for length, share in rows) >= 0.5,
        lengths.count(usual),
        any(header == (usual, 0) and share for header, (_, share) in pairwise(top)),
        separator not in ", ",
        sum(share for length, share in rows if length > 1),
        len(lengths),
    )


def _split(line: str, separator: str) -> tuple[int, float]:
    """Count the line's cells, and give the share of numbers among the first that are filled."""
    if separator == " " and re.search("[,;|] ", line):
        return 1, 0
    cells = re.split(" +", line.strip(" ")) if separator == " " else line.split(separator)
    filled = list(islice(filter(None, map(str.strip, cells)), _SAMPLE_CELLS))
    return len(cells), sum(map(is_value, filled)) / max(len(filled), 1)
