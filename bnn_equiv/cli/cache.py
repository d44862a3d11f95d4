"""Keeps compiled programs between runs of the command line. The Python functions leave JAX's
settings to their caller."""

import hashlib
import os
import platform
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
from platformdirs import user_cache_path

MOST_BYTES = 10**9
NOISY_JAXLIBS = "0.10.0", "0.10.1"
"""On loading a program, these print screens of false errors about the processor's features."""
_DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")


def use_cache() -> None:
    """A cache only saves time, so a folder that cannot be used is passed over in silence."""
    chosen = os.environ.get("BNN_EQUIV_CACHE")
    if chosen == "off" or os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        return
    if jaxlib.__version__ in NOISY_JAXLIBS:
        return
    try:
        folder = Path(chosen or user_cache_path("bnn-equiv")).expanduser() / _processor()
        # Whoever can write here can run code as this user.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
            return
        _prune(folder)
    except (OSError, RuntimeError):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    _drop_damaged(folder)


def _processor() -> str:
    """The nodes of a cluster may share a home folder but not an instruction set."""
    features = platform.machine() + platform.processor()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features += next((x for x in lines if x.startswith(("flags", "Features"))), "")
    return "programs-" + hashlib.sha256(features.encode()).hexdigest()[:12]


def _prune(folder: Path) -> None:
    """Keep the newest entries that fit."""
    total = 0
    with suppress(FileNotFoundError):  # Another run is pruning too.
        for entry in sorted(folder.glob("*-cache"), key=lambda path: -path.stat().st_mtime):
            total += entry.stat().st_size
            if total > MOST_BYTES:
                entry.unlink()


def _drop_damaged(folder: Path) -> None:
    """A job that is killed can leave half an entry, which JAX would warn of and never replace."""
    show = warnings.showwarning

    def intercept(message: Any, *details: Any, **more: Any) -> None:
        if not (damaged := _DAMAGED.match(str(message))):
            return show(message, *details, **more)
        for entry in folder.glob(f"{damaged[1]}-*-cache"):
            with suppress(OSError):
                entry.unlink()
        return None

    warnings.showwarning = intercept
