"""From a TOML file and options to one valid config, and from there to plain data. The files and
functions that the options name are found here too.
"""

import json
import math
import os
import re
import sys
import tomllib
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import ValidationError

from bnn_equiv.config.errors import NOT_BOTH, ConfigError, located, refuse, suggestion
from bnn_equiv.config.model import INPUTS
from bnn_equiv.config.options import (
    CODE,
    FORMS,
    TABLES,
    Function,
    Options,
    is_own,
    is_reference,
    is_switch,
    reason,
    unwrapped,
)
from bnn_equiv.config.sampling import CompareConfig

MAX_BYTES = 2**20
Kind = TypeVar("Kind", bound=Options)
File = str | os.PathLike[str] | None


def resolve(file: File, options: Mapping[str, Any], kind: type[Kind] = CompareConfig) -> Kind:  # type: ignore[assignment]
    """Validate the file's options and `options`, which win. None means not given."""
    stored = read_toml(file)
    with located(file):
        for key, value in stored.items():
            refuse(key in ("grid", "points", "job"), "this file is for the command sweep", key)
            heading = isinstance(value, dict) and key != "observables"
            refuse(heading, "the file is flat; remove this heading", f"[{key}]")
        stored = canonical(anchored(stored, file), kind)
        _validated(stored, kind)
    return _validated(layered(stored, canonical(options, kind)), kind).completed()


def layered(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`above` wins, and a size there replaces its other forms below."""
    beaten = {form for forms in FORMS if above.keys() & forms for form in forms}
    return {key: value for key, value in below.items() if key not in beaten} | dict(above)


def canonical(options: Mapping[str, Any], kind: type[Options]) -> dict[str, Any]:
    """Rename `from_` to `from` and `no_x = true` to `x = false`, and drop what is None."""
    known, given = kind.by_name(), dict[str, Any]()
    for key, value in options.items():
        name, positive = "from" if key == "from_" else key, key.removeprefix("no_")
        if key not in known and positive in known and is_switch(known[positive]):
            name, value = positive, not value if isinstance(unwrapped(value), bool) else value
        if name not in known:
            raise ConfigError(f"no such option.{suggestion(key, known)}", key)
        if value is not None:
            refuse(name != key and options.get(name) is not None, NOT_BOTH, key, name)
            given[name] = value
    return given


def _validated(options: Mapping[str, Any], kind: type[Kind]) -> Kind:
    for forms in FORMS:
        given = [form for form in forms if form in options]
        refuse(len(given) > 1, NOT_BOTH, *given[:2])
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise ConfigError(reason(error), str(error.errors()[0]["loc"][0])) from None


def describe(config: Options) -> dict[str, Any]:
    """Give the options as JSON data that can be passed to the same command again."""
    values = {x.alias or k: getattr(config, k) for k, x in type(config).model_fields.items()}
    values |= {k: "(in memory)" for k in TABLES if not isinstance(values.get(k), str | None)}
    return json_data({name: values[name] for name in config.by_name()}, _plain)


def _plain(value: Any) -> Any:
    if value == math.inf:
        return "inf"  # Strict JSON has no such number.
    return value if isinstance(value, int | float) else name_of(value)


def json_data(value: Any, leaf: Callable[[Any], Any] = lambda value: value) -> Any:
    """Return a value as it is stored: tuples become lists, and keys that hold None are dropped.
    Anything else passes through `leaf`."""
    if isinstance(value, dict):
        return {key: json_data(each, leaf) for key, each in value.items() if each is not None}
    return [json_data(x, leaf) for x in value] if isinstance(value, list | tuple) else leaf(value)


def read_bytes(file: str | os.PathLike[str], most: int) -> bytes:
    """Read one byte more than `most`, so that the caller can tell a file that is too large."""
    try:
        with open(os.path.expanduser(file), "rb") as stream:  # noqa: PTH111, PTH123
            return stream.read(most + 1)
    except OSError as error:
        raise ConfigError(f"cannot read this file: {error.strerror}") from None


def read_toml(file: File) -> dict[str, Any]:
    """Read Unicode only, since a wrong guess at a code page would change a path in silence."""
    if file is None:
        return {}
    if not isinstance(file, str | os.PathLike):
        raise ConfigError(f"expected the path of a TOML file, got {file!r}; pass options by name")
    with located(file):
        raw = read_bytes(file, MAX_BYTES)
        refuse(len(raw) > MAX_BYTES, "a config file may have 1 MiB at most")
        try:
            text = re.sub("\r\n?", "\n", raw.decode(json.detect_encoding(raw)))
        except UnicodeDecodeError as error:
            line = len(error.object[: error.end].splitlines())
            raise ConfigError(f"line {line} is not UTF-8; save the file as UTF-8") from None
        refuse(not text.strip(), "the file is empty")
        try:
            return tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"not valid TOML: {error}{_quoted_line(text, error)}") from None


def _quoted_line(text: str, error: Exception) -> str:
    if not (found := re.search(r"line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    hint = "" if line.partition("#")[0].isascii() else " (retype its quotes, spaces and signs)"
    return f": {line[:80]!r}{hint}"


def anchored(options: Mapping[str, Any], file: File) -> dict[str, Any]:
    """A file that these options name is looked for beside their own `file` first."""
    folder, found = Path(file or "").expanduser().parent, dict(options)

    def beside(value: Any) -> Any:
        source, _, name = value.rpartition(":") if is_reference(value) else ("", "", "")
        there = source.endswith(".py") and (folder / source).is_file()
        return f"{folder / source}:{name}" if there else value

    for key, value in options.items():
        if key in CODE:
            found[key] = json_data(value, beside)
        elif key in (*TABLES, "from") and isinstance(value, str) and value.strip():
            built_in = key == "inputs" and value.strip().lower() in INPUTS
            if not built_in and os.path.exists(folder / value):  # noqa: PTH110
                found[key] = str(folder / value)
    return found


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
        found: Any = reduce(getattr, name.split("."), _module(source))
    except (Exception, SystemExit) as error:
        reason = f"cannot load {function}: {type(error).__name__}: {error}"
        raise ConfigError(reason, option) from error
    refuse(not is_own(found), f"{function} is not a function", option)
    return found


def _module(source: str) -> ModuleType:
    """A file is run afresh, so that an edit between two calls in a notebook takes effect. A module
    may be in the current folder, where a console script does not look by itself."""
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    folder = str(file.parent if file else Path.cwd())
    sys.path.insert(0 if file else len(sys.path), folder)
    try:
        if file is None:
            return import_module(source)
        module = ModuleType(f"_bnn_equiv_user_{file.stem}")
        module.__file__, sys.modules[module.__name__] = str(file), module
        exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
        return module
    finally:
        # By identity: the folder may have been on the path already, and must keep that place.
        sys.path[:] = [each for each in sys.path if each is not folder]
