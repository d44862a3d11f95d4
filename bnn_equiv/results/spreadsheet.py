"""Tables as CSV that pandas and spreadsheets both read as they are meant."""

from typing import Any

import pandas as pd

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
