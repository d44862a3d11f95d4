"""The commands as Python functions. scripts/options.py writes their signatures to `api.pyi`."""

import inspect
import keyword
import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from bnn_equiv.config.commands import COMMANDS, JOB_OPTIONS, ReportConfig, SweepConfig
from bnn_equiv.config.model import ProblemConfig
from bnn_equiv.config.options import Options, option
from bnn_equiv.config.resolve import File, resolve
from bnn_equiv.config.sweep import read_request

if TYPE_CHECKING:
    from bnn_equiv.problems.problem import Problem
    from bnn_equiv.reports.output import Report
    from bnn_equiv.results.result import Result
    from bnn_equiv.results.sweep import SweepResult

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
    If an option is unknown or its value is bad. An option that is None counts as not given.

Examples"""


def _takes(*configs: Mapping[str, FieldInfo]) -> Callable[[Any], Any]:
    """Show these options in place of a function's `**options`, and before its docstring's example.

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
        function.__doc__ = (inspect.getdoc(function) or "").replace("Examples", sections)
        return function

    return decorate


def _hint(field: FieldInfo) -> str:
    """Give the string among the field's annotations, or else the name of its type."""
    parts = [*_leaves(field.annotation), *field.metadata]
    return next((x for x in parts if isinstance(x, str)), None) or parts[0].__name__


def _leaves(annotation: Any) -> list[Any]:
    return [x for each in get_args(annotation) for x in _leaves(each)] or [annotation]


@_takes({k: x for k, x in ProblemConfig.by_name().items() if k not in Options.by_name()})
def problem(**options: Any) -> "Problem":
    """Make a learning problem, from which to draw datasets and build posteriors.

    Examples
    --------
    >>> task = problem(d=16, alpha=2, readout="tanh")
    >>> data, teacher = task.draw(jax.random.key(0))
    >>> posterior = task.posterior(data)
    """
    from bnn_equiv.problems import building

    return building.problem(**options)


def _function(name: str) -> Callable[..., "Result"]:
    """Make the function of a command in the registry."""
    command = COMMANDS[name]

    def run(config: File = None, **options: Any) -> "Result":
        return command.run(resolve(config, options, command.options))

    summary = textwrap.fill(f"{command.help} Check the result's `status`.", 80)
    run.__name__ = run.__qualname__ = name
    run.__doc__ = f"{summary}\n\nExamples\n--------\n>>> {command.example}"
    return _takes(command.options.offered())(run)


compare, error, sample = _function("compare"), _function("error"), _function("sample")
theory, train, gep = _function("theory"), _function("train"), _function("gep")


class _Tables(BaseModel):
    """In Python, the tables of a sweep's file are options too. `read_request` checks them."""

    grid: Annotated[Any, "Mapping"] = option(None, "A list of values for each option to vary.")
    points: Annotated[Any, "Iterable[Mapping]"] = option(None, "Settings to run the grid at.")
    slurm: Annotated[Any, "Mapping"] = option(None, "True or Slurm's options, to submit to it.")


@_takes(_Tables.model_fields, SweepConfig.by_name(), *JOB_OPTIONS)
def sweep(config: File = None, **options: Any) -> "SweepResult":
    """Run a command at every point of a grid, here or on Slurm.

    The options from `d` on go to the job, whose own function says which it takes. Every point is
    checked before any runs, and a second call runs what is missing. Check the result's `status`.

    Examples
    --------
    >>> study = sweep(grid={"d": [8, 16, 32]}, alpha=2, datasets=200, out="results/sizes")
    """
    from bnn_equiv.sweeps.command import run_sweep

    return run_sweep(read_request(config, options))


@_takes(ReportConfig.by_name())
def report(*results: Any, **options: Any) -> "Report":
    """Make figures and tables from results. Nothing is sampled, and none of your code is imported.

    Examples
    --------
    >>> fits = report("results/sizes", figure="gap", out="gap.pdf").fits
    """
    from bnn_equiv.reports import output

    return output.report(*results, **options)
