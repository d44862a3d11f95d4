"""Write the page of options and the type stubs from the commands' configs:

scripts/python scripts/options.py
"""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path

from pydantic.fields import FieldInfo

import bnn_equiv
from bnn_equiv import api
from bnn_equiv.cli.main import flag
from bnn_equiv.config.commands import COMMANDS as JOBS
from bnn_equiv.config.commands import ReportConfig, SweepConfig
from bnn_equiv.config.options import Options, is_switch

COMMANDS = {name: job.options for name, job in JOBS.items()}
COMMANDS |= {"sweep": SweepConfig, "report": ReportConfig}
HEAD = """# Options

<!-- Written by scripts/options.py. -->

In Python and TOML, write `_` for `-`. Each switch has a negative, such as `--no-intercept`. \
Brackets narrow a row to some of its section's commands. `sweep` also takes its job's options, and \
`doctor` takes `--device`, `--precision`, `--json` and `--quiet`. \
[The pilot](methods.md#the-pilot) chooses the sampling options that you leave open.
"""
TOPICS = {
    "ModelOptions": "The model",
    "ProblemOptions": "Mismatch",
    "SamplingOptions": "Sampling",
    "StartOptions": "Sampling",
    "StartsConfig": "Sampling",
    "CompareConfig": "Datasets and estimators",
    "OwnDataOptions": "Your data",
    "SampleConfig": "Evidence and predictions",
    "TrainConfig": "Learners",
    "TheoryConfig": "The model",
    "GepConfig": "Gaussian equivalence",
    "SweepConfig": "Sweeps",
    "ReportConfig": "Reports",
    "Options": "Output",
}
"""The options that each of these classes adds stand under its heading."""
HEADER = "| option | default | meaning |", "| --- | --- | --- |"
WORDED_DEFAULT = r"(.*); (?:([^;]*) if not given|(?:by default|if not given) ([^;]*))\."
"""Where a help text ends with its default in words, that goes into the column of defaults."""
STUB = "# Written by scripts/options.py.\n"
API_STUB = """from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from bnn_equiv import Channel, Problem, Result, SweepResult, WeightLaw
from bnn_equiv.reports.output import Report

Number: TypeAlias = SupportsFloat | None  # 1e3 and NumPy's scalars serve as whole numbers too.
Switch: TypeAlias = bool | np.bool_ | None
Text: TypeAlias = str | None
"""
ALIASES = {r"\b(int|float)\b": "Number", "bool": "Switch", r"\bstr\b(?!])": "Text"}


def topic(name: str, config: type[Options]) -> str:
    """An option goes with the first class that declares it."""
    declaring = (x.__name__ for x in reversed(config.__mro__) if name in options_of(x))
    return next(TOPICS[each] for each in declaring if each in TOPICS)


def options_of(kind: type) -> Iterable[str]:
    return kind.by_name() if issubclass(kind, Options) else ()


def cells(name: str, field: FieldInfo) -> tuple[str, str, str]:
    if is_switch(field):
        default = {True: "on", False: "off", None: ""}[field.default]
    else:
        default = "" if field.default in (None, {}) else str(field.default)
    return flag(name), default, field.description or ""


def section(title: str, takers: dict[tuple[str, str, str], list[str]]) -> str:
    """A row names its commands or those that it leaves out, whichever are fewer. One that only adds
    what holds with data also serves the commands that take no data."""
    names = [name for name, *_ in takers]
    for row, longer in permutations([*takers], 2):
        added = longer[2].removeprefix(row[2].removesuffix("."))
        if row[:2] == longer[:2] and added != longer[2] and "with data" in added.lower():
            takers[longer] += takers.pop(row)
    offered = [x for x in COMMANDS if any(x in commands for commands in takers.values())]
    lines = [f"## {title}\n", f"For {', '.join(offered)}.\n", *HEADER]
    for name, default, meaning in sorted(takers, key=lambda row: names.index(row[0])):
        own = [x for x in offered if x in takers[name, default, meaning]]
        others = [x for x in offered if x not in own]
        scope = ", ".join(own) if len(own) <= len(others) + 1 else f"not {' or '.join(others)}"
        if worded := re.fullmatch(WORDED_DEFAULT, meaning):
            meaning, default = f"{worded[1]}.", worded[2] or worded[3]
        lines.append(f"| `{name}`{f' ({scope})' if others else ''} | {default} | {meaning} |")
    return "\n".join([*lines, ""])


def page() -> str:
    topics: dict[str, dict] = {title: defaultdict(list) for title in TOPICS.values()}
    for command, config in COMMANDS.items():
        for name, field in config.offered().items():
            topics[topic(name, config)][cells(name, field)].append(command)
    return "\n".join([HEAD, *(section(*each) for each in topics.items())])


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
