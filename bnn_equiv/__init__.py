"""Measure the gap between a Bayes-optimal neural network and its equivalent GLM.

The exports are lazy: importing the package loads no JAX and changes none of its settings. Type
checkers read them from `__init__.pyi`, which scripts/options.py writes from the table below.
"""

import time
from importlib import import_module
from typing import Any

__version__ = "0.2.0"
_IMPORTED = time.time()
"""Source files that are newer than this may differ from the code that runs."""

_EXPORTS = {
    "api": ["compare", "error", "gep", "problem", "report", "sample", "sweep", "theory", "train"],
    "commands.doctor": ["doctor"],
    "config.errors": ["ConfigError", "SaveError"],
    "model.channels": ["Channel"],
    "model.layers": ["WeightLaw"],
    "problems.numpyro_model": ["numpyro_model"],
    "problems.problem": ["Problem"],
    "records.averaging": ["Estimate"],
    "records.power_law": ["fit_power_law"],
    "reports.plots": [
        *("plot", "plot_curves", "plot_diagnostics", "plot_error", "plot_gap", "plot_gep"),
        *("plot_learners", "plot_learning_curve", "plot_path", "plot_terms", "plot_trace"),
    ],
    "results.folder": ["load"],
    "results.result": ["Result"],
    "results.sweep": ["SweepResult"],
    "sampling.split_hmc": ["split_hmc"],
}
__all__ = sorted(name for names in _EXPORTS.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
