"""Labels that are two words, and their coding as 0 and 1."""

import re
from collections.abc import Sequence

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import BOOLEANS, fault, is_placeholder, plain
from bnn_equiv.data.sheet import Cells, Sheet, listed, name_key


def find_classes(sheet: Sheet, labels: Cells) -> tuple[str, ...] | None:
    """Give the two words in alphabetical order, or None if the labels are to be numbers."""
    if not labels.is_text:
        return None
    cells = [cell for cell in labels.cells.tolist() if not is_placeholder(cell)]
    words = [cell for cell in cells if _is_word(cell)]
    if len(words) <= len(cells) / 2 or {word.lower() for word in words} <= set(BOOLEANS):
        return None
    first: dict[str, tuple[int, str]] = {}
    for row, cell in zip(sheet.rows, labels.cells.tolist(), strict=True):
        if not is_placeholder(cell):
            first.setdefault(name_key(cell), (row, cell))
    if len(first) != 2 or len(words) < len(cells):
        found = ", ".join(f"{cell[:40]!r} in row {row}" for row, cell in [*first.values()][:4])
        raise ConfigError(
            f"the labels must be numbers or two words, but {labels} has {len(first)} value(s): "
            f"{found}{', ...' * (len(first) > 4)}. Correct or code them; if they are not the "
            "labels, leave the column out with drop, or give target"
        )
    # Of the spellings of a class, the least is taken, so that the rows' order does not count.
    spellings = set(words)
    return tuple(min(each for each in spellings if name_key(each) == key) for key in sorted(first))


def coded(sheet: Sheet, labels: Cells, classes: Sequence[str]) -> np.ndarray:
    """Give for each label the place of its class, and say so in a note."""
    codes = {name_key(name): float(code) for code, name in enumerate(classes)}
    cells = [str(cell) for cell in labels.cells.tolist()]
    values = np.array([codes.get(name_key(cell), np.nan) for cell in cells])
    for at in np.flatnonzero(np.isnan(values)).tolist():
        unseen = f"{cells[at][:40]!r} is not among the training data's classes, {listed(classes)}"
        reason = fault(cells[at]) if is_placeholder(cells[at]) else unseen
        raise ConfigError(f"row {sheet.rows[at]}, {labels}: {reason}")
    sheet.notes.append(f"The class {classes[0]!r} is read as 0, and {classes[1]!r} as 1.")
    return values


def _is_word(cell: str) -> bool:
    """A cell that begins as a number does, such as 1O or 5 kg, is a damaged number."""
    return not re.match(r"[-+.,]*\d", plain(cell)) and any(map(str.isalpha, cell))
