"""The points of a sweep, with their seeds and folders, and the parts that their datasets run in.

Names collide if points differ only in a budget, or in functions or files of one name. Such points
are numbered, and keep their numbers when the grid changes.
"""

import hashlib
import itertools
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnn_equiv.commands.preparation import SweepLoader
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError, located, refuse
from bnn_equiv.config.model import ProblemOptions
from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES, CODE, FUNCTIONS, RATIOS, TABLES, is_own
from bnn_equiv.config.resolve import describe, json_data, name_of, resolve
from bnn_equiv.config.sample import key_of
from bnn_equiv.config.sweep import Draft, Request
from bnn_equiv.problems.building import sized
from bnn_equiv.results.folder import RESULT, load
from bnn_equiv.results.migrations import STAMP, has_offset
from bnn_equiv.results.result import Fingerprints, changed, cut_to
from bnn_equiv.results.sweep import FINISHED, PARTS, Manifest, Point, Standing, standing
from bnn_equiv.runs.context import Work

_SEEDING = {*ProblemOptions.model_fields, "seed"}
"""Points that differ in these options get different seeds."""
WITH_INTERCEPT = "-intercept"
"""It ends the name of a point whose GLM has one. Its twin without one has the rest of that name and
the same seed, and so the same datasets."""
Part = tuple[int, int]
"""Its first dataset, and how many it has. A record depends on its number and not on who made it,
so the records of a point's parts are those of the whole run, unless a part mends its plan."""


class Unit(NamedTuple):
    """A point, or a part of one, with the fingerprints that it was planned with."""

    point: Point
    fingerprints: Fingerprints
    part: Part | None = None

    def wanted_by(self, manifest: Manifest | None) -> bool:
        """The sweep may have been overwritten while its task waited."""
        known = manifest.fingerprints.get(self.point.name) if manifest else None
        return known is not None and not changed(known, self.fingerprints)


def plan(request: Request, stored: Manifest | None) -> tuple[Manifest, dict[str, Any], list[str]]:
    """Check and name every point. Also give their configs by name, which unlike a point's options
    can hold functions and data in memory, and a warning about points that turn out the same."""
    job, units, configs, repeated = request.config.job, [], [], []
    loader = SweepLoader(here=not (request.config.slurm or request.config.status))
    keys = dict.fromkeys(key for draft in request.drafts for key in draft.written)
    contents, functions = defaultdict[str, list](list), defaultdict[str, list](list)
    for draft in request.drafts:
        with located(request.file), located(f"at the point {draft}"):
            config = _config(request, draft)
            fingerprints = COMMANDS[job].prepare(config, loader).fingerprints
        described = describe(config)
        offset = has_offset(described, fingerprints)
        name = _name(job, described) + WITH_INTERCEPT * (offset and described["intercept"])
        # Tables in memory are compared by identity.
        content = {k: id(x) if k in TABLES and not isinstance(x, str) else x for k, x in config}
        if content in contents[name]:
            repeated.append(str(draft))
            continue
        contents[name].append(content)
        stated = config.model_fields_set | ({"intercept"} if offset else set())
        options = {key: value for key, value in described.items() if key in stated}
        values = {k: x for k in keys if (x := _shown(k, draft, described, functions)) is not None}
        ratios = {key: float(draft.options[key]) for key in RATIOS if key in draft.options}
        units.append(Unit(Point(name, values, options, ratios), fingerprints))
        configs.append(config)
    named = dict(zip(_numbered(units, stored or Manifest(job, [], {})), units, strict=True))
    points = [replace(unit.point, name=name) for name, unit in named.items()]
    manifest = Manifest(job, points, {name: unit.fingerprints for name, unit in named.items()})
    note = "{:,} points repeat an earlier one once the sizes are rounded, and are left out: {}."
    notes = [note.format(len(repeated), "; ".join(repeated[:5]))] if repeated else []
    return manifest, dict(zip(named, configs, strict=True)), notes


def _config(request: Request, draft: Draft) -> Any:
    job = request.config.job
    config: Any = resolve(None, draft.options, COMMANDS[job].options)
    config = sized(config)
    listed = [key for key in RATIOS if isinstance(getattr(config, key), tuple)]
    refuse(listed, "a point has one value; list the values in [grid]")
    update = {} if getattr(config, "data", None) is not None else {"d": config.d}
    if hasattr(config, "seed") and "seed" not in draft.written:
        model = {k: x for k, x in _defining(job, describe(config)).items() if k in _SEEDING}
        # Small enough for a spreadsheet to keep every digit.
        update["seed"] = int(_digest(model), 16) % 2**31
    if request.config.slurm:
        _check_for_slurm(config, request)
        if request.cluster.wants_gpu and getattr(config, "device", "") == "auto":
            update["device"] = "gpu"  # A task must not fall back to the CPU in silence.
    return config.model_copy(update=update)


def _check_for_slurm(config: Any, request: Request) -> None:
    """Refuse what a task could not find by name, and a point that cannot be cut into its parts."""
    for option in CODE:
        json_data(getattr(config, option, None), partial(_check_importable, option))
    tables = [key for key in TABLES if not isinstance(getattr(config, key, None), str | None)]
    refuse(tables, "a table in memory cannot travel to Slurm; save it as CSV")
    reason = "weights in memory cannot travel to Slurm; run the sweep here"
    refuse(getattr(config, "given", None), reason, "start")
    if request.cluster.datasets_per_task:
        job, key = request.config.job, "[slurm] datasets_per_task"
        refuse(not COMMANDS[job].splits, f"{job} cannot run in parts", key)
        others = " and ".join(x for x in config.departures(*BUDGET) if x != "datasets")
        refuse(others, f"a point with {others} needs all its records in one task", key)
        refuse(not config.datasets, "a point without datasets has no fixed count to split", key)


def _check_importable(option: str, function: Any) -> None:
    if is_own(function):
        module, _, name = name_of(function).partition(":")
        home = None if module.startswith(("__main__", "_bnn_equiv")) else sys.modules.get(module)
        found = reduce(lambda owner, word: getattr(owner, word, None), name.split("."), home)
        reason = f"{name} exists only in this process, and cannot travel to Slurm. Define it with "
        reason += 'def at the top level of a file, and name it as "file.py:name"'
        refuse(found is not function, reason, option)


def _defining(job: str, described: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that define the problem. Defaults are left out, so that a new option
    changes no seed or name, and so are folders, so that the user's files can move."""
    fields, defining = COMMANDS[job].options.by_name(), {}
    for key, value in described.items():
        # Stored sweeps of theory have their depth in every name.
        stated = value != fields[key].default or (job, key) == ("theory", "depth")
        # And those on tables had p = d, where they gave no width.
        stated &= (key, value, "data" in described) != ("width_ratio", 1, True)
        if key not in (*BUDGET, *CIRCUMSTANCES, "intercept") and stated:
            if key == "observables":
                value = sorted(value)
            elif key == "method":
                value = list(map(key_of, value if isinstance(value, list) else [value]))
            elif key in TABLES:
                value = PurePath(value).name
            elif key in FUNCTIONS:
                value = re.sub(r".*:", ":", value, flags=re.DOTALL)
            defining[key] = value
    return defining


def _name(job: str, described: Mapping[str, Any]) -> str:
    sizes = [] if "data" in described else [k for k in "dpn" if isinstance(described.get(k), int)]
    words = [f"{key}{described[key]}" for key in sizes] or [job]
    return "-".join([*words, _digest([job, _defining(job, described)])[:10]])


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _shown(key: str, draft: Draft, described: Mapping[str, Any], seen: dict[str, list]) -> Any:
    """Return what the summary shows: a ratio before rounding, a file as it was named, and a number
    after a function that is not the first `seen` of its name, such as a second lambda."""
    written = draft.written.get(key)
    if is_own(written):
        if written not in (namesakes := seen[name := str(described[key])]):
            namesakes.append(written)
        return f"{name} #{namesakes.index(written) + 1}".removesuffix(" #1")
    if key in RATIOS and key not in described:
        size = described.get(RATIOS[key].size)
        implied = size / described["d"] ** RATIOS[key].power if isinstance(size, int) else None
        return float(draft.options[key]) if key in draft.options else implied
    if isinstance(written, str) and (key in TABLES or ":" in written):
        return written
    if key.startswith("no_"):
        return not described[key.removeprefix("no_")]
    return described.get(key, written)


def _numbered(units: list[Unit], stored: Manifest) -> list[str]:
    """Give each point a stored name: its own, or else that of its problem under other limits, or
    else the one that it had before its function or table was edited. The others get a free one."""
    options = {point.name: point.options for point in stored.points}
    slots, names = defaultdict(list), dict[int, str]()
    for name in stored.fingerprints:
        slots[stem(name)].append(name)
    likenesses = (BUDGET + CIRCUMSTANCES, False), ((), False), (CODE + TABLES, True)
    for (keys, edited), (k, unit) in itertools.product(likenesses, enumerate(units)):
        point, free = unit.point, slots[unit.point.name]
        for name in [] if k in names else free:
            alike = (name in options and point.options.get(x) == options[name].get(x) for x in keys)
            if all(alike) and (edited or not changed(unit.fingerprints, stored.fingerprints[name])):
                names[k] = free.pop(free.index(name))
                break
    taken = set(stored.fingerprints)
    for k, unit in ((k, unit) for k, unit in enumerate(units) if k not in names):
        numbered = (f"{unit.point.name}.{n}".removesuffix(".1") for n in itertools.count(1))
        names[k] = next(name for name in numbered if name not in taken)
        taken.add(names[k])
    return [names[k] for k in range(len(units))]


def stem(name: str) -> str:
    return name.partition(".")[0]


def part_folder(folder: Path, part: Part) -> Path:
    return folder / PARTS / str(part[0])


def part_options(part: Part) -> dict[str, int]:
    return {"first_dataset": part[0], "datasets": part[1]}


def missing_parts(folder: Path, found: Standing, size: int) -> list[Part]:
    """Return the parts that are still to run, or none if the point must run whole."""
    point, result = found.point, found.result
    have = result["datasets"] if result and math.isinf(cut_to(result["plan"])) else 0
    first, total = point.options.get("first_dataset", 0), point.options["datasets"]
    # A run has at least two datasets, so a single one at the end joins the part before it.
    edges = [*range(0, total - 1, size), total] if total > size + 1 else []
    parts = [(first + a, b - a) for a, b in itertools.pairwise(edges) if b > have]
    runs = {part: replace(point, options=point.options | part_options(part)) for part in parts}
    return [x for x in parts if standing(part_folder(folder, x), runs[x]).state not in FINISHED]


def _finished_parts(folder: Path) -> list[Path]:
    """They are in the order of their first datasets."""
    parts = [file.parent for file in (folder / PARTS).glob(f"*/{RESULT}")]
    return sorted(parts, key=lambda part: (len(part.name), part))


def _stored(folder: Path) -> Iterator[Work]:
    """Give the point's own work, and then that of its parts. What was cut to a time limit is of no
    use to parts, which have none. Each mends its plan by its own records, for itself alone."""
    for result in map(load, [folder] * (folder / RESULT).exists() + _finished_parts(folder)):
        if math.isinf(cut_to(result.plan)):
            unmended = {key: value for key, value in result.plan.items() if key != "mended"}
            yield Work(unmended, result.records, result.timing["run_s"])


def stored_plan(folder: Path) -> Work | None:
    """Give the plan that a new part must follow or, under another stamp, agree with."""
    with suppress(StopIteration, ConfigError):  # There is none, or the parts have just been joined.
        return Work(next(_stored(folder)).plan, pd.DataFrame(), 0.0)
    return None


def joined(folder: Path, first_dataset: int) -> Work | None:
    """Join the point's records and those of its finished parts, up to the first gap. A part by
    another estimator is a gap too: its records have other columns."""
    if not _finished_parts(folder):
        return None
    works = list(_stored(folder))
    works = [x for x in works if x.plan.get("estimator") == works[0].plan.get("estimator")]
    records = pd.concat([each.records for each in works])
    records = records[~records.index.duplicated()].sort_index()
    records = records[records.index == first_dataset + np.arange(len(records))]
    if not (used := [each for each in works if each.records.index[0] in records.index]):
        return None
    # The plans of one stamp are the same. That of another has to be named in the result.
    oldest = min(used, key=lambda x: (x.plan.get("stamp") == STAMP, "earlier" not in x.plan))
    return Work(oldest.plan, records, sum(each.run_s for each in used))


def covered(folder: Path, last_dataset: int) -> list[Path]:
    """Return the finished parts that a result up to this dataset makes needless."""
    return [x for x in _finished_parts(folder) if load(x).records.index[-1] <= last_dataset]
