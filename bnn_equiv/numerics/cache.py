"""The folder that keeps compiled programs between runs.

The tasks of an array share it and never wait for each other. An entry ends in a digest of its name
and content, so that one which is half written, or written by two at once, counts as missing. A
cache only saves time, so a folder that cannot be used is passed over in silence.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import jax
import jaxlib
from platformdirs import user_cache_path

from bnn_equiv.numerics import host

MOST_BYTES = 10**9
NOISY_JAXLIBS = "0.10.0", "0.10.1"
"""On loading a program, these print screens of false errors about the processor's features."""


def folder() -> Path | None:
    """Give it, unless the cache is off or cannot be used."""
    chosen = os.environ.get("BNN_EQUIV_CACHE")
    # A program that was loaded from JAX's own cache loses its machine code if it is stored again.
    overridden = jax.config.values["jax_compilation_cache_dir"]
    if chosen == "off" or overridden or jaxlib.__version__ in NOISY_JAXLIBS:
        return None
    with suppress(OSError, RuntimeError):
        found = Path(chosen or user_cache_path("bnn-equiv")).expanduser() / _processor()
        # Whoever can write here can run code as this user.
        found.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not hasattr(os, "getuid") or found.stat().st_uid == os.getuid():
            return found
    return None


def read(name: str) -> bytes | None:
    if place := folder():
        with suppress(OSError):
            sealed = (file := place / f"{name}-cache").read_bytes()
            if sealed == _sealed(name, content := sealed[: -hashlib.sha256().digest_size]):
                os.utime(file)
                return content
    return None


def write(name: str, content: bytes) -> None:
    """Store an entry, and remove those that were used longest ago if there is no room for them."""
    if place := folder():
        with suppress(OSError):  # Among others, if another task is removing the same entries.
            (place / f"{name}-cache").write_bytes(_sealed(name, content))
            states, total = {file: file.stat() for file in place.glob("*-cache")}, 0
            for file in sorted(states, key=lambda file: -states[file].st_mtime):
                if (total := total + states[file].st_size) > MOST_BYTES:
                    file.unlink()


def _sealed(name: str, content: bytes) -> bytes:
    return content + hashlib.sha256(name.encode() + content).digest()


def _processor() -> str:
    """The nodes of a cluster may share a home folder but not an instruction set."""
    return "programs-" + hashlib.sha256(host.features().encode()).hexdigest()[:12]
