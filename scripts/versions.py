"""Run the tests on the lowest and the newest libraries that pyproject.toml allows, each under
Python 3.11 and 3.13. Further arguments go to pytest. uv finds the interpreters on the PATH, and
fetches those that are missing."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
PYTHONS, ENDS = ("3.11", "3.13"), ("lowest", "newest")
TOOLS = ROOT / ".venv-versions"
SHOWN = "jax", "numpy", "numpyro", "pandas", "scipy"


def uv(*arguments: object) -> str:
    command = [TOOLS / "bin" / "uv", *map(str, arguments), "--quiet"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def install(folder: Path, python: str, end: str) -> list[str]:
    """Gives each library's pin. The lowest is the first release with a wheel for this Python."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    uv("venv", "--seed", "--python", python, folder)
    pip = "pip", "install", "--python", folder, "--only-binary", ":all:"
    resolution = "lowest-direct" if end == "lowest" else "highest"
    uv(*pip, "--resolution", resolution, *project["dependencies"])
    # The tests' own tools must not move a library.
    pins = subprocess.check_output([folder / "bin" / "python", "-m", "pip", "freeze"], text=True)
    (folder / "pins.txt").write_text(pins)
    uv(*pip, "--constraint", folder / "pins.txt", *project["optional-dependencies"]["test"])
    return pins.split()


def main() -> int:
    parser = argparse.ArgumentParser("scripts/python scripts/versions.py", description=__doc__)
    parser.add_argument("--python", action="append", metavar="VERSION", help="only this one")
    parser.add_argument("--libraries", action="append", choices=ENDS, help="only these")
    options, more = parser.parse_known_args()
    if not TOOLS.exists():
        pip = sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"
        subprocess.run([*pip, "--target", TOOLS, "uv"], check=True)
    passed = {}
    for python, end in itertools.product(options.python or PYTHONS, options.libraries or ENDS):
        with tempfile.TemporaryDirectory() as name:
            pins = install(folder := Path(name), python, end)
            shown = ", ".join(pin for pin in pins if pin.partition("==")[0] in SHOWN)
            print(label := f"Python {python}, {end} ({shown})", flush=True)
            tests = [folder / "bin" / "python", "-m", "pytest", "-n", "auto", "--dist", "loadfile"]
            if end == "lowest":  # An old library warns about the new ones that it rests on.
                tests += ["-W", "ignore::DeprecationWarning"]
            passed[label] = subprocess.run([*tests, *more], cwd=ROOT).returncode == 0
    for label, ok in passed.items():
        print("passed:" if ok else "FAILED:", label)
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
