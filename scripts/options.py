"""Write docs/options.md from the commands' configs: scripts/python scripts/options.py"""

from collections import defaultdict
from pathlib import Path

from pydantic.fields import FieldInfo

from bnn_equiv.cli.outcome import flag
from bnn_equiv.config.commands import COMMANDS as JOBS
from bnn_equiv.config.report import ReportConfig
from bnn_equiv.config.sweep import SweepConfig

COMMANDS = {name: job.options for name, job in JOBS.items()}
COMMANDS |= {"sweep": SweepConfig, "report": ReportConfig}
HEAD = """# Options

<!-- Written by scripts/options.py. -->

Every option, under the commands that take it. In Python and in TOML, write `_` for `-`. \
[Usage](usage.md) and each command's page say more. `sweep` also takes the options of its job, \
and `doctor` takes `--device`, `--precision`, `--json` and `--quiet`.
"""


def row(name: str, field: FieldInfo) -> str:
    if isinstance(field.default, bool):
        forms, default = f"`{flag(name)}`, `{flag('no_' + name)}`", "on" if field.default else "off"
    else:
        forms, default = f"`{flag(name)}`", "" if field.default in (None, {}) else field.default
    return f"| {forms} | {default} | {field.description} |"


def page() -> str:
    takers, groups = defaultdict(list), defaultdict(list)
    for command, config in COMMANDS.items():
        for name, field in config.by_name().items():
            takers[row(name, field)].append(command)
    for line, commands in takers.items():
        groups[", ".join(commands)].append(line)
    header = "| option | default | meaning |", "| --- | --- | --- |"
    ordered = sorted(groups.items(), key=lambda group: -group[0].count(","))
    tables = ["\n".join([f"## {commands}\n", *header, *lines, ""]) for commands, lines in ordered]
    return "\n".join([HEAD, *tables])


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "options.md").write_text(page(), encoding="utf-8")
