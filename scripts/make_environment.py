"""Make a virtual environment from a pinned set: make_environment.py FOLDER REQUIREMENTS."""

import fcntl
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path


def main(folder: Path, requirements: Path) -> int:
    python, stamp = folder / "bin" / "python", folder / "installed.txt"
    folder.mkdir(parents=True, exist_ok=True)
    # Jobs that start together on a fresh clone wait here for the first one.
    with (folder / "lock").open("w") as lock:
        with suppress(OSError):  # The file system has no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if python.exists() and stamp.exists() and stamp.read_bytes() == requirements.read_bytes():
            return 0
        print(f"Installing the pinned libraries in {folder}. This happens once.", flush=True)
        stamp.unlink(missing_ok=True)
        if not python.exists():  # Links to an interpreter that is gone would block new ones.
            for link in folder.glob("bin/python*"):
                link.unlink()
        venv.create(folder, symlinks=True, with_pip=True)
        install = ["install", "--quiet", "--disable-pip-version-check", "-r", str(requirements)]
        if status := subprocess.call([python, "-m", "pip", *install]):
            print("error: the installation failed; the next call tries again")
            return status
        stamp.write_bytes(requirements.read_bytes())
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
