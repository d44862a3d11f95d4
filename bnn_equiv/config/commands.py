"""The registry of commands, and their signatures as Python functions. The command line, sweeps
and the page of options all read it.
"""

import inspect
import keyword
import os
import textwrap
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

from pydantic.fields import FieldInfo

from bnn_equiv.config.options import Options
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import CompareConfig, StartsConfig
from bnn_equiv.config.theory import GepConfig, TheoryConfig
from bnn_equiv.config.train import TrainConfig

if TYPE_CHECKING:
    from bnn_equiv.results.result import Result


_first_process: list[int] = []
"""The id of the process of the first compiled run. A fork copies this, but not JAX's threads."""


class Command(NamedTuple):
    options: type[Options]
    module: str
    """It has `run(config)` and `vet(config, loader)`. It is imported only when it is needed, since
    start-up is much of a short run."""
    help: str
    compiles: bool = True
    """Whether it has compiled programs that are worth keeping between runs."""
    splits: bool = False
    """Whether its datasets can be run in parts, whose records `run` then takes as a head start."""

    def run(self, config: Any, *head_start: Any) -> "Result":
        if self.compiles and not _first_process:
            _first_process.append(os.getpid())
        if _first_process not in ([], [os.getpid()]):
            raise RuntimeError(
                "JAX would hang in this process, which was forked after a run. Spawn your workers "
                'instead: multiprocessing.get_context("spawn").Pool()'
            )
        return import_module(self.module).run(config, *head_start)

    def vet(self, config: Any, loader: Any) -> dict[str, list[float]]:
        """Refuse what `run` would refuse, and fingerprint the user's functions and files."""
        return import_module(self.module).vet(config, loader)


_PILOT = "in about a minute at most. A pilot chooses the sampling options that are not given."
_GAPS = f"With no limit given, it aims for 5% of each gap, {_PILOT}"

COMMANDS = {
    "compare": Command(
        CompareConfig,
        "bnn_equiv.commands.compare",
        f"Measure the gaps in error, free entropy and mutual information.\n\n{_GAPS}",
        splits=True,
    ),
    "error": Command(
        StartsConfig,
        "bnn_equiv.commands.compare",
        f"Measure the Bayes errors alone.\n\n{_GAPS}",
        splits=True,
    ),
    "sample": Command(
        SampleConfig,
        "bnn_equiv.commands.sample.command",
        "Predict from the posterior of one dataset, and weigh its evidence.\n\n"
        f"With no limit given, it aims for both default targets, {_PILOT}",
    ),
    "theory": Command(
        TheoryConfig,
        "bnn_equiv.commands.theory",
        "Compute the limit formulas, with no sampling.",
        compiles=False,
    ),
    "train": Command(
        TrainConfig,
        "bnn_equiv.commands.train.command",
        "Measure how far practical learners are from the Bayes error, on your data or a teacher's.",
    ),
    "gep": Command(
        GepConfig,
        "bnn_equiv.commands.gep",
        "Measure how far a network's pre-output is from its Gaussian stand-in.",
    ),
}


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
