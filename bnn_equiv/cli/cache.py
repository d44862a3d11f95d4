"""The command line's cache of compiled programs. The Python functions set up none."""

import hashlib
import os
import platform
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MOST_BYTES = 10**9
NOISY_JAXLIBS = "0.10.0", "0.10.1"
"""On loading a program, these print screens of false errors about the processor's features."""


class _Entries:
    """Stands in for JAX's cache, which locks and scans its folder to bound it. The tasks of an
    array share this one and never wait: an entry ends in its digest, so that one which is half
    written, or written by two at once, counts as missing and is written again."""

    def __init__(self, folder: Path) -> None:
        """Remove the entries that were used longest ago, until a tenth of the room is free."""
        self._path, self._room, found = folder, MOST_BYTES, []
        for file in folder.glob("*-cache"):
            with suppress(FileNotFoundError):  # Another task has just removed it.
                status = file.stat()
                found.append((status.st_mtime, status.st_size, file))
                self._room -= status.st_size
        for _, size, file in sorted(found):
            if self._room < MOST_BYTES / 10:
                file.unlink(missing_ok=True)
                self._room += size

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            content = (file := self._path / f"{key}-cache").read_bytes()
            if content == _sealed(program := content[: -hashlib.sha256().digest_size]):
                os.utime(file)
                return program
        return None

    def put(self, key: str, program: bytes) -> None:
        if len(content := _sealed(program)) <= self._room:
            self._room -= len(content)
            with suppress(OSError):
                (self._path / f"{key}-cache").write_bytes(content)


def _sealed(program: bytes) -> bytes:
    return program + hashlib.sha256(program).digest()


def use_cache() -> None:
    """A cache only saves time, so a folder that cannot be used is passed over in silence."""
    import jax
    import jaxlib
    from jax._src import compilation_cache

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
        entries = _Entries(folder)
    except (OSError, RuntimeError):
        return
    # JAX has no public way to be given a cache.
    compilation_cache.get_file_cache = lambda path: (entries, path)  # type: ignore[assignment, return-value]
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # XLA's own cache of GPU autotuning has no lock, and the tasks of an array would share it.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def _processor() -> str:
    """The nodes of a cluster may share a home folder but not an instruction set."""
    features = platform.machine() + platform.processor()
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features += next((x for x in lines if x.startswith(("flags", "Features"))), "")
    return "programs-" + hashlib.sha256(features.encode()).hexdigest()[:12]
