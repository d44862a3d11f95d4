"""From a request to checked points, each with a seed and a name that follow from what it is."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, NamedTuple

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.options import BUDGET, CIRCUMSTANCES, FUNCTIONS, RATIOS, TABLES, Options
from bnn_equiv.config.problem import ProblemOptions
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.config.sweep import Draft, Request
from bnn_equiv.config.train import key_of
from bnn_equiv.config.values import is_own
from bnn_equiv.problems.building import sized
from bnn_equiv.results.sweep import Point
from bnn_equiv.sweeps.collisions import numbered


class Planned(NamedTuple):
    point: Point
    config: Any
    """The job's. Unlike the point's options, it can hold functions and data in memory."""


def plan_points(request: Request) -> tuple[list[Planned], list[str]]:
    """Also gives a warning for points that turn out to be the same."""
    job, planned, repeated = request.config.job, [], []
    keys = list(dict.fromkeys(key for draft in request.drafts for key in draft.written))
    namesakes: dict[str, list[dict[str, Any]]] = {}
    objects: dict[str, list[int]] = {}
    for draft in request.drafts:
        with blaming(request.source, str(draft)):
            config = _config(request, draft)
        described = describe(config)
        name = _name(job, described)
        others = namesakes.setdefault(name, [])
        if (contents := _contents(config)) in others:
            repeated.append(str(draft))
            continue
        others.append(contents)
        name = numbered(name, len(others))
        stated = {COMMANDS[job].options.model_fields[k].alias or k for k in config.model_fields_set}
        options = {key: value for key, value in described.items() if key in stated}
        values = {key: x for key in keys if (x := _value(key, draft, described)) is not None}
        for key in values:
            if is_own(draft.written.get(key)):
                values[key] = _told_apart(str(values[key]), draft.written[key], objects)
        ratios = {key: float(draft.options[key]) for key in RATIOS.values() if key in draft.options}
        planned.append(Planned(Point(name, values, options, ratios), config))
    note = "{:,} points repeat an earlier one once the sizes are rounded, and are left out: {}."
    return planned, [note.format(len(repeated), "; ".join(repeated[:5]))] if repeated else []


@contextmanager
def blaming(source: str, label: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{source}at the point {label or 'given'}: {error}") from None


def _config(request: Request, draft: Draft) -> Options:
    config: Any = resolve(None, draft.options, COMMANDS[request.config.job].options)
    config = sized(config)
    if isinstance(getattr(config, "alpha", None), tuple):
        raise ConfigError("a point has one value; list the values in [grid]", "alpha")
    update = {} if getattr(config, "data", None) is not None else {"d": config.d}
    if hasattr(config, "seed") and "seed" not in draft.written:
        model = _essence(request.config.job, describe(config))
        model = {k: x for k, x in model.items() if k in {*ProblemOptions.model_fields, "seed"}}
        # Small enough for a spreadsheet to keep every digit.
        update["seed"] = int(_digest(model), 16) % 2**31
    if (
        request.config.slurm
        and request.cluster.wants_gpu
        and getattr(config, "device", "") == "auto"
    ):
        update["device"] = "gpu"  # A task must not fall back to the CPU in silence.
    return config.model_copy(update=update)


def _essence(job: str, described: Mapping[str, Any]) -> dict[str, Any]:
    """What makes the problem. Defaults are left out, so that a new option changes no seed or
    name, and so are folders, so that the user's files can move."""
    fields, essence = COMMANDS[job].options.by_name(), {}
    for key, value in described.items():
        # Stored sweeps of theory have their depth in every name.
        stated = value != fields[key].default or (job, key) == ("theory", "depth")
        if key not in (*BUDGET, *CIRCUMSTANCES) and stated:
            if key == "observables":
                value = sorted(value)
            elif key == "method":
                value = list(map(key_of, value if isinstance(value, list) else [value]))
            elif key in TABLES:
                value = PurePath(value).name
            elif key in FUNCTIONS:
                value = re.sub(r".*:", ":", value, flags=re.DOTALL)
            essence[key] = value
    return essence


def _name(job: str, described: Mapping[str, Any]) -> str:
    sizes = [] if "data" in described else [k for k in "dpn" if isinstance(described.get(k), int)]
    words = [f"{key}{described[key]}" for key in sizes] or [job]
    return "-".join([*words, _digest([job, _essence(job, described)])[:10]])


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _contents(config: Options) -> dict[str, Any]:
    """Tables in memory are compared by identity."""
    return {k: id(x) if k in TABLES and not isinstance(x, str) else x for k, x in config}


def _told_apart(name: str, function: object, seen: dict[str, list[int]]) -> str:
    """Two lambdas have one name."""
    if id(function) not in seen.setdefault(name, []):
        seen[name].append(id(function))
    number = seen[name].index(id(function)) + 1
    return name if number == 1 else f"{name} #{number}"


def _value(key: str, draft: Draft, described: Mapping[str, Any]) -> Any:
    """What the summary shows: a ratio before its size was rounded, and a file as it was named."""
    written = draft.written.get(key)
    if key not in described and key in RATIOS.values():
        size = described.get({ratio: size for size, ratio in RATIOS.items()}[key])
        if key in draft.options:
            return float(draft.options[key])
        return size / described["d"] if isinstance(size, int) else None
    if isinstance(written, str) and (key in TABLES or ":" in written):
        return written
    if key not in described and key.startswith("no_"):
        return not described[key.removeprefix("no_")]
    return described.get(key, written)
