"""From a file and options to one valid config, and from there to plain data."""

import math
import os
import sys
from collections.abc import Mapping
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import ValidationError

from bnn_equiv.config.errors import ConfigError, suggestion
from bnn_equiv.config.files import read_options
from bnn_equiv.config.options import (
    FORMS,
    TABLES,
    Function,
    Options,
    is_own,
    is_switch,
    reason,
    unwrapped,
)
from bnn_equiv.config.sampling import CompareConfig


def name_of(function: Function) -> str:
    """Give the name that a result stores in place of the function."""
    if isinstance(function, str):
        return function
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"{getattr(function, '__module__', type(function).__module__)}:{name}"


def find(function: Function, option: str) -> Any:
    """Give the function itself, importing `file.py:name` or `module:name` if need be."""
    if not isinstance(function, str):
        return function
    source, _, name = function.rpartition(":")
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else _import(source)
        found: Any = reduce(getattr, name.split("."), module)
    except (Exception, SystemExit) as error:
        reason = f"cannot load {function}: {type(error).__name__}: {error}"
        raise ConfigError(reason, option) from error
    if not is_own(found):
        raise ConfigError(f"{function} is not a function", option)
    return found


def check_travels(function: Function, option: str) -> None:
    """Refuse an object that another process could not find by its name."""
    if isinstance(function, str):
        return
    module, _, name = name_of(function).partition(":")
    found: Any = None if module.startswith(("__main__", "_bnn_equiv")) else sys.modules.get(module)
    for word in name.split("."):
        found = getattr(found, word, None)
    if found is not function:
        raise ConfigError(
            f"{name} exists only in this process, and cannot travel to Slurm. Define it with def "
            'at the top level of a file, and name it as "file.py:name"',
            option,
        )


def _run_file(file: Path) -> ModuleType:
    """Run the file afresh, so that an edit between two calls in a notebook takes effect."""
    file = file.expanduser().resolve()
    module = ModuleType(f"_bnn_equiv_user_{file.stem}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(file.parent))
    try:
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    finally:
        sys.path.remove(str(file.parent))
    return module


def _import(name: str) -> ModuleType:
    """Unlike `python -m`, a console script does not look in the current folder by itself."""
    here = str(Path.cwd())
    sys.path.append(here)
    try:
        return import_module(name)
    finally:
        # The folder may have been on the path already, and that entry must keep its place.
        last = len(sys.path) - 1 - sys.path[::-1].index(here)
        del sys.path[last]


Kind = TypeVar("Kind", bound=Options)
File = str | os.PathLike[str] | None


def resolve(file: File, options: Mapping[str, Any], kind: type[Kind] = CompareConfig) -> Kind:  # type: ignore[assignment]
    """Validate the file's options and `options`, which win. None means not given."""
    stored = {} if file is None else read_options(file)
    try:
        stored = _canonical(stored, kind)
        _validate(stored, kind)
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None
    return _validate(layered(stored, _canonical(options, kind)), kind).completed()


def layered(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`above` wins, and a size there replaces its other forms below."""
    beaten = {form for forms in FORMS if above.keys() & forms for form in forms}
    return {key: value for key, value in below.items() if key not in beaten} | dict(above)


def _canonical(options: Mapping[str, Any], kind: type[Options]) -> dict[str, Any]:
    """Rename `from_` to `from` and `no_x = true` to `x = false`, and drop what is None."""
    known, given = kind.by_name(), dict[str, Any]()
    for key, value in options.items():
        name, positive = key, known.get(key.removeprefix("no_"))
        if key == "from_" and "from" in known:
            name = "from"
        elif key not in known and positive and is_switch(positive):
            name = key.removeprefix("no_")
            value = not value if isinstance(unwrapped(value), bool) else value
        if name not in known:
            raise ConfigError(f"no such option.{suggestion(key, known)}", key)
        if value is None:
            continue
        if name != key and options.get(name) is not None:
            raise ConfigError("give one of the two, not both", key, name)
        given[name] = value
    return given


def describe(config: Options) -> dict[str, Any]:
    """Give the options as JSON data that can be passed to the same command again."""
    fields = type(config).model_fields
    values = {field.alias or name: getattr(config, name) for name, field in fields.items()}
    for name in TABLES:
        if not isinstance(values.get(name), str | None):
            values[name] = "(in memory)"
    return {name: _plain(values[name]) for name in config.by_name() if values[name] is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if value == math.inf:
        return "inf"  # Strict JSON has no such number.
    return value if isinstance(value, int | float) else name_of(value)


def _validate(options: Mapping[str, Any], kind: type[Kind]) -> Kind:
    for forms in FORMS:
        if len(given := [form for form in forms if form in options]) > 1:
            raise ConfigError("give one of the two, not both", *given[:2])
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise ConfigError(reason(error), str(error.errors()[0]["loc"][0])) from None


def json_data(value: Any) -> Any:
    """Return a value as it is stored: tuples become lists, and keys that hold None are dropped."""
    if isinstance(value, dict):
        return {key: json_data(each) for key, each in value.items() if each is not None}
    return list(map(json_data, value)) if isinstance(value, list | tuple) else value
