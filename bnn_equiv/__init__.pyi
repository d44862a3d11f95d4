# Written by scripts/options.py.
from bnn_equiv.api import compare, error, gep, report, sample, sweep, theory, train
from bnn_equiv.commands.doctor import doctor
from bnn_equiv.config.errors import ConfigError, SaveError
from bnn_equiv.model.channels import Channel
from bnn_equiv.problems.numpyro_model import numpyro_model
from bnn_equiv.records.averaging import Estimate
from bnn_equiv.records.power_law import fit_power_law
from bnn_equiv.reports.diagnostics import plot_diagnostics
from bnn_equiv.reports.error import plot_error
from bnn_equiv.reports.gap import plot_gap
from bnn_equiv.reports.gep import plot_gep
from bnn_equiv.reports.learners import plot_curves, plot_learners
from bnn_equiv.reports.path import plot_path, plot_terms
from bnn_equiv.results.folder import load
from bnn_equiv.results.result import Result
from bnn_equiv.results.sweep_result import SweepResult

__version__: str
__all__ = ['Channel', 'ConfigError', 'Estimate', 'Result', 'SaveError', 'SweepResult', 'compare',
    'doctor', 'error', 'fit_power_law', 'gep', 'load', 'numpyro_model', 'plot_curves',
    'plot_diagnostics', 'plot_error', 'plot_gap', 'plot_gep', 'plot_learners', 'plot_path',
    'plot_terms', 'report', 'sample', 'sweep', 'theory', 'train']
