"""Series of results: how a report finds them, sorts them, and compares those of one series."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.config.errors import ConfigError, refuse, suggestion
from bnn_equiv.config.model import ProblemOptions
from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES, FUNCTIONS, RATIOS, TABLES
from bnn_equiv.config.sample import OF_TABLES
from bnn_equiv.records.averaging import Estimate, average, widened, with_unseen
from bnn_equiv.records.columns import DIAGNOSTIC, LABEL, select
from bnn_equiv.records.power_law import PowerLaw, fit_power_law
from bnn_equiv.reports.text import cell
from bnn_equiv.reports.theory import points_of
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.folder import RESULT, SUMMARY, load, load_json
from bnn_equiv.results.result import Result, same_values, with_defaults
from bnn_equiv.results.sweep import FINISHED, MANIFEST, TABLE, SweepResult, point_folder

Source = Any
"""A result, a sweep's result, the folder of either, a folder of such folders, or a list of them."""
Keys = str | Sequence[str] | None
_NEVER_SPLIT = {*BUDGET, "seed", "first_dataset"}
_OF_PROBLEM = {*ProblemOptions.model_fields, *OF_TABLES, "model", "weights"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Entry(Result):
    """A result without its records, and with the `keys` that it can be plotted against."""

    source: str
    keys: dict[str, Any]
    whole: Callable[[], Result]
    """This loads the records too."""
    datasets: int = 0
    swept: tuple[str, ...] = ()
    """These are the keys that its sweep varied."""

    @classmethod
    def of(
        cls,
        source: str,
        data: dict[str, Any],
        whole: Callable[[], Result],
        given: Any = None,
        swept: Iterable[str] = (),
    ) -> "Entry":
        """Read a result's JSON object. `given` has a sweep's values, with unrounded ratios."""
        config = with_defaults(data["command"], data["config"], data.get("fingerprints", {}))
        keys = {k: x for k, x in config.items() if k not in (*CIRCUMSTANCES, "observables")}
        for name, (size, power) in RATIOS.items():
            if isinstance(config.get(name), float):  # `theory` stores a ratio unrounded.
                keys[size] = config[name] * config["d"] ** power
        for name, (size, power) in RATIOS.items():
            if isinstance(keys.get(size), int | float):
                keys[name] = round(keys[size] / config["d"] ** power, 10)
        sizes = keys.keys() & {"d", "p", "n"}
        keys |= {k: x for k, x in (given or {}).items() if k not in sizes}
        keys = {k: str(x) if isinstance(x, list | dict) else x for k, x in keys.items()}
        own = {"config": config, "source": source, "keys": keys, "whole": whole, "swept": (*swept,)}
        return cls.from_dict(data | own, pd.DataFrame())

    def place(self, key: str) -> Any:
        """Return its position on an axis, where a ratio is that of the sizes that were run."""
        if (ratio := RATIOS.get(key)) and isinstance(self.config.get(ratio.size), int):
            return self.keys[ratio.size] / self.keys["d"] ** ratio.power
        return self.keys[key]

    def without(self, *keys: str) -> "Entry":
        return replace(self, keys={k: x for k, x in self.keys.items() if k not in keys})

    @property
    def ratio(self) -> str:
        """This is the ratio of n along which its theory has a limit."""
        return "quadratic_alpha" if self.config.get("model") == "extensive" else "alpha"

    @property
    def reliable(self) -> bool:
        return self.status == "ok"

    @cached_property
    def mixing(self) -> dict[str, Estimate]:
        """By column, the mean of each diagnostic that several datasets have."""
        records = self.records if self.command == "sample" else self.whole().records
        columns = {k: records[k].dropna().to_numpy() for k in select(records, DIAGNOSTIC)}
        return {k: average(x) for k, x in columns.items() if len(x) > 1}


Entries = Sequence[Entry]


def collect(source: Source) -> tuple[list[Entry], list[str]]:
    """Return the results, and warnings about those that are missing or were left out."""
    notes: list[str] = []
    unique: dict[str, Entry] = {}
    found = list(_entries(source, notes))
    refuse(not found, " ".join(["there is no finished result to report on.", *notes]))
    # Runs that differ in their budget alone share datasets, and must not count twice in a fit.
    for entry in found:
        problem = {k: x for k, x in entry.config.items() if k not in BUDGET + CIRCUMSTANCES}
        name = json.dumps([entry.command, problem, entry.fingerprints], sort_keys=True)
        if name not in unique or entry.datasets > unique[name].datasets:
            unique[name] = entry
    if len(unique) < len(found):
        notes.append(f"{len(found) - len(unique)} results repeat a longer run, and are left out.")
    for key in *FUNCTIONS, *TABLES:
        _name_by_values(
            [x for x in unique.values() if key in x.fingerprints and key in x.keys], key
        )
    return list(unique.values()), notes


def _name_by_values(entries: Entries, key: str) -> None:
    """Give a function or table one name wherever it was found, and two different ones two. A
    channel's values move with the noise, and a table's with the choice of its columns. Where those
    differ, only the name is left to go by."""
    choice = "target", "columns", "drop"
    moves_with = {"readout": ("noise",), "data": choice, "predict": choice}.get(key, ())
    kinds: list[Entry] = []

    def same(a: Entry, b: Entry) -> bool:
        moved = any(a.config.get(k) != b.config.get(k) for k in moves_with)
        by_name = moved and a.keys[key] == b.keys[key]
        return by_name or same_values(a.fingerprints[key], b.fingerprints[key])

    for entry in entries:
        if kind := next((each for each in kinds if same(each, entry)), None):
            entry.keys[key] = kind.keys[key]
            continue
        if any(each.keys[key] == entry.keys[key] for each in kinds):
            entry.keys[key] += f" #{len(kinds) + 1}"
        kinds.append(entry)


def _entries(source: Source, notes: list[str]) -> Iterator[Entry]:
    if isinstance(source, Entry):
        yield source
    elif isinstance(source, SweepResult):
        yield from _of_sweep(source, notes)
    elif isinstance(source, Result) and source.command != "report":
        yield from _of_result(source.config.get("out", ""), source.to_dict(), lambda: source)
    elif isinstance(source, str | os.PathLike):
        yield from _of_path(Path(source).expanduser(), notes)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for each in source.values() if isinstance(source, dict) else source:
            yield from _entries(each, notes)
    else:
        raise ConfigError(f"expected results or their folders, got {type(source).__name__}")


def _of_result(source: str, data: dict[str, Any], whole: Callable[[], Result]) -> Iterator[Entry]:
    """A result of `theory` with several values of α is a sweep over them."""
    axes = [key for key in RATIOS if isinstance(data["config"].get(key), list)]
    for theory in points_of(data["theory"]) if axes else [data["theory"]]:
        config = data["config"] | {key: theory[key] for key in axes}
        yield Entry.of(source, data | {"config": config, "theory": theory}, whole, swept=axes)


def _of_path(path: Path, notes: list[str]) -> Iterator[Entry]:
    if path.is_file() and path.name in (MANIFEST, TABLE, SUMMARY):
        path = path.parent
    if path.is_file() or (path / RESULT).exists():
        yield from _of_result(str(path), json.loads(load_json(path)), partial(load, path))
    elif (path / MANIFEST).exists():
        yield from _of_sweep(SweepResult.read(path), notes)
    elif (path / CHECKPOINT).exists():
        notes.append(f"The run in {path} is unfinished, and is left out.")
    elif inner := [x for name in (RESULT, MANIFEST, CHECKPOINT) for x in path.glob(f"*/{name}")]:
        yield from _entries(sorted({file.parent for file in inner}), notes)
    else:
        raise ConfigError(f"{path} holds no result" if path.exists() else f"{path}: no such folder")


def _of_sweep(sweep: SweepResult, notes: list[str]) -> Iterator[Entry]:
    for point, state, data, _ in sweep.standings:
        if data is not None and state != "failed":
            folder = sweep.folder and point_folder(sweep.folder, point)
            kept = partial(sweep.unstored.__getitem__, point.name)
            whole = partial(load, folder) if folder else kept
            given = point.ratios | point.values
            yield Entry.of(str(folder or point.name), data, whole, given, point.values)
    if rest := {k: count for k, count in sweep.counts.items() if k not in FINISHED}:
        states = ", ".join(f"{count:,} {state}" for state, count in rest.items())
        notes.append(f"Not all points of {sweep.folder or 'the sweep'} are finished: {states}.")


def names_in(keys: Keys) -> list[str]:
    """Split keys at their commas, but not at one in an observable's index such as `Q[0,1]`."""
    parts = re.split(r",(?![^[]*])", keys) if isinstance(keys, str) else keys or ()
    return [each.strip().replace("-", "_") for each in parts]


def known_keys(entries: Entries, keys: Keys, option: str) -> list[str]:
    """Give the keys that an option names, and refuse one that no result has."""
    known = {name for entry in entries for name in entry.keys}
    for key in (key for key in names_in(keys) if key not in known):
        hint = f" They vary in: {', '.join(varying(entries)) or 'nothing'}."
        raise ConfigError(
            f"the results have no key {key!r}.{suggestion(key, known) or hint}", option
        )
    return names_in(keys)


def varying(entries: Entries) -> list[str]:
    """List the keys that differ between results. One that some commands lack does not count."""
    mixed = len({entry.command for entry in entries}) > 1
    keys = dict.fromkeys(k for each in entries for k in each.keys if k in _OF_PROBLEM or not mixed)
    ignored = {None} if mixed else set()
    return [key for key in keys if len({each.keys.get(key) for each in entries} - ignored) > 1]


def choose_x(entries: Entries, x: str | None, preferred: Sequence[str]) -> str:
    """Return `x` if it is given, or else a key that varies: one that was swept if there is any,
    and among those a preferred one."""
    if given := known_keys(entries, x, "x"):
        refuse(len(given) > 1, "the x axis shows one key", "x")
        return given[0]
    own = [key for key in varying(entries) if key not in _NEVER_SPLIT]
    own = [key for each in entries for key in each.swept if key in own] or own
    numeric = (k for k in own if all(isinstance(e.keys.get(k), int | float) for e in entries))
    return next(chain((key for key in preferred if key in own), numeric, own, preferred))


def other_keys(entries: Entries, x: str | None) -> list[str]:
    """List the keys that vary besides x. The sizes are fixed by d and one form each of n and p,
    so we take the forms that most results have, and of those the ones that make the fewest series.
    Where x is such a form, d is one more."""
    forms = [["alpha", "n", "quadratic_alpha"], ["width_ratio", "p"]]
    choices = [["d", *each] if x in each else each for each in forms]
    choices = choices if "d" in (x, *chain(*choices)) else [["d"], *choices]
    values = {k: [e.keys[k] for e in entries if k in e.keys] for k in chain(*choices)}
    rank = {k: (-len(each), len(set(each))) for k, each in values.items()}
    sizes = [min((k for k in each if k != x), key=rank.__getitem__) for each in choices]
    # A noise that each run chose follows from its other options.
    chosen = ["noise"] * all("noise" in entry.estimates for entry in entries)
    found, skipped = varying(entries), {"d", *chain(*forms), *_NEVER_SPLIT, *chosen, x}
    return [key for key in sizes if key in found] + [key for key in found if key not in skipped]


class Series(NamedTuple):
    label: str
    x: np.ndarray
    """Ascending, if they are numbers."""
    entries: list[Entry]


def split(entries: Entries, x: str, group_by: Keys = None) -> list[Series]:
    """Unless `group_by` says otherwise, every other key that varies makes series of its own."""
    refuse(any(x not in e.keys for e in entries), f"not all of the results have the key {x!r}", "x")
    keys = known_keys(entries, group_by, "group_by") or other_keys(entries, x)

    def order(entry: Entry) -> list[tuple[bool, Any]]:
        values = map(entry.keys.get, (*keys, x))
        return [(False, v) if isinstance(v, int | float) else (True, str(v)) for v in values]

    found = []
    for _, (*own,) in groupby(sorted(entries, key=order), lambda entry: order(entry)[:-1]):
        places = [each.place(x) for each in own]
        numeric = all(isinstance(v, int | float) and not isinstance(v, bool) for v in places)
        found.append(Series(_label(own[0], keys), np.array(places, float if numeric else str), own))
    return found


def labels(entries: Entries) -> list[str]:
    """Label each result by what tells it from the others."""
    keys = other_keys(entries, None) or [k for k in varying(entries) if k in _NEVER_SPLIT]
    return [_label(entry, keys) for entry in entries]


def _label(entry: Entry, keys: Sequence[str]) -> str:
    return ", ".join(f"{key} = {shown}" for key in keys if (shown := cell(entry.keys, key)))


class Scaling(NamedTuple):
    """The power law that was fitted to a series, and any warnings about the fit."""

    quantity: str
    x: str
    series: str
    law: PowerLaw | None
    notes: list[str]

    @classmethod
    def of(cls, label: str, entries: Entries, key: str, x: str) -> "Scaling":
        """Unreliable and exact results stay out of the fit."""
        used = [each for each in entries if each.reliable and each.estimates[key].se > 0]
        values, errors = ([each.estimates[key][k] for each in used] for k in ("value", "se"))
        law, notes = fit_power_law([each.place(x) for each in used], values, errors), []
        if law is None:
            notes = ["no exponent, as too few reliable points are told from 0."]
            return cls(key, x, label, law, notes if x in varying(entries) else [])
        if law.p_value is not None and law.p_value < 0.01:
            notes.append(
                f"no power law fits (P = {law.p_value:.1g}); its exponent is a mean slope."
            )
        if keys := other_keys(entries, x):
            notes.append(f"the fit joins results that differ in {', '.join(keys)}.")
        for ratio in (key for key in RATIOS if key not in varying(entries)):
            true = sorted(each.place(ratio) for each in entries if ratio in each.keys)
            if true and np.ptp(true) > 1e-9:
                notes.append(
                    f"whole sizes make {ratio} range from {true[0]:.4g} to {true[-1]:.4g}."
                )
        if len({(each.keys["seed"], each.keys.get("first_dataset")) for each in used}) < len(used):
            notes.append("some results share a seed, and the fit takes them as independent.")
        return cls(key, x, label, law, notes)

    @property
    def name(self) -> str:
        return f"{self.quantity} at {self.series}" if self.series else self.quantity

    @property
    def summary(self) -> str:
        if (law := self.law) is None:
            return "no fit"
        if law.p_value is None:
            return f"exponent {law.exponent}, from two points"
        return f"exponent {law.exponent}, χ²/dof {law.chi2:.1f}/{law.dof}, P = {law.p_value:.2g}"


def differences(entries: Entries, x: str | None, by: Keys) -> Iterator[dict[str, Any]]:
    """Give each score at one value of x less that at the one before, among the reliable results of
    each command. A hard test row is hard at every point of a sweep. So a difference that is taken
    row by row is often many times sharper than either score."""
    asked = set(names_in(x) + names_in(by))
    scored = [each for each in entries if {"data", "predict"} <= each.fingerprints.keys()]
    for command in "sample", "train":
        own = [e for e in scored if e.command == command and e.reliable and asked <= e.keys.keys()]
        if len(own) < 2:
            continue
        axis = choose_x(own, x, ["p"])
        for series in split([each for each in own if axis in each.keys], axis, by):
            for (a, before), (b, after) in pairwise((e, _row_scores(e)) for e in series.entries):
                same_rows = min(len(before), len(after)) > 1 and before[LABEL].equals(after[LABEL])
                if same_rows and a.keys[axis] != b.keys[axis]:
                    ends = {"from": a.keys[axis], "to": b.keys[axis]}
                    changes = dict(_changes(before, after, a, b))
                    yield {"x": axis, "series": series.label, **ends, "estimates": changes}


def _row_scores(entry: Entry) -> pd.DataFrame:
    result = entry.whole()
    if entry.command == "train":
        return result.records
    if result.draws is None or "held_out" not in result.draws:
        return pd.DataFrame()
    return result.draws["held_out"].to_dataset().to_dataframe().rename(columns={"y": LABEL})


def _changes(a: pd.DataFrame, b: pd.DataFrame, *entries: Entry) -> Iterator[tuple[str, Estimate]]:
    """The rows share their chains, so the chains' noise is added to the spread between rows."""
    scores = "_error", "_bias", "_variance", "_log_likelihood", "_misclassification"
    for name in (k for k in a if k in b and k.endswith(scores) and np.isfinite(b[k] - a[k]).all()):
        # A score that changes by no more than its rounding has not changed.
        changes = np.where(np.isclose(b[name], a[name], rtol=1e-8, atol=0), 0.0, b[name] - a[name])
        if name.endswith("_misclassification") and not changes.any():
            yield name, with_unseen(average(changes), len(changes))
        else:
            noises = (each.monte_carlo_se.get(name, 0.0) for each in entries)
            yield name, widened(average(changes), math.hypot(*noises))
