"""The commands as Python functions. scripts/options.py writes their signatures to `api.pyi`."""

import inspect
import keyword
import textwrap
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, get_args

from pydantic.fields import FieldInfo

from bnn_equiv.config.commands import COMMANDS, ReportConfig
from bnn_equiv.config.model import ProblemConfig
from bnn_equiv.config.options import Options
from bnn_equiv.config.resolve import File, resolve
from bnn_equiv.config.sweep import JOB_OPTIONS, SweepConfig, SweepTables

if TYPE_CHECKING:
    from bnn_equiv.problems.problem import Problem
    from bnn_equiv.reports.output import Report
    from bnn_equiv.results.result import Result
    from bnn_equiv.results.sweep import SweepResult

_OPTIONS = {name: command.options.offered() for name, command in COMMANDS.items()}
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


def _takes(*configs: Mapping[str, FieldInfo]) -> Callable[[Any], Any]:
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


@_takes({k: x for k, x in ProblemConfig.by_name().items() if k not in Options.by_name()})
def problem(**options: Any) -> "Problem":
    """Make a learning problem, from which to draw datasets and build posteriors.

    {parameters}

    Examples
    --------
    >>> task = problem(d=16, alpha=2, readout="tanh")
    >>> data, teacher = task.draw(jax.random.key(0))
    >>> posterior = task.posterior(data)
    """
    from bnn_equiv.problems import building

    return building.problem(**options)


@_takes(_OPTIONS["compare"])
def compare(config: File = None, **options: Any) -> "Result":
    """Measure how far a Bayes-optimal network is from its equivalent GLM.

    The result has the Bayes error, free entropy and mutual information of both, their gaps with
    standard errors, the path in t, and the theory beside them. Check its `status`.

    {parameters}

    Examples
    --------
    >>> result = compare(d=16, alpha=2, noise=0.1, target_rel_se=0.02)
    >>> gap = result.estimates["error_gap"]
    """
    return _run("compare", config, options)


@_takes(_OPTIONS["error"])
def error(config: File = None, **options: Any) -> "Result":
    """Measure the Bayes errors of the network and its GLM alone. Check the result's `status`.

    {parameters}

    Examples
    --------
    >>> gap = error(d=4, readout="probit", datasets=64).estimates["error_gap"]
    """
    return _run("error", config, options)


@_takes(_OPTIONS["sample"])
def sample(config: File = None, **options: Any) -> "Result":
    """Sample the network's posterior on one dataset, for predictions, evidences and draws.

    `data` and `predict` are files, DataFrames or arrays. Check the result's `status`.

    {parameters}

    Examples
    --------
    >>> fit = sample(data="train.csv", predict="test.csv")
    """
    return _run("sample", config, options)


@_takes(_OPTIONS["theory"])
def theory(config: File = None, **options: Any) -> "Result":
    """Compute the limit of large n and d at a fixed α = n/d. Nothing is sampled.

    The result has the overlap, Bayes error, free entropy and mutual information of a network's
    equivalent GLM, or of another `model`. Check its `status`.

    {parameters}

    Examples
    --------
    >>> wrong = theory(alpha=2, readout="probit").theory["misclassification"]
    >>> curve = theory(alpha=[0.5, 1, 2, 4], model="committee").records
    """
    return _run("theory", config, options)


@_takes(_OPTIONS["train"])
def train(config: File = None, **options: Any) -> "Result":
    """Measure how far practical learners are from the Bayes error, on the same datasets.

    A method of your own is a function from (X, y) to a function from new inputs to predictions.

    {parameters}

    Examples
    --------
    >>> excess = train(d=40, method=["ridge", "ntk", "sgd"]).estimates["sgd_excess"]
    """
    return _run("train", config, options)


@_takes(_OPTIONS["gep"])
def gep(config: File = None, **options: Any) -> "Result":
    """Measure the Gaussian equivalence principle directly. Nothing is learnt.

    The result has the distance between the law of a network's pre-output and that of its Gaussian
    stand-in, and the errors of the proof's three approximations.

    {parameters}

    Examples
    --------
    >>> distance = gep(d=64, p=16).estimates["remainder_distance"]
    """
    return _run("gep", config, options)


@_takes(SweepTables.model_fields, SweepConfig.by_name(), *JOB_OPTIONS)
def sweep(config: File = None, **options: Any) -> "SweepResult":
    """Run a command at every point of a grid, here or on Slurm.

    The options from `d` on go to the job, whose own function says which it takes. Every point is
    checked before any runs, and a second call runs what is missing. Check the result's `status`.

    {parameters}

    Examples
    --------
    >>> study = sweep(grid={"d": [8, 16, 32]}, alpha=2, datasets=200, out="results/sizes")
    """
    from bnn_equiv.sweeps import command

    return command.sweep(config, **options)


@_takes(ReportConfig.by_name())
def report(*results: Any, **options: Any) -> "Report":
    """Make figures and tables from results. Nothing is sampled, and none of your code is imported.

    {parameters}

    Examples
    --------
    >>> fits = report("results/sizes", figure="gap", out="gap.pdf").fits
    """
    from bnn_equiv.reports import output

    return output.report(*results, **options)


def _run(name: str, file: File, options: dict[str, Any]) -> "Result":
    command = COMMANDS[name]
    return command.run(resolve(file, options, command.options))
