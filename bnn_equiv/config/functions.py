"""Finding the user's own functions by name, and naming them."""

import sys
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.values import Function, is_own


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
