"""The role of each column: an index, the labels, an input, or one that the user leaves out."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import pandas as pd

from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.data.sheet import Column, Sheet, find_classes, is_number, is_worded, listed, name_key

# What pandas and readr call a column that had no name.
_UNNAMED = re.compile(r"|unnamed: 0(\.\d+)?|\.\.\.1")
_INDEX = re.compile(r"idx|index|level_0|row[ _.]?(id|names?)")
# These may name a measurement too (NO is a gas), so they are an index only if they count.
_COUNTER = re.compile(rf"#|n[or]\.?|obs|row|{_INDEX.pattern}")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average)?:?", re.I)
_LABEL_NAMES = {"y", "target", "label", "labels", "response", "outcome", "class"}


class LeftOut(NamedTuple):
    """This is what is kept of a left-out column, to know it again in a table to predict on.

    Results store it as a list, so the order of the fields is part of their format.
    """

    name: str | None
    position: int  # from 1, as it stands in the file
    place: int  # from 0, among the columns that are no index
    worded: bool  # whether it holds something other than numbers


@dataclass(frozen=True)
class Layout:
    """This is what a table to predict on must share with the training table."""

    # For each column of the training data that is read: its index in x, or None for the labels.
    file_order: tuple[int | None, ...]
    columns: tuple[str, ...] | None = None  # the names of x's columns, if there was a header
    target: str | None = None
    classes: tuple[str, ...] | None = None  # the words that the labels 0 and 1 stand for
    left_out: tuple[LeftOut, ...] = ()  # of the training data


Roles = tuple[list[Column], Column | None]
"""The inputs, in the model's order, and the labels."""
Chosen = Sequence[str | int]


def choose(
    sheet: Sheet, target: str | int | None, columns: Chosen, drop: Chosen
) -> tuple[Roles, Layout]:
    """Find a training table's inputs and labels."""
    chosen = _find(list(sheet.cells), columns, "columns") if columns else []
    dropped = _find(sheet.columns, drop, "drop") if drop else []
    if drop and target and not _without(_find(list(sheet.cells), [target], "target"), dropped):
        raise ConfigError(f"the labels, {target!r}, cannot be left out", "drop", "target")
    keep = {column.key for column in chosen}
    named = keep | {name_key(str(target))} if target and sheet.has_header else keep
    found = _data(sheet, _without(sheet.columns, dropped), named)
    labels = _labels(sheet, found, target) if found else None
    left_out = {c for c in dropped if not _is_empty(sheet, c)}
    left_out |= set(_without(found, [*chosen, labels]) if columns else ())
    if not labels or not (inputs := _without(found, [*left_out, labels])):
        if columns or drop:
            raise ConfigError("no input is left beside the labels", "drop" if drop else "columns")
        raise ConfigError(
            "there is one column of data only, and inputs and labels need two; "
            "separate cells with commas, semicolons, tabs, bars or spaces"
        )
    twin = next((c for c in inputs if labels is sheet.labels and c.key == labels.key), None)
    if twin and sheet.cells[twin].tolist() == sheet.cells[labels].tolist():
        raise ConfigError(f"the labels are among the inputs too; remove {twin} from x")
    _check(sheet, read := _without(found, left_out), left_out, named)
    _by_key(read if sheet.has_header else [])
    places = enumerate(sorted({*found, *left_out}, key=lambda column: column.position))
    kept = ((c, at) for at, c in places if c in left_out)
    records = tuple(LeftOut(c.name, c.position, at, is_worded(sheet.cells[c])) for c, at in kept)
    place = {column: at for at, column in enumerate(sorted(inputs, key=_natural_order))}
    names = tuple(str(column.name) for column in place) if sheet.has_header else None
    order = tuple(place.get(c) for c in sheet.cells if c in place or c is labels)
    classes = find_classes(sheet.cells[labels])
    return (list(place), labels), Layout(order, names, labels.name, classes, records)


def all_inputs(sheet: Sheet) -> list[Column]:
    """Give the columns of a table that has no labels."""
    if not (columns := _data(sheet, sheet.columns, set())):
        raise ConfigError("there is no column of data")
    # Above a single column, a damaged number would pass for the header.
    if len(columns) == 1 and re.search(r"(^|\s)\W?\d+[.,]\d+\W?$", columns[0].name or ""):
        raise ConfigError(f"the header {columns[0].name!r} may be a number; correct or remove it")
    _check(sheet, columns, (), set())
    return columns


def match(sheet: Sheet, layout: Layout) -> Roles:
    """Find the training table's inputs in a table to predict on, and its labels if any."""
    if not (layout.columns and sheet.has_header):
        return _match_places(sheet, layout)
    names = {name_key(name): name for name in layout.columns}
    used = {*names, target := name_key(layout.target or "")} - {""}
    # A left-out column that shares its name with an input must stand where it stood.
    stood = {(name_key(each.name or ""), each.position) for each in layout.left_out}
    unused, counts = {key for key, _ in stood} - used, Counter(c.key for c in sheet.columns)
    twins = [c for c in sheet.columns if counts[c.key] > 1 and (c.key, c.position) in stood]
    others = twins + [column for column in sheet.columns if column.key in unused]
    _check(sheet, read := _data(sheet, _without(sheet.columns, others), used), set(others), used)
    found = _by_key(read)
    missing = [name for key, name in names.items() if key not in found]
    surplus = [str(column.name) for column in read if column.key not in used]
    if faults := [f"{k} {listed(v)}" for k, v in [("missing", missing), ("surplus", surplus)] if v]:
        hint = ". If that holds the labels, name it with target" * (
            len(missing) == 1 and not surplus
        )
        raise ConfigError(
            f"the columns must be those of the training data: {'; '.join(faults)}{hint}"
        )
    return [found[key] for key in names], None if target in names else found.get(target)


def _match_places(sheet: Sheet, layout: Layout) -> Roles:
    names, file_order = layout.columns, layout.file_order
    used = {name_key(layout.target)} if layout.target and sheet.has_header else set()
    found = _data(sheet, sheet.columns, used)
    roles = dict(zip(_roles(sheet, found, layout), found, strict=True))
    others = [column for role, column in roles.items() if isinstance(role, LeftOut)]
    _check(sheet, _without(found, others), others, used)
    inputs, labels = [roles[at] for at in range(len(file_order) - 1)], roles.get(None)
    if others:
        shown = listed(column.name or column.position for column in others)
        sheet.notes.append(f"As in the training data, the column(s) {shown} are left out.")
    if names or sheet.has_header:
        order = f": {listed(names[at] for at in file_order if at is not None)}" if names else ""
        sheet.notes.append(f"The inputs are taken in the training data's order{order}.")
    if labels:
        _check_labelled(sheet, inputs, labels)
        sheet.notes.append(f"The labels are taken from {labels}.")
    return inputs, labels


def _roles(sheet: Sheet, columns: list[Column], layout: Layout) -> Sequence[int | LeftOut | None]:
    """Say what each column is, by the number and the kind of the columns."""
    file_order, left_out = layout.file_order, layout.left_out
    every: list[int | LeftOut | None] = list(file_order)
    for each in left_out:
        every.insert(each.place, each)
    inputs, unlabelled = ([x for x in roles if x is not None] for roles in (file_order, every))
    fullest = unlabelled if sheet.is_array else every
    if len(columns) in (len(inputs), len(fullest)):
        return inputs if len(columns) == len(inputs) else fullest
    kinds: dict[object, bool] = {None: bool(layout.classes), **{x: x.worded for x in left_out}}
    worded = [is_worded(sheet.cells[column]) for column in columns]
    fits = [x for x in (file_order, unlabelled) if [kinds.get(r, False) for r in x] == worded]
    # An empty column may be one that was left out, and then the others have moved.
    moved = left_out[1:] and any(_is_empty(sheet, column) for column in sheet.columns)
    if len(fits) != 1 or sheet.is_array or (None in fits[0] and moved):
        whole = f", or {len(fullest)} column(s) in all" * (fullest != inputs)
        raise ConfigError(
            f"there are {len(columns)} column(s), but the training data has {len(inputs)} input(s)"
            f"{whole}; give the inputs alone or all the columns, or name them in both tables"
        )
    return fits[0]


def _check_labelled(sheet: Sheet, inputs: list[Column], labels: Column) -> None:
    """Refuse a column more than the inputs if it may be something other than the labels."""
    _check_no_rival(inputs, labels, "order the columns as in training, or rename one", "predict")
    if sheet.has_header or not sheet.separator or len(inputs) > 1:
        return
    left, right = (sheet.cells[c] for c in sorted([*inputs, labels], key=lambda c: c.position))
    _check_no_count(left)
    pairs = left.astype(str) + sheet.separator + right.astype(str)
    if pairs.str.fullmatch(r"[-+−]?\d+,\d+").all():
        raise ConfigError(
            f"row {pairs.index[0]}: {pairs.iloc[0]!r} may be one number or an input and its "
            "label; write decimal points, or add a header that names both columns"
        )


def _data(sheet: Sheet, columns: list[Column], keep: set[str]) -> list[Column]:
    """Leave out the empty columns with no name, and an index unless its key is in `keep`."""
    data: list[Column] = []
    for column in columns:
        if _is_empty(sheet, column):
            if column.name is None:
                sheet.notes.append(f"Column {column.position} is empty, and is ignored.")
        elif column.key not in keep and _names_rows(sheet, column, leading=not data):
            _check_no_summary(sheet.cells[column])
            sheet.notes.append(f"The index in {column} is ignored.")
        else:
            data.append(column)
    return data


def _is_empty(sheet: Sheet, column: Column) -> bool:
    return bool(sheet.separator and not column.name) and all(x == "" for x in sheet.cells[column])


def _check(sheet: Sheet, read: list[Column], left_out: Collection[Column], keep: set[str]) -> None:
    """Look for an index among the columns that are read, other than those whose key is in `keep`,
    and for a row of totals or a stray quote that the left-out columns would hide."""
    first = next(column for column in sheet.columns if not _is_empty(sheet, column))
    for column, cells in sheet.cells[list(left_out)].select_dtypes(exclude="number").items():
        if column is first and cells.iloc[-1] not in ("", *cells.iloc[:-1]):
            _check_no_summary(cells)
        if rows := [row for row, cell in cells.items() if "\r" in cell]:
            sheet.notes.append(f"A quoted cell spans several lines, in the row(s) {listed(rows)}.")
    if not sheet.has_header:
        # Of two columns, the first can only be the input.
        if sheet.separator and len(read) > 2 and not keep:
            _check_no_count(sheet.cells[read[0]])
        return
    # Three rows rule out nearly every column, without a Series for each.
    for column, top in zip(read, sheet.cells.head(3)[read].to_numpy().T, strict=True):
        if not column.name:
            raise ConfigError(
                f"{column} has no name in the header; name it, remove it, or leave it out with drop"
            )
        index = column.key == "id" or _INDEX.fullmatch(column.key)
        if column.key not in keep and (index or (_counts(top) and _counts(sheet.cells[column]))):
            sheet.notes.append(f"The {column} looks like an index, but is read as data.")


def _check_no_count(cells: pd.Series) -> None:
    if _counts(cells):
        raise ConfigError(
            f"{cells.name} counts the rows, and may be an index or an input; "
            "add a header, in which an index is called id"
        )


def _check_no_summary(index: pd.Series) -> None:
    """Without its index, nothing would tell a row of totals from the others."""
    if _SUMMARY.fullmatch(last := str(index.iloc[-1])):
        raise ConfigError(
            f"row {index.index[-1]}, {index.name}: {last!r} suggests a summary of the other rows; "
            "remove the row, or number it if it is data"
        )


def _names_rows(sheet: Sheet, column: Column, *, leading: bool) -> bool:
    unnamed = leading and column.name is not None and _UNNAMED.fullmatch(column.key)
    if not (unnamed or column.key == "id" or (leading and _INDEX.fullmatch(column.key))):
        return bool(_COUNTER.fullmatch(column.key)) and _counts(sheet.cells[column])
    cells = list(map(_printed, sheet.cells[column]))
    if any("\r" in x or (not x.lstrip("+-").isdecimal() and is_number(x)) for x in cells):
        return False
    return bool(unnamed) or len(set(cells)) == len(cells)


def _counts(cells: Collection) -> bool:
    """Tell whether they count three or more rows, from 0 or 1."""
    counts = (enumerate(map(_printed, cells), start) for start in (0, 1))
    return len(cells) > 2 and any(all(str(at) == cell for at, cell in each) for each in counts)


def _printed(cell: object) -> str:
    """Give the cell as text, with 3 for 3.0."""
    return re.sub(r"[.,]0+$", "", str(cell))


def _labels(sheet: Sheet, columns: list[Column], target: str | int | None) -> Column:
    if sheet.is_array:
        if not (labels := sheet.labels):
            raise ConfigError(" ".join(["there are no labels; give both x and y.", *sheet.notes]))
        if target is not None and name_key(str(target)) != labels.key:
            raise ConfigError("the labels are the array y; leave the target out", "target")
        return labels
    if target is None:
        advice = "say which is the target, or leave a column out with drop"
        _check_no_rival(columns, columns[-1], advice, "target")
    found = columns[-1:] if target is None else _find(columns, [target], "target")
    (labels,) = _by_key(found).values()
    if labels.name and labels.key not in {name_key(str(target)), *_LABEL_NAMES}:
        sheet.notes.append(f"The labels are taken from {labels}.")
    return labels


def _check_no_rival(columns: list[Column], labels: Column, advice: str, option: str) -> None:
    """Refuse labels that are chosen by their place if another column is named as labels are."""
    rival = next((column for column in columns if column.key in _LABEL_NAMES), None)
    if rival and labels.key not in _LABEL_NAMES:
        reason = f"the labels may be in {rival}, by its name, or in {labels}, by its place"
        raise ConfigError(f"{reason}; {advice}", option)


def _find(columns: list[Column], given: Chosen, option: str) -> list[Column]:
    """Find the columns that have these names, or else these numbers.

    The command line splits a name at its commas, so adjacent pieces that spell one are joined.
    """
    called: dict[tuple[str, ...], list[Column]] = defaultdict(list)
    numbered = {_pieces([column.position]): [column] for column in columns}
    for column in columns:
        called[_pieces([column.key])] += [column] * bool(column.name)
    found: list[Column] = []
    at, longest = 0, max(map(len, called), default=1)
    while at < len(given):
        if isinstance(entry := given[at], bool) or not isinstance(entry, str | Integral):
            raise ConfigError(f"expected a column's name or number, got {entry!r}", option)
        runs = (given[at : at + length] for length in range(longest, 1, -1))
        key = _pieces(run := next((run for run in runs if called[_pieces(run)]), [entry]))
        by_name, by_number = called[key] if isinstance(entry, str) else [], numbered.get(key)
        if by_name and by_number and by_name[0] is not by_number[0]:
            raise ConfigError(
                f"{entry} is the name of column {by_name[0].position} and the number of "
                f"{by_number[0]}; give the column a name that is no number",
                option,
            )
        if not (match := by_name or by_number):
            names = [column.name for column in columns if column.name]
            ways = f"give one of {listed(names)}, or" if names else "without a header, give"
            raise ConfigError(
                f"no column {entry!r}; {ways} a number from {columns[0].position} to "
                f"{columns[-1].position}.{suggestion(key[0], map(name_key, names))}",
                option,
            )
        found += match
        at += len(run)
    return found


def _pieces(parts: Chosen) -> tuple[str, ...]:
    return tuple(name_key(piece) for part in parts for piece in str(part).split(","))


def _by_key(columns: list[Column]) -> dict[str, Column]:
    known: dict[str, Column] = {}
    for column in columns:
        if (twin := known.setdefault(column.key, column)) is not column:
            raise ConfigError(
                f"columns {twin.position} and {column.position} are both called {column.name!r} "
                "(letter case does not count); rename one"
            )
    return known


def _natural_order(column: Column) -> tuple[list[str | int], str]:
    """Give a sort key that puts x2 before x10."""
    parts = re.split("([0-9]{1,100})", column.key)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], column.key


def _without(columns: list[Column], others: Iterable[Column | None]) -> list[Column]:
    return pd.Index(columns).difference(list(others), sort=False).tolist()
