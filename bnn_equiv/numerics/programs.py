"""Compiled programs, which are kept in memory and on disk.

An entry is named by a digest of everything that made it. For the package's own code that is its
source, the libraries, JAX's settings, and the call's static arguments and shapes, so the entry is
found without tracing. A user's function can change unseen. A call that involves one is traced each
time, and the text of the lowered program names its entry.

The tasks of an array share the folder and never wait for each other. An entry ends in a digest of
its name and content, so that one which is half written, or written by two at once, counts as
missing. A cache only saves time, so a folder that cannot be used is passed over in silence.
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
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from platformdirs import user_cache_path

from bnn_equiv import _IMPORTED
from bnn_equiv.numerics.host import features
from bnn_equiv.numerics.source import FILES, SOURCE

Call = tuple[Any, tuple[Any, ...]]
"""A call pairs a jitted function with arguments of the right shapes."""

MOST_MAPPINGS = 45_000
"""Linux allows a process 65,530 mappings of memory by default, and XLA aborts when they run out.
The programs of one shape take about a thousand."""
MOST_BYTES = 10**9
NOISY_JAXLIBS = "0.10.0", "0.10.1"
"""On loading a program, these print screens of false errors about the processor's features."""
_LIBRARIES = "jax", "jaxlib", "numpy", "numpyro", "scipy"
_KNOWN_CODE = {"bnn_equiv", "builtins", "copyreg", "functools", *_LIBRARIES}
_held: dict[str, Any] = {}


def compiled(call: Call, devices: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Compile the call for these devices with XLA's `options`, unless that has been done."""
    function, arguments = call
    where = [(x.id, x.device_kind, x.client.platform_version) for x in devices], options

    def load(stored: tuple[bytes, Any, Any]) -> Any:
        # JAX binds LAPACK when it first lowers a factorisation. Before that, a call would crash.
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
        return deserialize_and_load(*stored, devices[0].client, devices)

    if name := _name_of(call, where):
        if name not in _held:
            make = lambda: function.lower(*arguments).compile(options)  # noqa: E731
            _held[name] = _kept(name, make, serialize, load)
        return _held[name]
    lowered, used = function.lower(*arguments), None
    # The text leaves out unused arguments, so it is the same for two programs that do the same to
    # different ones. JAX has no public way to ask which are used, and a later release may not say.
    with suppress(AttributeError, KeyError):
        used = sorted(lowered._lowering.compile_args["kept_var_idx"])
    # A callback into Python holds in this process only.
    if used is None or not folder() or "callback" in (text := lowered.as_text()):
        return lowered.compile(options)
    return _kept(
        _name(function, text, used, where),
        partial(lowered.compile, options),
        lambda made: serialize(made)[0],
        lambda content: load((content, lowered.in_tree, lowered.out_tree)),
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


def folder() -> Path | None:
    """Give that of the entries, unless the cache is off or cannot be used."""
    chosen = os.environ.get("BNN_EQUIV_CACHE")
    # A program that was loaded from JAX's own cache loses its machine code if it is stored again.
    overridden = jax.config.values["jax_compilation_cache_dir"]
    if chosen == "off" or overridden or jaxlib.__version__ in NOISY_JAXLIBS:
        return None
    # The nodes of a cluster may share a home folder but not an instruction set.
    processor = hashlib.sha256(features().encode()).hexdigest()[:12]
    with suppress(OSError, RuntimeError):
        found = Path(chosen or user_cache_path("bnn-equiv"), f"programs-{processor}").expanduser()
        # Whoever can write here can run code as this user.
        found.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not hasattr(os, "getuid") or found.stat().st_uid == os.getuid():
            return found
    return None


def read(file: Path) -> bytes:
    """Give an entry's content, or raise OSError."""
    sealed = file.read_bytes()
    if sealed != _sealed(file, content := sealed[: -hashlib.sha256().digest_size]):
        raise OSError(f"{file} is damaged")
    os.utime(file)
    return content


def write(file: Path, content: bytes) -> None:
    """Store an entry, and remove those that were used longest ago if there is no room for them."""
    file.write_bytes(_sealed(file, content))
    states, total = {entry: entry.stat() for entry in file.parent.glob("*-cache")}, 0
    for entry in sorted(states, key=lambda entry: -states[entry].st_mtime):
        if (total := total + states[entry].st_size) > MOST_BYTES:
            entry.unlink()


def _sealed(file: Path, content: bytes) -> bytes:
    return content + hashlib.sha256(file.name.encode() + content).digest()


def _kept(
    name: str, make: Callable[[], Any], pack: Callable[[Any], Any], unpack: Callable[[Any], Any]
) -> Any:
    """Unpack the disk's entry of this name, or else make it. What a back end cannot store or load
    is only made again."""
    if not (place := folder()):
        return make()
    with suppress(Exception):
        return unpack(_Unpickler(io.BytesIO(read(place / f"{name}-cache"))).load())
    made = make()
    with suppress(Exception):  # Among others, if another task is removing the same entries.
        write(place / f"{name}-cache", _pickled(pack(made)))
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
