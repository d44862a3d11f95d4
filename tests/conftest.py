import gc
import os

import jax
import matplotlib
import pytest

import bnn_equiv
from tests.helpers import STORED

matplotlib.use("agg")
os.environ["BNN_EQUIV_CACHE"] = "off"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"  # For the processes that tests start.
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes millions of objects, and the default would scan them all far too often.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slowest tests")


def pytest_collection_modifyitems(config, items):
    for item in [] if config.getoption("thorough") else items:
        if item.get_closest_marker("thorough"):
            item.add_marker(pytest.mark.skip(reason="slow; run with --thorough"))


@pytest.fixture
def float64():
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def stored():
    """A small result that the first release wrote."""
    return bnn_equiv.load(STORED)
