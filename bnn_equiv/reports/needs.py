"""Which results each figure can be drawn from."""

from collections.abc import Callable
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.reports.sources import Entry, Source, collect


class Need(NamedTuple):
    met_by: Callable[[Entry], bool]
    words: str


def _has_error(entry: Entry) -> bool:
    theory = entry.data["command"] == "theory" and "error" in entry.data["theory"]
    return theory or entry.estimate("error_gap") is not None


NEEDS = {
    "error": Need(_has_error, "of compare, error or theory"),
    "path": Need(lambda entry: "path" in entry.data, "of compare"),
    "terms": Need(
        lambda entry: any("A1" in point for point in entry.data.get("path", ())),
        "of compare that did not use annealing",
    ),
    "learners": Need(lambda entry: entry.data["command"] == "train", "of train"),
    "curves": Need(lambda entry: "curves" in entry.data, "of train with gamp, sgd or mean-field"),
    "gep": Need(lambda entry: entry.data["command"] == "gep", "of gep"),
    "diagnostics": Need(lambda entry: "network" in entry.data["diagnostics"], "that were sampled"),
}


def usable(results: Source, figure: str) -> list[Entry]:
    need = NEEDS[figure]
    if not (entries := list(filter(need.met_by, collect(results)[0]))):
        raise ConfigError(f"{figure} needs results {need.words}", "figure")
    return entries
