import gc
import os

import jax
import matplotlib
import pytest

import bnn_equiv
from bnn_equiv.execution import hardware
from bnn_equiv.numerics.programs import MOST_MAPPINGS, make_room
from tests.helpers import STORED

SLICES = 12
"""The exhaustive tests are dealt out among so many slices, of which CI takes one."""

matplotlib.use("agg")
os.environ["BNN_EQUIV_CACHE"] = "off"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"  # For the processes that tests start.
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes millions of objects, and the default would scan them all far too often.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slow tests")
    parser.addoption("--exhaustive", action="store_true", help="also run those too long for CI")
    parser.addoption("--slice", metavar="COMMIT", help="also run this hash's share of the latter")


def pytest_collection_modifyitems(config, items):
    longest = sorted(
        (x for x in items if x.get_closest_marker("exhaustive")), key=lambda x: x.nodeid
    )
    commit, whole = config.getoption("slice"), config.getoption("exhaustive")
    sliced = [x for x in longest if x.get_closest_marker("exhaustive").kwargs.get("sliced", True)]
    chosen = sliced[int(commit, 16) % SLICES :: SLICES] if commit else []
    for item in [] if whole else items:
        if item in longest and item not in chosen:
            item.add_marker(pytest.mark.skip(reason="slow; run with --exhaustive"))
        elif item.get_closest_marker("thorough") and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip(reason="slow; run with --thorough"))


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
