"""Points that only a budget, or functions or files of one name, tell apart. They are numbered, and
keep their numbers when the grid changes."""

import itertools
from collections import defaultdict

from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES, FUNCTIONS, TABLES
from bnn_equiv.results.identity import changed
from bnn_equiv.results.sweep import Manifest, Point

_NAMED = (*FUNCTIONS, *TABLES, "observables", "method")


def numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}.{number}"


def stored_names(wanted: Manifest, stored: Manifest) -> dict[str, str]:
    """For each point, the name of the stored one that it is, or else one that is free."""
    options = {point.name: point.options for point in stored.points}
    slots = defaultdict(list)
    for name in stored.fingerprints:
        slots[_stem(name)].append(name)

    def agree(point: Point, name: str, keys: tuple[str, ...]) -> bool:
        return name in options and all(point.options.get(k) == options[name].get(k) for k in keys)

    def same_problem(point: Point, name: str) -> bool:
        return not changed(wanted.fingerprints[point.name], stored.fingerprints[name])

    def same_point(point: Point, name: str) -> bool:
        return same_problem(point, name) and agree(point, name, BUDGET + CIRCUMSTANCES)

    def edited(point: Point, name: str) -> bool:
        return agree(point, name, _NAMED)

    names: dict[str, str] = {}
    for matches, point in itertools.product((same_point, same_problem, edited), wanted.points):
        free = [] if point.name in names else slots[_stem(point.name)]
        if name := next((each for each in free if matches(point, each)), ""):
            names[point.name] = name
            free.remove(name)
    taken = set(stored.fingerprints)
    for point in (point for point in wanted.points if point.name not in names):
        candidates = (numbered(_stem(point.name), number) for number in itertools.count(1))
        names[point.name] = next(name for name in candidates if name not in taken)
        taken.add(names[point.name])
    return names


def _stem(name: str) -> str:
    return name.partition(".")[0]
