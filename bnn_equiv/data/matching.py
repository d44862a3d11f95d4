"""Which input each column is, so that training and prediction agree."""

import re
from collections.abc import Sequence

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.labels import LABEL_NAMES
from bnn_equiv.data.row_names import check_no_count
from bnn_equiv.data.sheet import Column, Sheet, listed, name_key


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
    """A sort key that puts x2 before x10."""
    parts = re.split("([0-9]{1,100})", column.key)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], column.key


def match_names(
    columns: list[Column], names: Sequence[str], target: str | None
) -> tuple[list[Column], Column | None]:
    """The inputs in the order of `names`, and the labels if they are there."""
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
    """The same, for columns that stand as in the training data, with or without the labels."""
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
    """Refuses where there is another reason than labels for one column more than the inputs."""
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
