"""Finds the results that a report is made from."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES, FUNCTIONS, RATIOS, TABLES
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.results.checkpoint import CHECKPOINT
from bnn_equiv.results.folder import RESULT, load, load_json
from bnn_equiv.results.identity import same_values
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep import FINISHED, MANIFEST, point_folder
from bnn_equiv.results.sweep_result import SweepResult

Source = Any
"""A result, a sweep's result, the folder of either, a folder of such folders, or a list of them."""


@dataclass(frozen=True, eq=False)
class Entry:
    """One result, with the keys that it can be plotted against."""

    source: str
    data: dict[str, Any]
    """Its JSON object."""
    keys: dict[str, Any]
    whole: Callable[[], Result]
    """Loads the records too."""

    @classmethod
    def of(
        cls, source: str, data: dict[str, Any], whole: Callable[[], Result], given: Any = None
    ) -> "Entry":
        """`given` has a sweep's values, whose ratios are those before the sizes were rounded."""
        config = _with_defaults(data)
        keys = {k: x for k, x in config.items() if k not in (*CIRCUMSTANCES, "observables")}
        if isinstance(config.get("alpha"), float):
            keys["n"] = config["alpha"] * config["d"]
        for ratio, size in ("alpha", "n"), ("width_ratio", "p"):
            if isinstance(keys.get(size), int | float):
                keys[ratio] = round(keys[size] / config["d"], 10)
        keys |= {
            k: x for k, x in (given or {}).items() if k not in keys or k not in ("d", "p", "n")
        }
        return cls(
            source,
            data,
            {k: str(x) if isinstance(x, list | dict) else x for k, x in keys.items()},
            whole,
        )

    def place(self, key: str) -> Any:
        """On an axis, where a ratio is that of the sizes that were run."""
        size = {ratio: size for size, ratio in RATIOS.items()}.get(key)
        if size and isinstance(self.data["config"].get(size), int):
            return self.keys[size] / self.keys["d"]
        return self.keys[key]

    @property
    def reliable(self) -> bool:
        return self.data["status"] == "ok"

    def estimate(self, name: str) -> Estimate | None:
        found = self.data["estimates"].get(name)
        return found and Estimate(**found)


def _with_defaults(data: dict[str, Any]) -> dict[str, Any]:
    """A result that is older than an option was made with that option's default."""
    options = COMMANDS[data["command"]].by_name().items()
    defaults = {name: each.default for name, each in options if each.default is not None}
    return data["config"] | {k: x for k, x in defaults.items() if k not in data["config"]}


def collect(source: Source) -> tuple[list[Entry], list[str]]:
    """The results, and warnings about those that are missing or were left out."""
    notes: list[str] = []
    unique: dict[str, Entry] = {}
    found = list(_entries(source, notes))
    # Runs that differ in their budget alone share datasets, and must not count twice in a fit.
    for entry in found:
        problem = {
            k: x for k, x in _with_defaults(entry.data).items() if k not in BUDGET + CIRCUMSTANCES
        }
        name = json.dumps(
            [entry.data["command"], problem, entry.data["fingerprints"]], sort_keys=True
        )
        datasets = entry.data.get("datasets", 0)
        if name not in unique or datasets > unique[name].data.get("datasets", 0):
            unique[name] = entry
    if len(unique) < len(found):
        notes.append(f"{len(found) - len(unique)} results repeat a longer run, and are left out.")
    if not unique:
        raise ConfigError(" ".join(["there is no finished result to report on.", *notes]))
    for key in *FUNCTIONS, *TABLES:
        own = [x for x in unique.values() if key in x.data["fingerprints"] and key in x.keys]
        _name_by_values(own, key)
    return list(unique.values()), notes


def _name_by_values(entries: list[Entry], key: str) -> None:
    """One function or table gets one name wherever it was found, and two never share one."""
    kinds: list[Entry] = []

    def same(a: Entry, b: Entry) -> bool:
        if same_values(a.data["fingerprints"][key], b.data["fingerprints"][key]):
            return True
        # A channel's values move with the noise, and then only its name is left to go by.
        return (
            key == "readout" and a.keys[key] == b.keys[key] and a.keys["noise"] != b.keys["noise"]
        )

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
        yield Entry.of(source.config.get("out", ""), source.to_dict(), lambda: source)
    elif isinstance(source, str | os.PathLike):
        yield from _of_path(Path(source).expanduser(), notes)
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for each in source.values() if isinstance(source, dict) else source:
            yield from _entries(each, notes)
    else:
        raise ConfigError(f"expected results or their folders, got {type(source).__name__}")


def _of_path(path: Path, notes: list[str]) -> Iterator[Entry]:
    if path.is_file() and path.name in (MANIFEST, "summary.csv", "result.json"):
        path = path.parent
    if path.is_file() or (path / RESULT).exists():
        yield Entry.of(str(path), json.loads(load_json(path)), partial(load, path))
    elif (path / MANIFEST).exists():
        yield from _of_sweep(SweepResult.read(path), notes)
    elif (path / CHECKPOINT).exists():
        notes.append(f"The run in {path} is unfinished, and is left out.")
    else:
        inner = {
            x.parent for name in (RESULT, MANIFEST, CHECKPOINT) for x in path.glob(f"*/{name}")
        }
        if not inner:
            raise ConfigError(
                f"{path} holds no result" if path.exists() else f"{path}: no such folder"
            )
        for each in sorted(inner):
            yield from _of_path(each, notes)


def _of_sweep(sweep: SweepResult, notes: list[str]) -> Iterator[Entry]:
    for point, state, data, _ in sweep.standings:
        if data is not None and state != "failed":
            folder = sweep.folder and point_folder(sweep.folder, point)
            whole = (
                partial(load, folder) if folder else partial(sweep.unstored.__getitem__, point.name)
            )
            yield Entry.of(str(folder or point.name), data, whole, point.ratios | point.values)
    if rest := {k: count for k, count in sweep.counts.items() if k not in FINISHED}:
        states = ", ".join(f"{count:,} {state}" for state, count in rest.items())
        notes.append(f"Not all points of {sweep.folder or 'the sweep'} are finished: {states}.")
