"""Measure the gap between a Bayes-optimal neural network and its equivalent GLM.

The exports are lazy: importing the package loads no JAX and changes none of its settings.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Channel",
    "ConfigError",
    "Result",
    "SaveError",
    "SweepResult",
    "compare",
    "doctor",
    "error",
    "fit_power_law",
    "gep",
    "load",
    "numpyro_model",
    "plot_curves",
    "plot_diagnostics",
    "plot_error",
    "plot_gap",
    "plot_gep",
    "plot_learners",
    "plot_path",
    "plot_terms",
    "report",
    "sample",
    "sweep",
    "theory",
    "train",
]

if TYPE_CHECKING:
    from bnn_equiv.api import compare, error, gep, sample, theory, train
    from bnn_equiv.commands.doctor import doctor
    from bnn_equiv.config.errors import ConfigError, SaveError
    from bnn_equiv.model.channels import Channel
    from bnn_equiv.problems.numpyro_model import numpyro_model
    from bnn_equiv.records.power_law import fit_power_law
    from bnn_equiv.reports.command import report
    from bnn_equiv.reports.diagnostics import plot_diagnostics
    from bnn_equiv.reports.error import plot_error
    from bnn_equiv.reports.gap import plot_gap
    from bnn_equiv.reports.gep import plot_gep
    from bnn_equiv.reports.learners import plot_curves, plot_learners
    from bnn_equiv.reports.path import plot_path, plot_terms
    from bnn_equiv.results.folder import load
    from bnn_equiv.results.result import Result
    from bnn_equiv.results.sweep_result import SweepResult
    from bnn_equiv.sweeps.command import sweep

_HOMES = {
    "Channel": "model.channels",
    "ConfigError": "config.errors",
    "Result": "results.result",
    "SaveError": "config.errors",
    "SweepResult": "results.sweep_result",
    "compare": "api",
    "doctor": "commands.doctor",
    "error": "api",
    "fit_power_law": "records.power_law",
    "gep": "api",
    "load": "results.folder",
    "numpyro_model": "problems.numpyro_model",
    "plot_curves": "reports.learners",
    "plot_diagnostics": "reports.diagnostics",
    "plot_error": "reports.error",
    "plot_gap": "reports.gap",
    "plot_gep": "reports.gep",
    "plot_learners": "reports.learners",
    "plot_path": "reports.path",
    "plot_terms": "reports.path",
    "report": "reports.command",
    "sample": "api",
    "sweep": "sweeps.command",
    "theory": "api",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
