"""The role of each column: an index, the labels, an input, or one that the user leaves out."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.data.rows import open_quote
from bnn_equiv.data.sheet import Cells, Sheet, is_number, is_worded, listed, name_key

# What pandas and readr call a column that had no name.
_UNNAMED = re.compile(r"|unnamed: 0(\.\d+)?|\.\.\.1")
_INDEX = re.compile(r"idx|index|level_0|row[ _.]?(id|names?)")
# These may name a measurement too (NO is a gas), so they are an index only if they count.
_COUNTER = re.compile(rf"#|n[or]\.?|obs|row|{_INDEX.pattern}")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average)?:?", re.I)
_LABEL_NAMES = {"y", "target", "label", "labels", "response", "outcome", "class"}


def without_row_names(sheet: Sheet, keep: set[str]) -> list[Cells]:
    """Keep the columns that hold data. Those whose key is in `keep` always do."""
    if not sheet.has_header:
        return sheet.columns
    columns: list[Cells] = []
    for column in sheet.columns:
        if column.key not in keep and _names_rows(column, leading=not columns):
            if _SUMMARY.fullmatch(str(column.cells[-1])):
                raise _summary(sheet, column)
            sheet.notes.append(f"The index in {column} is ignored.")
        else:
            columns.append(column)
    return columns


def check_data(sheet: Sheet, columns: list[Cells], keep: set[str]) -> None:
    """Check the columns that are read. Those whose key is in `keep` are known to be no index."""
    if not sheet.has_header:
        # Of two columns, the first can only be the input.
        if sheet.separator and len(columns) > 2 and not keep:
            _check_no_count(columns[0])
        return
    for column in columns:
        if not column.name:
            raise ConfigError(
                f"{column} has no name in the header; name it, remove it, or leave it out with drop"
            )
        index = column.key == "id" or _INDEX.fullmatch(column.key)
        if column.key not in keep and (index or _counts_rows(column)):
            sheet.notes.append(f"The {column} looks like an index, but is read as data.")


def _check_no_count(column: Cells) -> None:
    if _counts_rows(column):
        raise ConfigError(
            f"{column} counts the rows, and may be an index or an input; "
            "add a header, in which an index is called id"
        )


def _names_rows(column: Cells, *, leading: bool) -> bool:
    unnamed = leading and _UNNAMED.fullmatch(column.key)
    if not (unnamed or column.key == "id" or (leading and _INDEX.fullmatch(column.key))):
        return bool(_COUNTER.fullmatch(column.key)) and _counts_rows(column)
    cells = _printed(column.cells)
    if any(is_number(cell) and not cell.lstrip("+-").isdecimal() for cell in cells):
        return False
    return bool(unnamed) or len(set(cells)) == len(cells)


def _summary(sheet: Sheet, index: Cells) -> ConfigError:
    """Without its index, nothing would tell a row of totals from the others."""
    return ConfigError(
        f"row {sheet.rows[-1]}, {index}: {str(index.cells[-1])!r} suggests a summary of the other "
        "rows; remove the row, or number it if it is data"
    )


def _counts_rows(column: Cells, fewest: int = 3) -> bool:
    """Tell whether it counts up from 0 or 1, over at least `fewest` rows."""
    rows = len(column.cells)
    if rows < fewest or _printed(column.cells[:2]) not in (["0", "1"], ["1", "2"]):
        return False
    cells = _printed(column.cells)
    return cells == [str(int(cells[0]) + row) for row in range(rows)]


def _printed(cells: np.ndarray) -> list[str]:
    """Give the cells as text, with 3 for 3.0."""
    return [re.sub(r"[.,]0+$", "", str(cell)) for cell in cells.tolist()]


def find_labels(sheet: Sheet, columns: list[Cells], target: str | int | None) -> Cells:
    if not columns:
        raise ConfigError("there is an index, but no column of data")
    if sheet.is_array:
        return _beside_inputs(sheet, target)
    found = [_last(columns)] if target is None else named(columns, target, "target")
    (labels,) = by_key(found).values()
    if labels.name and labels.key not in {name_key(str(target)), *_LABEL_NAMES}:
        sheet.notes.append(f"The labels are taken from {labels}.")
    return labels


def _beside_inputs(sheet: Sheet, target: str | int | None) -> Cells:
    labels = sheet.labels
    if not labels:
        raise ConfigError(" ".join(["there are no labels; give both x and y.", *sheet.notes]))
    if target is not None and name_key(str(target)) != labels.key:
        raise ConfigError("the labels are the array y; leave the target out", "target")
    twin = next((column for column in sheet.columns if column.key == labels.key), None)
    if twin and twin.cells.tolist() == labels.cells.tolist():
        raise ConfigError(f"the labels are among the inputs too; remove {twin} from x")
    return labels


def _last(columns: list[Cells]) -> Cells:
    last = columns[-1]
    rival = next((column for column in columns if column.key in _LABEL_NAMES), None)
    if rival and last.key not in _LABEL_NAMES:
        raise ConfigError(
            f"the labels may be in {rival}, by its name, or in {last}, which is the last; "
            "say which is the target, or leave a column out with drop",
            "target",
        )
    return last


def named(columns: list[Cells], given: object, option: str) -> list[Cells]:
    """Find the columns that have this name, or else the one that has this number."""
    if isinstance(given, bool) or not isinstance(given, str | Integral):
        raise ConfigError(f"expected a column's name or number, got {given!r}", option)
    key = name_key(str(given))
    called = [c for c in columns if isinstance(given, str) and c.name and c.key == key]
    numbered = [c for c in columns if str(c.position) == key]
    if called and numbered and called[0] is not numbered[0]:
        raise ConfigError(
            f"{given} is the name of column {called[0].position} and the number of {numbered[0]}; "
            "give the column a name that is no number",
            option,
        )
    if found := called or numbered:
        return found
    numbers = f"a number from {columns[0].position} to {columns[-1].position}"
    if not any(column.name for column in columns):
        raise ConfigError(f"no column {given!r}; without a header, give {numbers}", option)
    raise ConfigError(
        f"no column {given!r}; give one of {listed(c.name for c in columns)}, or {numbers}."
        f"{suggestion(key, (c.key for c in columns))}",
        option,
    )


def by_key(columns: list[Cells]) -> dict[str, Cells]:
    known: dict[str, Cells] = {}
    for column in columns:
        if (twin := known.setdefault(column.key, column)) is not column:
            raise ConfigError(
                f"columns {twin.position} and {column.position} are both called {column.name!r} "
                "(letter case does not count); rename one"
            )
    return known


def natural_order(column: Cells) -> tuple[list[str | int], str]:
    """Give a sort key that puts x2 before x10."""
    parts = re.split("([0-9]{1,100})", column.key)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], column.key


class LeftOut(NamedTuple):
    """This is what is kept of a left-out column, to know it again in a table to predict on.

    Results store it as a list, so the order of the fields is part of their format.
    """

    name: str | None
    position: int  # from 1, as it stands in the file
    place: int  # from 0, among the columns that are no index
    worded: bool  # whether it holds something other than numbers


def find_columns(columns: list[Cells], given: Sequence[str | int], option: str) -> list[Cells]:
    """Find the columns with these names or numbers.

    The command line splits a name at its commas, so adjacent pieces that spell one are joined.
    """
    spelled = {_pieces(c.key.split(",")): c.key for c in columns if "," in c.key}
    longest = max(map(len, spelled), default=0)
    # A long list is searched among its own candidates, since a table may be very wide.
    candidates = defaultdict(list)
    for column in columns:
        for key in {column.key, str(column.position)} - {""}:
            candidates[key].append(column)
    found, at = [], 0
    while at < len(given):
        runs = (_pieces(given[at : at + length]) for length in range(longest, 1, -1))
        run = next((run for run in runs if run in spelled), None)
        entry = spelled[run] if run else given[at]
        near = candidates[name_key(str(entry))]
        known = any(isinstance(entry, str) or column.position == entry for column in near)
        found += named(near if known else columns, entry, option)
        at += len(run) if run else 1
    return found


def _pieces(parts: Sequence[str | int]) -> tuple[str, ...]:
    return tuple(name_key(str(part)) for part in parts)


def without(columns: list[Cells], others: list[Cells]) -> list[Cells]:
    positions = {column.position for column in others}
    return [column for column in columns if column.position not in positions]


def check_left_out(sheet: Sheet, left_out: list[Cells]) -> None:
    """Make sure that the left-out columns hide neither a row of totals nor a stray quote."""
    positions = {column.position for column in left_out}
    if (first := sheet.columns[0]).position in positions:
        *others, last = map(str, first.cells.tolist())
        if last and last not in others and _SUMMARY.fullmatch(last):
            raise _summary(sheet, first)
    for row, position in sheet.wrapped:
        if position not in positions:
            raise open_quote(row)
    if rows := dict.fromkeys(row for row, _ in sheet.wrapped):
        sheet.notes.append(f"A quoted cell spans several lines, in the row(s) {listed(rows)}.")


# A table to predict on has the training table's columns, found by their names or their places.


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
    rival = next((column for column in inputs if column.key in _LABEL_NAMES), None)
    if rival and labels.key not in _LABEL_NAMES:
        raise ConfigError(
            f"the training data has no names, and its labels stand where {labels} does; "
            f"move {rival} there, or rename it if it is an input"
        )
    if sheet.has_header or not sheet.separator or len(inputs) > 1:
        return
    _check_no_count(sheet.columns[0])
    left, right = (column.cells for column in sheet.columns)
    whole = np.strings.isdecimal(np.strings.lstrip(left, "+-−")) & np.strings.isdecimal(right)
    if sheet.separator == "," and whole.all():
        raise ConfigError(
            f"row {sheet.rows[0]}: '{left[0]},{right[0]}' may be one number or an input and "
            "its label; write decimal points, or add a header that names both columns"
        )
