"""The role of each column: an index, the labels, or an input to match with the training data."""

import re
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.data.cells import is_number
from bnn_equiv.data.sheet import Column, Sheet, listed, name_key

# What pandas and readr call a column that had no name.
_UNNAMED = re.compile(r"|unnamed: 0(\.\d+)?|\.\.\.1")
_INDEX = re.compile(r"idx|index|level_0|row[ _.]?(id|names?)")
# These may name a measurement too (NO is a gas), so they are an index only if they count.
_COUNTER = re.compile(rf"#|n[or]\.?|obs|row|{_INDEX.pattern}")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average)?:?", re.I)
_FEWEST_COUNTED = 3
LABEL_NAMES = {"y", "target", "label", "labels", "response", "outcome", "class"}


def without_row_names(sheet: Sheet, keep: set[str]) -> list[Column]:
    """Keep the columns that hold data. Those whose key is in `keep` always do."""
    if not sheet.has_header:
        # Of two columns, the first can only be the input.
        if sheet.separator and len(sheet.columns) > 2:
            check_no_count(sheet.columns[0])
        return sheet.columns
    columns: list[Column] = []
    for column in sheet.columns:
        if column.key not in keep and _names_rows(column, leading=not columns):
            _check_no_summary(sheet, column)
            sheet.notes.append(f"The index in {column} is ignored.")
            continue
        if not column.name:
            raise ConfigError(f"{column} has no name in the header; name it, or remove it")
        if column.key not in keep and (_counts_rows(column) or column.key in ("id", "index")):
            sheet.notes.append(f"The {column} looks like an index, but is read as data.")
        columns.append(column)
    return columns


def check_no_count(column: Column) -> None:
    if _counts_rows(column):
        raise ConfigError(
            f"{column} counts the rows, and may be an index or an input; "
            "add a header, in which an index is called id"
        )


def _names_rows(column: Column, *, leading: bool) -> bool:
    unnamed = leading and _UNNAMED.fullmatch(column.key)
    if not (unnamed or column.key == "id" or (leading and _INDEX.fullmatch(column.key))):
        return bool(_COUNTER.fullmatch(column.key)) and _counts_rows(column)
    cells = _printed(column.cells)
    if any(is_number(cell) and not cell.lstrip("+-").isdecimal() for cell in cells):
        return False
    return bool(unnamed) or len(set(cells)) == len(cells)


def _check_no_summary(sheet: Sheet, index: Column) -> None:
    """Without its index, nothing would tell a row of totals from the others."""
    last = str(index.cells[-1])
    if _SUMMARY.fullmatch(last):
        raise ConfigError(
            f"row {sheet.rows[-1]}, {index}: {last!r} suggests a summary of the other rows; "
            "remove the row, or number it if it is data"
        )


def _counts_rows(column: Column) -> bool:
    rows = len(column.cells)
    if rows < _FEWEST_COUNTED or _printed(column.cells[:2]) not in (["0", "1"], ["1", "2"]):
        return False
    cells = _printed(column.cells)
    return cells == [str(int(cells[0]) + row) for row in range(rows)]


def _printed(cells: np.ndarray) -> list[str]:
    """Give the cells as text, with 3 for 3.0."""
    return [re.sub(r"[.,]0+$", "", str(cell)) for cell in cells.tolist()]


def find_labels(sheet: Sheet, columns: list[Column], target: str | int | None) -> Column:
    if not columns:
        raise ConfigError("there is an index, but no column of data")
    if sheet.is_array:
        return _beside_inputs(sheet, target)
    labels = _last(columns) if target is None else _chosen(columns, target)
    if labels.name and labels.key not in {name_key(str(target)), *LABEL_NAMES}:
        sheet.notes.append(f"The labels are taken from {labels}.")
    return labels


def _beside_inputs(sheet: Sheet, target: str | int | None) -> Column:
    labels = sheet.labels
    if not labels:
        raise ConfigError(" ".join(["there are no labels; give both x and y.", *sheet.notes]))
    if target is not None and name_key(str(target)) != labels.key:
        raise ConfigError("the labels are the array y; leave the target out", "target")
    twin = next((column for column in sheet.columns if column.key == labels.key), None)
    if twin and twin.cells.tolist() == labels.cells.tolist():
        raise ConfigError(f"the labels are among the inputs too; remove {twin} from x")
    return labels


def _last(columns: list[Column]) -> Column:
    last = columns[-1]
    rival = next((column for column in columns if column.key in LABEL_NAMES), None)
    if rival and last.key not in LABEL_NAMES:
        raise ConfigError(
            f"the labels may be in {rival}, by its name, or in {last}, which is the last; "
            "say which is the target",
            "target",
        )
    return last


def _chosen(columns: list[Column], target: str | int) -> Column:
    if isinstance(target, bool) or not isinstance(target, str | Integral):
        raise ConfigError(f"expected a column's name or number, got {target!r}", "target")
    key = name_key(str(target))
    named = next((c for c in columns if isinstance(target, str) and c.name and c.key == key), None)
    numbered = next((c for c in columns if str(c.position) == key), None)
    if named and numbered and named is not numbered:
        raise ConfigError(
            f"{target} is the name of column {named.position} and the number of {numbered}; "
            "give the labels a name that is no number",
            "target",
        )
    if found := named or numbered:
        return found
    numbers = f"a number from {columns[0].position} to {columns[-1].position}"
    if not columns[0].name:
        raise ConfigError(f"no column {target!r}; without a header, give {numbers}", "target")
    raise ConfigError(
        f"no column {target!r}; give one of {listed(c.name for c in columns)}, or {numbers}."
        f"{suggestion(key, (c.key for c in columns))}",
        "target",
    )


def by_key(columns: list[Column]) -> dict[str, Column]:
    named: dict[str, Column] = {}
    for column in columns:
        if (twin := named.setdefault(column.key, column)) is not column:
            raise ConfigError(
                f"columns {twin.position} and {column.position} are both called {column.name!r} "
                "(letter case does not count); rename one"
            )
    return named


def natural_order(column: Column) -> tuple[list[str | int], str]:
    """Give a sort key that puts x2 before x10."""
    parts = re.split("([0-9]{1,100})", column.key)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], column.key


def match_names(
    columns: list[Column], names: Sequence[str], target: str | None
) -> tuple[list[Column], Column | None]:
    """Find the inputs in the order of `names`, and the labels if they are there."""
    left = by_key(columns)
    missing = [name for name in names if name_key(name) not in left]
    inputs = [left.pop(name_key(name)) for name in names if name_key(name) in left]
    labels = left.pop(name_key(target), None) if target else None
    faults = [f"missing {listed(missing)}"] if missing else []
    if left:
        faults.append(f"surplus {listed(column.name for column in left.values())}")
    if faults:
        raise ConfigError(f"the columns must be those of the training data: {'; '.join(faults)}")
    return inputs, labels


def match_positions(
    sheet: Sheet,
    columns: list[Column],
    names: Sequence[str] | None,
    file_order: Sequence[int | None],
) -> tuple[list[Column], Column | None]:
    """Find the inputs and any labels among columns that stand as in the training data."""
    input_order = [at for at in file_order if at is not None]
    d = len(input_order)
    if len(columns) != d and (len(columns) != d + 1 or sheet.is_array):
        labelled = "" if sheet.is_array else f", or {d + 1} with the labels"
        raise ConfigError(
            f"there are {len(columns)} column(s), but the training data has {d} input(s){labelled}"
        )
    roles = dict(zip(input_order if len(columns) == d else file_order, columns, strict=True))
    inputs, labels = [roles[at] for at in range(d)], roles.get(None)
    if names or sheet.has_header:
        order = f": {listed(names[at] for at in input_order)}" if names else ""
        sheet.notes.append(f"The inputs are taken in the training data's order{order}.")
    if labels:
        _check_labelled(sheet, inputs, labels)
        sheet.notes.append(f"The labels are taken from {labels}.")
    return inputs, labels


def _check_labelled(sheet: Sheet, inputs: list[Column], labels: Column) -> None:
    """Refuse a column more than the inputs if it may be something other than the labels."""
    rival = next((column for column in inputs if column.key in LABEL_NAMES), None)
    if rival and labels.key not in LABEL_NAMES:
        raise ConfigError(
            f"the training data has no names, and its labels stand where {labels} does; "
            f"move {rival} there, or rename it if it is an input"
        )
    if sheet.has_header or not sheet.separator or len(inputs) > 1:
        return
    check_no_count(sheet.columns[0])
    left, right = (column.cells for column in sheet.columns)
    whole = np.strings.isdecimal(np.strings.lstrip(left, "+-−")) & np.strings.isdecimal(right)
    if sheet.separator == "," and whole.all():
        raise ConfigError(
            f"row {sheet.rows[0]}: '{left[0]},{right[0]}' may be one number or an input and "
            "its label; write decimal points, or add a header that names both columns"
        )
