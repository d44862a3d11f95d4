"""The user's data to train on, and the same columns in a table to predict on."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.data.cells import coded, find_classes, is_blank, is_worded, to_numbers
from bnn_equiv.data.columns import (
    LABEL_NAMES,
    LeftOut,
    by_key,
    check_data,
    check_left_out,
    check_no_count,
    find_columns,
    find_labels,
    natural_order,
    without,
    without_row_names,
)
from bnn_equiv.data.files import naming_errors, to_sheet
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


class Table(NamedTuple):
    x: np.ndarray  # (rows, d), float64 and finite
    y: np.ndarray | None  # (rows,)
    columns: tuple[str, ...] | None  # the names of x's columns, if there was a header
    target: str | None
    rows: tuple[int, ...]  # each row's line in a text file or a workbook, or its position from 1
    notes: tuple[str, ...]  # what the reader decided, to be shown to the user
    # For each column of the training data that is read: its index in x, or None for the labels.
    file_order: tuple[int | None, ...]
    classes: tuple[str, ...] | None = None  # the words that the labels 0 and 1 stand for
    left_out: tuple[LeftOut, ...] = ()  # of the training data

    @property
    def layout(self) -> dict[str, Any]:
        """These keywords make `read_inputs` read as this table was read. Results store them."""
        layout = {"columns": self.columns, "target": self.target, "file_order": self.file_order}
        rare = {"classes": self.classes, "left_out": self.left_out}
        return layout | {key: value for key, value in rare.items() if value}


def read_training(
    source: Any,
    target: str | int | None = None,
    *,
    columns: Sequence[str | int] | None = None,
    drop: Sequence[str | int] | None = None,
) -> Table:
    """Read inputs and labels from a path, a DataFrame, or arrays x and y.

    `target` is a column's name or its number from 1; by default it is the last that is not
    dropped. `columns` gives the inputs to keep in the same way, and `drop` those to leave out.
    Named inputs are sorted by name, so that their order in the file changes no result.
    """
    with naming_errors(source, "data"):
        # Training needs labels, so a list of two is never two rows.
        whole = to_sheet(tuple(source) if isinstance(source, list) and len(source) == 2 else source)
        sheet, labels, left_out = _select(whole, target, columns, drop)
        inputs = sorted(without(sheet.columns, [labels]), key=natural_order)
        if not inputs:
            raise _no_inputs(columns, drop)
        place = {column.position: at for at, column in enumerate(inputs)}
        order = [place.get(c.position) for c in (*sheet.columns, *filter(None, [sheet.labels]))]
        classes = find_classes(sheet, labels)
        table = _table(sheet, inputs, labels, order, classes, droppable=True)
        return table._replace(left_out=left_out)


def _select(
    whole: Sheet,
    target: str | int | None,
    columns: Sequence[str | int] | None,
    drop: Sequence[str | int] | None,
) -> tuple[Sheet, Cells, tuple[LeftOut, ...]]:
    """Give the sheet with only the columns that are read, its labels, and what is left out."""
    every = [*whole.columns, *filter(None, [whole.labels])]
    chosen = find_columns(every, columns or (), "columns")
    blank = [Cells(None, position, np.empty(0)) for position in whole.blank]
    standing = sorted([*whole.columns, *blank], key=lambda column: column.position)
    dropped = without(find_columns(standing, drop or (), "drop"), blank)
    if not (rest := without(whole.columns, dropped)):
        raise _no_inputs(columns, drop)
    if dropped and target and not without(find_columns(every, [target], "target"), dropped):
        raise ConfigError(f"the labels, {target!r}, cannot be left out", "drop", "target")
    keep = {column.key for column in chosen}
    named = keep | {name_key(str(target))} if target else keep
    found = without_row_names(whole._replace(columns=rest), named)
    unchosen = without(found, chosen) if columns else []
    labels = find_labels(whole._replace(columns=without(rest, unchosen)), found, target)
    left_out = dropped + without(unchosen, [labels])
    check_left_out(whole, left_out)
    read = without(found, left_out)
    check_data(whole, read, named if whole.has_header else keep)
    if whole.has_header:
        by_key(read)
    places = sorted({c.position for c in (*found, *dropped)})
    place = {position: at for at, position in enumerate(places)}
    kept = {LeftOut(c.name, c.position, place[c.position], is_worded(c)) for c in left_out}
    return whole._replace(columns=read), labels, tuple(sorted(kept, key=lambda each: each.place))


def _no_inputs(columns: object, drop: object) -> ConfigError:
    if columns or drop:
        return ConfigError("no input is left beside the labels", "columns" if columns else "drop")
    return ConfigError(
        "there is one column of data only, and inputs and labels need two; "
        "separate cells with commas, semicolons, tabs, bars or spaces"
    )


def read_inputs(
    source: Any,
    *,
    d: int,
    columns: Sequence[str] | None,
    target: str | None,
    file_order: Sequence[int | None] | None,
    classes: Sequence[str] | None = None,
    left_out: Sequence[Sequence[Any]] = (),
) -> Table:
    """Read inputs to predict on, in the training table's order, and their labels if any.

    The keywords are the training table's `layout`. Without a `file_order`, the labels come last.
    """
    with naming_errors(source, "predict"):
        whole = to_sheet(source)
        known = tuple(LeftOut(*each) for each in left_out)
        used = {name_key(name) for name in (*(columns or ()), target) if name}
        order = file_order or [*range(d), None]
        if by_name := bool(columns) and whole.has_header:
            unused = left_out_by_name(whole, known, used)
            found = without_row_names(whole._replace(columns=without(whole.columns, unused)), used)
        else:
            found = without_row_names(whole, used)
            unused = left_out_by_place(whole, found, known, order, worded_labels=bool(classes))
        check_left_out(whole, unused)
        sheet = whole._replace(columns=without(found, unused))
        check_data(whole, sheet.columns, used if whole.has_header else set())
        if by_name:
            inputs, labels = match_names(sheet.columns, columns or (), target)
        else:
            inputs, labels = match_positions(sheet, sheet.columns, columns, order)
        if (labels := sheet.labels or labels) and is_blank(labels):
            sheet.notes.append(f"The labels in {labels} are blank, so nothing is scored.")
            labels = None
        table = _table(sheet, inputs, labels, order, classes, droppable=False)
        names = tuple(columns) if columns else None
        return table._replace(columns=names, target=target, left_out=known)


def _table(
    sheet: Sheet,
    inputs: list[Cells],
    labels: Cells | None,
    file_order: Sequence[int | None],
    classes: Sequence[str] | None,
    *,
    droppable: bool,
) -> Table:
    numeric = [*inputs, labels] if labels and not classes else inputs
    values = to_numbers(sheet, numeric, droppable=droppable)
    if labels and classes:
        values = np.column_stack([values, coded(sheet, labels, classes)])
    return Table(
        x=np.ascontiguousarray(values[:, : len(inputs)]),
        y=values[:, -1].copy() if labels else None,
        columns=tuple(str(column.name) for column in inputs) if sheet.has_header else None,
        target=labels.name if labels else None,
        rows=tuple(sheet.rows),
        notes=tuple(sheet.notes),
        file_order=tuple(file_order),
        classes=tuple(classes) if classes else None,
    )
