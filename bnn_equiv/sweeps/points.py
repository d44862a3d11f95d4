"""The points of a sweep, with their seeds and folders, and the parts that their datasets run in.

Names collide if points differ only in a budget, or in functions or files of one name. Such points
are numbered, and keep their numbers when the grid changes.
"""

import hashlib
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from bnn_equiv.commands.preparation import Loader
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ProblemOptions
from bnn_equiv.config.options import (
    BUDGET,
    CIRCUMSTANCES,
    FUNCTIONS,
    RATIOS,
    TABLES,
    Options,
    is_own,
)
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.config.sample import key_of
from bnn_equiv.config.sweep import Draft, Request
from bnn_equiv.problems.building import sized
from bnn_equiv.results.folder import RESULT, load, load_json
from bnn_equiv.results.migrations import STAMP, has_offset
from bnn_equiv.results.result import changed, cut_to
from bnn_equiv.results.sweep import FINISHED, PARTS, Manifest, Point, Standing, standing
from bnn_equiv.runs.context import Work

Part = tuple[int, int]
"""Its first dataset, and how many it has. A record depends on its number and not on who made it,
so the records of a point's parts are those of the whole run, unless a part mends its plan."""


def part_folder(folder: Path, part: Part) -> Path:
    return folder / PARTS / str(part[0])


def part_options(part: Part) -> dict[str, int]:
    return {"first_dataset": part[0], "datasets": part[1]}


def check_splits(job: str, point: Point) -> None:
    """Refuse a point that `datasets_per_task` cannot cut into parts."""
    if not COMMANDS[job].splits:
        cause = f"{job} cannot run in parts"
    elif others := [key for key in BUDGET if key != "datasets" and key in point.options]:
        cause = f"a point with {' and '.join(others)} needs all its records in one task"
    elif "datasets" not in point.options:
        cause = "a point without datasets has no fixed count to split"
    else:
        return
    raise ConfigError(f"[slurm] datasets_per_task: {cause}")


def missing_parts(folder: Path, found: Standing, size: int) -> list[Part]:
    """Return the parts that are still to run, or none if the point must run whole."""
    point, result = found.point, found.result
    have = result["datasets"] if result and math.isinf(cut_to(result["plan"])) else 0
    if point.options["datasets"] <= size + 1:
        return []
    first, total = point.options.get("first_dataset", 0), point.options["datasets"]
    # A run has at least two datasets, so a single one at the end joins the part before it.
    edges = [*range(0, total - 1, size), total]
    parts = [(first + a, b - a) for a, b in pairwise(edges) if b > have]

    def finished(part: Part) -> bool:
        own = replace(point, options=point.options | part_options(part))
        return standing(part_folder(folder, part), own).state in FINISHED

    return [part for part in parts if not finished(part)]


def _stored(folder: Path) -> list[Path]:
    """List the point's own result, if it has one, and then those of its parts by first dataset.
    A result that was cut to a time limit is of no use to parts, which have none."""
    parts = sorted((folder / PARTS).glob(f"*/{RESULT}"), key=lambda x: (len(x.parent.name), x))
    whole = (folder / RESULT).exists() and math.isinf(cut_to(_plan_in(folder)))
    return [folder] * whole + [file.parent for file in parts]


def _plan_in(folder: Path) -> dict[str, Any]:
    return _unmended(json.loads(load_json(folder))["plan"])


def _unmended(plan: dict[str, Any]) -> dict[str, Any]:
    """Each part mends its plan by its own records, so what was mended is not handed on."""
    return {k: x for k, x in plan.items() if k != "mended"}


def stored_plan(folder: Path) -> Work | None:
    """Give the plan that a new part must follow or, under another stamp, agree with."""
    with suppress(IndexError, ConfigError):  # There is none, or the parts have just been joined.
        return Work(_plan_in(_stored(folder)[0]), pd.DataFrame(), 0.0)
    return None


def joined(folder: Path, first_dataset: int) -> Work | None:
    """Join the point's records and those of its finished parts, up to the first gap. A part by
    another estimator is a gap too: its records have other columns."""
    if not set(stored := _stored(folder)) - {folder}:
        return None
    results = list(map(load, stored))
    results = [x for x in results if x.plan.get("estimator") == results[0].plan.get("estimator")]
    records = pd.concat([each.records for each in results])
    records = records[~records.index.duplicated()].sort_index()
    records = records[records.index == first_dataset + np.arange(len(records))]
    if records.empty:
        return None
    used = [each for each in results if each.records.index[0] in records.index]
    # The plans of one stamp are the same. That of another has to be named in the result.
    plans = [_unmended(each.plan) for each in used]
    plan = min(plans, key=lambda each: (each.get("stamp") == STAMP, "earlier" not in each))
    return Work(plan, records, sum(each.timing["run_s"] for each in used))


def covered(folder: Path, last_dataset: int) -> list[Path]:
    """Return the finished parts that a result up to this dataset makes needless."""

    def end(part: Path) -> int:
        data = json.loads(load_json(part))
        return data["config"]["first_dataset"] + data["datasets"]

    parts = [file.parent for file in (folder / PARTS).glob(f"*/{RESULT}")]
    return [part for part in parts if end(part) <= last_dataset + 1]


_SEEDING = {*ProblemOptions.model_fields, "seed"}
"""Points that differ in these options get different seeds."""
WITH_INTERCEPT = "-intercept"
"""It ends the name of a point whose GLM has one. Its twin without one has the rest of that name and
the same seed, and so the same datasets."""


def plan_points(request: Request, loader: Loader) -> tuple[list[Point], list[Any], list[str]]:
    """Return the points, their configs, and a warning about any that turn out to be the same.

    Unlike a point's options, its config can hold functions and data in memory.
    """
    job, points, configs, repeated = request.config.job, [], [], []
    keys = list(dict.fromkeys(key for draft in request.drafts for key in draft.written))
    same_name: dict[str, list[dict[str, Any]]] = {}
    objects: dict[str, list[int]] = {}
    for draft in request.drafts:
        with naming_the_point(request.source, str(draft)):
            config = _config(request, draft)
        described = describe(config)
        offset = has_offset(described, _own_activations(config, loader))
        name = _name(job, described) + WITH_INTERCEPT * (offset and described["intercept"])
        others = same_name.setdefault(name, [])
        if (contents := _contents(config)) in others:
            repeated.append(str(draft))
            continue
        others.append(contents)
        name = _numbered(name, len(others))
        stated = {COMMANDS[job].options.model_fields[k].alias or k for k in config.model_fields_set}
        stated |= {"intercept"} if offset else set()
        options = {key: value for key, value in described.items() if key in stated}
        values = {key: x for key in keys if (x := _value(key, draft, described)) is not None}
        for key in values:
            if is_own(draft.written.get(key)):
                values[key] = _numbered_function(str(values[key]), draft.written[key], objects)
        ratios = {key: float(draft.options[key]) for key in RATIOS if key in draft.options}
        points.append(Point(name, values, options, ratios))
        configs.append(config)
    note = "{:,} points repeat an earlier one once the sizes are rounded, and are left out: {}."
    return (
        points,
        configs,
        [note.format(len(repeated), "; ".join(repeated[:5]))] if repeated else [],
    )


def _own_activations(config: Options, loader: Loader) -> dict[str, tuple[float, ...]]:
    """Give their fingerprints. One that cannot be loaded is refused when its point is prepared."""
    found = {}
    for key in "activation", "teacher_activation":
        if spec := getattr(config, key, None):
            with suppress(ConfigError):
                found[key] = loader.activation(spec).fingerprint
    return found


@contextmanager
def naming_the_point(source: str, label: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}at the point {label or 'given'}: {error}") from None


def _config(request: Request, draft: Draft) -> Options:
    config: Any = resolve(None, draft.options, COMMANDS[request.config.job].options)
    config = sized(config)
    for key in RATIOS:
        if isinstance(getattr(config, key, None), tuple):
            raise ConfigError("a point has one value; list the values in [grid]", key)
    update = {} if getattr(config, "data", None) is not None else {"d": config.d}
    if hasattr(config, "seed") and "seed" not in draft.written:
        model = _defining(request.config.job, describe(config))
        model = {k: x for k, x in model.items() if k in _SEEDING}
        # Small enough for a spreadsheet to keep every digit.
        update["seed"] = int(_digest(model), 16) % 2**31
    wants_gpu = request.config.slurm and request.cluster.wants_gpu
    if wants_gpu and getattr(config, "device", "") == "auto":
        update["device"] = "gpu"  # A task must not fall back to the CPU in silence.
    return config.model_copy(update=update)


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


def _contents(config: Options) -> dict[str, Any]:
    """Tables in memory are compared by identity."""
    return {k: id(x) if k in TABLES and not isinstance(x, str) else x for k, x in config}


def _numbered_function(name: str, function: object, seen: dict[str, list[int]]) -> str:
    """Number different functions of one name, such as two lambdas."""
    if id(function) not in seen.setdefault(name, []):
        seen[name].append(id(function))
    number = seen[name].index(id(function)) + 1
    return name if number == 1 else f"{name} #{number}"


def _value(key: str, draft: Draft, described: Mapping[str, Any]) -> Any:
    """Return what the summary shows: a ratio before rounding, and a file as it was named."""
    written = draft.written.get(key)
    if key not in described and key in RATIOS:
        size = described.get(RATIOS[key].size)
        if key in draft.options:
            return float(draft.options[key])
        return size / described["d"] ** RATIOS[key].power if isinstance(size, int) else None
    if isinstance(written, str) and (key in TABLES or ":" in written):
        return written
    if key not in described and key.startswith("no_"):
        return not described[key.removeprefix("no_")]
    return described.get(key, written)


def _numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}.{number}"


def with_stored_names(wanted: Manifest, stored: Manifest) -> Manifest:
    """Give each point the name under which it is stored, or else one that is free."""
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
        return agree(point, name, (*FUNCTIONS, *TABLES, "observables", "method"))

    names: dict[str, str] = {}
    for matches, point in itertools.product((same_point, same_problem, edited), wanted.points):
        free = [] if point.name in names else slots[_stem(point.name)]
        if name := next((each for each in free if matches(point, each)), ""):
            names[point.name] = name
            free.remove(name)
    taken = set(stored.fingerprints)
    for point in (point for point in wanted.points if point.name not in names):
        candidates = (_numbered(_stem(point.name), number) for number in itertools.count(1))
        names[point.name] = next(name for name in candidates if name not in taken)
        taken.add(names[point.name])
    points = [replace(point, name=names[point.name]) for point in wanted.points]
    return Manifest(wanted.job, points, {names[k]: x for k, x in wanted.fingerprints.items()})


def superseded(stored: Manifest, wanted: Manifest) -> list[str]:
    """Name the stored points without an intercept whose places new points with one would take."""
    new = {_stem(name) for name in wanted.fingerprints.keys() - stored.fingerprints.keys()}
    left = (point.name for point in stored.points if point.name not in wanted.fingerprints)
    return [name for name in left if _stem(name) + WITH_INTERCEPT in new]


def _stem(name: str) -> str:
    return name.partition(".")[0]
