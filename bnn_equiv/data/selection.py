"""The columns that the user keeps or leaves out."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from bnn_equiv.data.columns import check_no_total, named
from bnn_equiv.data.records import open_quote
from bnn_equiv.data.sheet import Cells, Sheet, listed, name_key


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
    if sheet.columns[0].position in positions:
        check_no_total(sheet, sheet.columns[0])
    for row, position in sheet.wrapped:
        if position not in positions:
            raise open_quote(row)
    if rows := dict.fromkeys(row for row, _ in sheet.wrapped):
        sheet.notes.append(f"A quoted cell spans several lines, in the row(s) {listed(rows)}.")
