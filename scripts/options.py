"""Write the page of options and the type stubs from the commands' configs:

scripts/python scripts/options.py
"""

import inspect
import re
import textwrap
from collections import defaultdict
from pathlib import Path

from pydantic.fields import FieldInfo

import bnn_equiv
from bnn_equiv import api
from bnn_equiv.cli.main import flag
from bnn_equiv.config.commands import COMMANDS as JOBS
from bnn_equiv.config.commands import ReportConfig
from bnn_equiv.config.options import is_switch
from bnn_equiv.config.sweep import SweepConfig

COMMANDS = {name: job.options for name, job in JOBS.items()}
COMMANDS |= {"sweep": SweepConfig, "report": ReportConfig}
HEAD = """# Options

<!-- Written by scripts/options.py. -->

Every option, under the commands that take it. In Python and in TOML, write `_` for `-`. \
[Usage](usage.md) and each command's page say more. `sweep` also takes the options of its job, \
and `doctor` takes `--device`, `--precision`, `--json` and `--quiet`.
"""
STUB = "# Written by scripts/options.py.\n"
API_STUB = """from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from bnn_equiv import Channel, Problem, Result, SweepResult
from bnn_equiv.reports.output import Report

Number: TypeAlias = SupportsFloat | None  # 1e3 and NumPy's scalars serve as whole numbers too.
Switch: TypeAlias = bool | np.bool_ | None
Text: TypeAlias = str | None
"""
ALIASES = {r"\b(int|float)\b": "Number", "bool": "Switch", r"\bstr\b(?!])": "Text"}


def row(name: str, field: FieldInfo) -> str:
    if is_switch(field):
        forms = f"`{flag(name)}`, `{flag('no_' + name)}`"
        default = {True: "on", False: "off", None: ""}[field.default]
    else:
        forms, default = f"`{flag(name)}`", "" if field.default in (None, {}) else field.default
    return f"| {forms} | {default} | {field.description} |"


def page() -> str:
    takers, groups = defaultdict(list), defaultdict(list)
    for command, config in COMMANDS.items():
        for name, field in config.offered().items():
            takers[row(name, field)].append(command)
    for line, commands in takers.items():
        groups[", ".join(commands)].append(line)
    header = "| option | default | meaning |", "| --- | --- | --- |"
    ordered = sorted(groups.items(), key=lambda group: -group[0].count(","))
    tables = ["\n".join([f"## {commands}\n", *header, *lines, ""]) for commands, lines in ordered]
    return "\n".join([HEAD, *tables])


def declaration(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return f"*{parameter.name}: Any"
    if parameter.kind is not parameter.KEYWORD_ONLY:
        return f"{parameter.name}: Text | PathLike = None"
    hint = parameter.annotation
    for pattern, alias in ALIASES.items():
        hint = re.sub(pattern, alias, hint)
    if not {*hint.split(" | ")} & {"Any", *ALIASES.values()}:
        hint += " | None"
    return f"{parameter.name}: {hint} = {parameter.default!r}"


def api_stub() -> str:
    """Every option is spelt out, since not all editors complete the keys of an unpacked dict."""
    definitions = []
    for name in bnn_equiv._EXPORTS["api"]:
        signature = inspect.signature(getattr(api, name))
        # Lines break between parameters only.
        words = [declaration(x).replace(" ", "\0") for x in signature.parameters.values()]
        if not words[0].startswith("*"):
            words.insert(int("config" in signature.parameters), "*")
        body = textwrap.indent(textwrap.fill(", ".join(words), 95), "    ").replace("\0", " ")
        definitions.append(f"def {name}(\n{body},\n) -> {signature.return_annotation}: ...\n")
    return "\n".join([STUB + API_STUB, *definitions])


def package_stub() -> str:
    """An import in a stub is public only in the form `x as x`."""
    exports = bnn_equiv._EXPORTS.items()
    lines = [f"from bnn_equiv.{module} import {x} as {x}\n" for module, xs in exports for x in xs]
    return "".join([STUB, *lines, "\n__version__: str\n_IMPORTED: float\n"])


FILES = {
    "docs/options.md": page,
    "bnn_equiv/api.pyi": api_stub,
    "bnn_equiv/__init__.pyi": package_stub,
}

if __name__ == "__main__":
    for file, content in FILES.items():
        (Path(__file__).parent.parent / file).write_text(content(), encoding="utf-8")
