import gc
import os

import jax
import matplotlib
import pytest

import bnn_equiv
from bnn_equiv.execution import hardware
from bnn_equiv.execution.compiler import MOST_MAPPINGS, make_room
from tests.helpers import STORED

matplotlib.use("agg")
os.environ["BNN_EQUIV_CACHE"] = "off"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"  # For the processes that tests start.
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes millions of objects, and the default would scan them all far too often.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow tests")
    parser.addoption("--exhaustive", action="store_true", help="also run those too long for CI")


def pytest_collection_modifyitems(config, items):
    tiers = [] if config.getoption("thorough") else ["thorough"]
    for tier in [] if config.getoption("exhaustive") else ["exhaustive", *tiers]:
        for item in items:
            if item.get_closest_marker(tier):
                item.add_marker(pytest.mark.skip(reason=f"slow; run with --{tier}"))


@pytest.fixture(autouse=True, scope="module")
def room():
    """Programs are dropped between files, so that no test that counts them meets it."""
    make_room(MOST_MAPPINGS // 4)


@pytest.fixture
def float64():
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def own_records_only(monkeypatch):
    """The pilot makes no records, which is quicker and gives a short run a narrower error bar."""
    monkeypatch.setattr("bnn_equiv.pilot.planning.SPREAD_DATASETS", (1, 0))


@pytest.fixture
def as_accelerator(monkeypatch):
    """Calling it makes the CPU run as a card with so much memory would."""

    def switch(memory=4e9):
        monkeypatch.setattr(hardware, "accelerates", lambda _: True)
        monkeypatch.setattr(hardware, "device_memory", lambda _: int(memory))
        monkeypatch.setattr("bnn_equiv.execution.resources.CASES_A_CARD", int(memory / 8e7))

    return switch


@pytest.fixture
def stored():
    """A small result that the first release wrote."""
    return bnn_equiv.load(STORED)
