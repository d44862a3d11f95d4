"""Compiled programs, which are kept in memory and on disk.

An entry is named by a digest of everything that made it. For the package's own code that is its
source, the libraries, JAX's settings, and the call's static arguments and shapes, so the entry is
found without tracing. A user's function can change unseen. A call that involves one is traced each
time, and the text of the lowered program names its entry.
"""

import gc
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from bnn_equiv import _IMPORTED
from bnn_equiv.numerics import cache as disk
from bnn_equiv.numerics.source import FILES, SOURCE

Call = tuple[Any, tuple[Any, ...]]
"""A call pairs a jitted function with arguments of the right shapes."""

MOST_MAPPINGS = 45_000
"""Linux allows a process 65,530 mappings of memory by default, and XLA aborts when they run out.
The programs of one shape take about a thousand."""
_LIBRARIES = "jax", "jaxlib", "numpy", "numpyro", "scipy"
_KNOWN_CODE = {"bnn_equiv", "builtins", "copyreg", "functools", *_LIBRARIES}
_held: dict[str, Any] = {}


def compiled(call: Call, devices: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Compile the call for these devices with XLA's `options`, unless that has been done."""
    function, arguments = call
    where = [(x.id, x.device_kind, x.client.platform_version) for x in devices], options
    load = partial(_loaded, devices)
    if name := _name_of(call, where):
        if name not in _held:
            make = lambda: function.lower(*arguments).compile(options)  # noqa: E731
            _held[name] = _kept(name, make, serialize, lambda stored: load(*stored))
        return _held[name]
    lowered = function.lower(*arguments)
    used = _used_arguments(lowered)
    # A callback into Python holds in this process only.
    if used is None or not disk.folder() or "callback" in (text := lowered.as_text()):
        return lowered.compile(options)
    return _kept(
        _name(function, text, used, where),
        partial(lowered.compile, options),
        lambda made: serialize(made)[0],
        lambda stored: load(stored, lowered.in_tree, lowered.out_tree),
    )


def outputs(call: Call) -> Any:
    """Give the shapes of the call's results."""
    function, arguments = call

    def trace() -> Any:
        return function.trace(*arguments).out_info

    if not (name := _name_of(call, "shapes")):
        return trace()
    return _kept(name, trace, jax.tree.flatten, lambda stored: stored[1].unflatten(stored[0]))


def forget() -> None:
    """Let go of the programs in memory."""
    _held.clear()


def make_room(most: int = MOST_MAPPINGS) -> None:
    """Drop our programs and all that JAX keeps, if the process has more mappings than this."""
    if sys.platform == "linux" and Path("/proc/self/maps").read_bytes().count(b"\n") > most:
        forget()
        jax.clear_caches()
        gc.collect()


def _used_arguments(lowered: Any) -> list[int] | None:
    """The text leaves out the unused ones, so it is the same for two programs that do the same to
    different arguments. JAX has no public way to ask, so a later release may give None."""
    with suppress(AttributeError, KeyError):
        return sorted(lowered._lowering.compile_args["kept_var_idx"])
    return None


def _loaded(devices: Sequence[Any], content: bytes, in_tree: Any, out_tree: Any) -> Any:
    # JAX binds LAPACK when it first lowers a factorisation. Before that, a call to it would crash.
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
    return deserialize_and_load(content, in_tree, out_tree, devices[0].client, devices)


def _kept(
    name: str, make: Callable[[], Any], pack: Callable[[Any], Any], unpack: Callable[[Any], Any]
) -> Any:
    """Unpack the disk's entry of this name, or else make it. What a back end cannot store or load
    is only made again."""
    if content := disk.read(name):
        with suppress(Exception):
            return unpack(_Unpickler(io.BytesIO(content)).load())
    made = make()
    if disk.folder():
        with suppress(Exception):
            disk.write(name, _pickled(pack(made)))
    return made


def _name_of(call: Call, *more: Any) -> str | None:
    """Give None if the call involves code whose text is not known."""

    def described(leaf: Any) -> Any:
        if isinstance(leaf, jax.Device):
            return leaf.id
        if isinstance(leaf, np.generic) or not hasattr(leaf, "dtype"):  # It may be static.
            return leaf
        placed = getattr(leaf, "weak_type", False), getattr(leaf, "sharding", None)
        return leaf.shape, str(leaf.dtype), str(placed)

    leaves, structure = jax.tree.flatten(call)
    with suppress(pickle.PicklingError, AttributeError, TypeError, OSError):
        # After an edit or an upgrade, the code that runs may be older or newer than SOURCE.
        if max(file.stat().st_mtime for file in FILES) < _IMPORTED:
            return _name(call[0], structure, [*map(described, leaves)], more)
    return None


def _name(function: Any, *parts: Any) -> str:
    settings = repr(sorted(jax.config.values.items())), os.environ.get("XLA_FLAGS")
    digest = hashlib.sha256(_pickled((SOURCE, _versions(), settings, parts)))
    return f"{function.__name__.strip('_')}-{digest.hexdigest()[:32]}"


@cache
def _versions() -> list[str]:
    return [sys.version, *map(version, _LIBRARIES)]


def _pickled(value: Any) -> bytes:
    pickler = _Pickler(content := io.BytesIO())
    pickler.fast = True  # Equal values then give equal bytes, whichever of their parts are shared.
    pickler.dump(value)
    return content.getvalue()


class _Pickler(pickle.Pickler):
    """It writes code by its name, and refuses code that the name does not pin down."""

    def persistent_id(self, value: Any) -> str | None:
        if not (callable(value) and hasattr(value, "__qualname__")):
            return None
        address = f"{value.__module__}:{value.__qualname__}"
        if str(value.__module__).partition(".")[0] in _KNOWN_CODE:
            with suppress(ValueError, AttributeError):
                if resolve_name(address) == value:
                    return address
        raise pickle.PicklingError(address)


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, address: str) -> Any:
        return resolve_name(address)
