# Written by scripts/options.py.
from bnn_equiv.api import compare as compare
from bnn_equiv.api import error as error
from bnn_equiv.api import gep as gep
from bnn_equiv.api import problem as problem
from bnn_equiv.api import report as report
from bnn_equiv.api import sample as sample
from bnn_equiv.api import sweep as sweep
from bnn_equiv.api import theory as theory
from bnn_equiv.api import train as train
from bnn_equiv.commands.doctor import doctor as doctor
from bnn_equiv.config.errors import ConfigError as ConfigError
from bnn_equiv.config.errors import SaveError as SaveError
from bnn_equiv.model.channels import Channel as Channel
from bnn_equiv.model.layers import WeightLaw as WeightLaw
from bnn_equiv.problems.numpyro_model import numpyro_model as numpyro_model
from bnn_equiv.problems.problem import Problem as Problem
from bnn_equiv.records.averaging import Estimate as Estimate
from bnn_equiv.records.power_law import fit_power_law as fit_power_law
from bnn_equiv.reports.plots import plot as plot
from bnn_equiv.reports.plots import plot_curves as plot_curves
from bnn_equiv.reports.plots import plot_diagnostics as plot_diagnostics
from bnn_equiv.reports.plots import plot_error as plot_error
from bnn_equiv.reports.plots import plot_gap as plot_gap
from bnn_equiv.reports.plots import plot_gep as plot_gep
from bnn_equiv.reports.plots import plot_learners as plot_learners
from bnn_equiv.reports.plots import plot_learning_curve as plot_learning_curve
from bnn_equiv.reports.plots import plot_path as plot_path
from bnn_equiv.reports.plots import plot_terms as plot_terms
from bnn_equiv.reports.plots import plot_trace as plot_trace
from bnn_equiv.results.folder import load as load
from bnn_equiv.results.result import Result as Result
from bnn_equiv.results.sweep import SweepResult as SweepResult
from bnn_equiv.sampling.split_hmc import split_hmc as split_hmc

__version__: str
_IMPORTED: float
