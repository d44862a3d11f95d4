"""Problems and shortcuts that several test files share. A shared shape is compiled once."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest

from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.execution.sampler import ChainJob, Sampler
from bnn_equiv.model.network import Model
from bnn_equiv.problems.building import build_problem, sized
from bnn_equiv.problems.cases import NETWORK, DatasetStream

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "data" / "format_1"
PLAIN = {"prior_variance": 1, "bias_variance": 0, "readout": "identity", "standardize": False}
"""With a number for the noise, these give a table the theorem's network."""
TINY = {"d": 2, "p": 3, "n": 3, "noise": 0.3, "quiet": True}
NEWER_SCORES = {"test_gibbs_error", "test_bias", "test_variance", "test_log_likelihood"}
"""The first release's `sample` had none of these."""
TINY_FLAGS = ["--d", "2", "--p", "3", "--n", "3", "--noise", "0.3"]


def thorough(*values):
    """A test's parameters that only --thorough runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


@contextmanager
def compilations():
    """The names of the programs that any thread compiles meanwhile."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def make_model(**options):
    return Model.from_config(resolve(None, options))


def exhaustive(cases, *longest):
    """The names of the cases, of which CI leaves out the longest."""
    return [pytest.param(x, marks=[pytest.mark.exhaustive] * (x in longest)) for x in cases]


def make_problem(**options):
    return build_problem(sized(resolve(None, options)), None)


def make_sampler(**options):
    sampler = Sampler(*set_up(resolve(None, options, ErrorConfig)))
    sampler.executor.compile()
    return sampler


def sample_at(sampler, schedule, *, datasets, step_size, t=0.0):
    """Chains on the first datasets, at a t of the caller's choice."""
    stage, model = NETWORK, sampler.problem.student
    cases = DatasetStream(0).cases(model, stage, np.arange(datasets), step_size)
    return sampler.sample({0: ChainJob(cases._replace(t=np.full(datasets, t)), schedule)})[0]


def run_python(code):
    """In a fresh process; returns what it printed."""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
