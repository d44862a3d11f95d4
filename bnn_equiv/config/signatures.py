"""The Python functions' signatures and lists of parameters, made from their configs."""

import inspect
import keyword
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, get_args

from pydantic.fields import FieldInfo

_POSITIONAL = {
    "config": "config : str | PathLike\n    A TOML file of options. Those given here win over it.",
    "results": "*results : Result | str | PathLike\n    Results, sweeps, or their folders.",
}
_SECTIONS = """Parameters
----------
{}

Raises
------
ConfigError
    If an option is unknown or its value is bad. An option that is None counts as not given."""


def takes(*configs: Mapping[str, FieldInfo]) -> Callable[[Any], Any]:
    """Show these options in place of a function's `**options` and its docstring's `{parameters}`.

    An option of several configs has the first one's description and default, and all their types.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        *parameters, _ = signature.parameters.values()
        entries = [_POSITIONAL[each.name] for each in parameters]
        for name in dict.fromkeys(name for config in configs for name in config):
            first, *_ = fields = [config[name] for config in configs if name in config]
            hint = " | ".join(dict.fromkeys(x for each in fields for x in _hint(each).split(" | ")))
            defaults = {f"{name}_" if keyword.iskeyword(name) else name: first.default}
            if "bool" in hint:
                defaults[f"no_{name}"] = None
            parameters += [
                inspect.Parameter(k, inspect.Parameter.KEYWORD_ONLY, default=x, annotation=hint)
                for k, x in defaults.items()
            ]
            text = textwrap.indent(textwrap.fill(first.description or "", 76), "    ")
            entries.append(f"{', '.join(defaults)} : {hint}\n{text}")
        function.__signature__ = signature.replace(parameters=parameters)
        sections = _SECTIONS.format("\n".join(entries))
        function.__doc__ = (inspect.getdoc(function) or "").replace("{parameters}", sections)
        return function

    return decorate


def _hint(field: FieldInfo) -> str:
    """Give the string among the field's annotations, or else the name of its type."""
    parts = [*_leaves(field.annotation), *field.metadata]
    return next((x for x in parts if isinstance(x, str)), None) or parts[0].__name__


def _leaves(annotation: Any) -> list[Any]:
    return [x for each in get_args(annotation) for x in _leaves(each)] or [annotation]
