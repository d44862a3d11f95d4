"""Finding the training data's columns in a table to predict on."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import is_worded
from bnn_equiv.data.columns import LABEL_NAMES, by_key, check_no_count
from bnn_equiv.data.selection import LeftOut
from bnn_equiv.data.sheet import Cells, Sheet, listed, name_key


def left_out_by_name(sheet: Sheet, left_out: Sequence[LeftOut], used: set[str]) -> list[Cells]:
    """Find the left-out columns. One that shares a name in `used` must stand where it stood."""
    names = {name_key(each.name or "") for each in left_out} - used
    twins = {(name_key(each.name or ""), each.position) for each in left_out}
    counts = Counter(column.key for column in sheet.columns)
    return [
        column
        for column in sheet.columns
        if column.key in names
        or (counts[column.key] > 1 and (column.key, column.position) in twins)
    ]


def left_out_by_place(
    sheet: Sheet,
    columns: list[Cells],
    left_out: Sequence[LeftOut],
    file_order: Sequence[int | None],
    *,
    worded_labels: bool,
) -> list[Cells]:
    """Find the left-out columns, if they are there, by the number and the kind of the columns."""
    d = len(file_order) - 1
    if not left_out or len(columns) == d:
        return []
    roles: list[int | LeftOut | None] = list(file_order)
    for each in left_out:
        roles.insert(each.place, each)
    if sheet.is_array or len(columns) != len(roles):
        roles.remove(None)
    pairs = zip(columns, roles, strict=False)
    found = [(column, role) for column, role in pairs if isinstance(role, LeftOut)]
    alike = all(is_worded(column) == role.worded for column, role in found)
    present = len(columns) == len(roles) and (alike or None in roles or sheet.is_array)
    # One column beside the inputs may be the labels, unless an empty one hides a left-out column.
    labelled = [worded_labels and role is None for role in file_order]
    absent = not sheet.is_array and labelled == [is_worded(column) for column in columns]
    if present == absent or (absent and sheet.blank and len(left_out) > 1):
        raise ConfigError(
            f"it is not clear which of these {len(columns)} columns are the labels or were left "
            f"out of the training data; give the {d} input(s) alone, or all the columns as they "
            "stood there, or name the columns in both tables"
        )
    if absent:
        return []
    names = listed(column.name or column.position for column, _ in found)
    sheet.notes.append(f"As in the training data, the column(s) {names} are left out.")
    return [column for column, _ in found]


def match_names(
    columns: list[Cells], names: Sequence[str], target: str | None
) -> tuple[list[Cells], Cells | None]:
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
    columns: list[Cells],
    names: Sequence[str] | None,
    file_order: Sequence[int | None],
) -> tuple[list[Cells], Cells | None]:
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


def _check_labelled(sheet: Sheet, inputs: list[Cells], labels: Cells) -> None:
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
