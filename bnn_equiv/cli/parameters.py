"""The command line's options are made from a config's, which validates them."""

from collections.abc import Mapping
from typing import Any

import click
from pydantic.fields import FieldInfo

from bnn_equiv.cli.outcome import flag


def options(fields: Mapping[str, FieldInfo], *, hidden: bool = False) -> list[click.Parameter]:
    found: list[click.Parameter] = []
    for name, field in fields.items():
        text, default = field.description or "", field.default
        if isinstance(default, bool):
            forms = f"{flag(name)}/{flag('no_' + name)}"
            found.append(click.Option([forms, name], default=None, help=text, hidden=hidden))
        else:
            text += "" if default in (None, {}) else f"  [default: {default}]"
            more: dict[str, Any] = {"multiple": name in ("observables", "method"), "hidden": hidden}
            found.append(click.Option([flag(name)], metavar="X", help=text, **more))
    return found


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in ((), None)}
