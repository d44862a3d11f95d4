"""The pilot's rules against closed forms, and a long run that mends its own plan."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

import bnn_equiv
from bnn_equiv.diagnostics.checks import last_review
from bnn_equiv.pilot.tuner import DualAveraging
from bnn_equiv.runs.budget import Rounds
from bnn_equiv.sampling.schedule import Temperatures, Tuning
from tests.helpers import TINY

AIM = 0.57


def adapted(acceptance):
    search = DualAveraging(1)
    while not search.settled:
        search.update(AIM - acceptance(search.steps))
    return search


@pytest.mark.parametrize("needed", [2.5, 3, 7, 50, 700])
def test_dual_averaging_finds_the_steps_of_a_gaussian_in_many_dimensions(needed):
    """Leapfrog then accepts with the chance 2Φ(−c h²) (Beskos et al. 2013)."""
    search = adapted(lambda steps: 2 * ndtr(ndtri(AIM / 2) * (needed / steps) ** 2))
    assert search.final() == pytest.approx(needed, rel=0.15)
    assert search.trials <= math.log2(needed) + 6


def test_dual_averaging_ends_on_the_stable_side_of_an_edge():
    for edge in np.exp(np.random.default_rng(0).uniform(1, 6, 200)):
        found = adapted(lambda steps, edge=edge: 0.9 * (steps >= edge)).final()
        assert edge <= found < 1.6 * edge


def test_dual_averaging_stops_at_its_bounds():
    assert (adapted(lambda _: 1.0).final(), adapted(lambda _: 0.0).final()) == (1, 1024)


@pytest.mark.parametrize("factor", [0.5, 0.1, 0.01])
def test_a_shortened_chain_costs_about_that_share_and_keeps_what_the_user_fixed(factor):
    tempered = Temperatures((200, 400), (10, 40), 1.5)
    whole = Tuning(0.01, 100, 16, 40, 0, 4.0, resolved=True, tempered=tempered)
    short = whole.shortened(factor, ())
    assert factor / 2 <= short.schedule().all_steps / whole.schedule().all_steps <= 2 * factor
    assert short.resolved == (short.tempered == tempered)
    assert not replace(whole, temperatures=tempered).shortened(factor, ("draws",)).resolved
    assert whole.shortened(factor, ("draws", "warmup")).schedule() == whole.schedule()


@pytest.mark.parametrize(("batch", "workers"), [(1, 2), (19, 2), (32, 8)])
def test_rounds_end_at_every_review_whatever_the_machine(batch, workers):
    rounds, ends = Rounds(batch, max(batch, 2), batch * workers, 7 * batch * workers), [0]
    while ends[-1] < 1024:
        ends.append(rounds.around(ends[-1])[1])
    assert set(map(last_review, ends)) == {0, 128, 256, 512, 1024} <= set(ends)


def test_a_step_that_stalls_is_halved_for_later_datasets_and_an_extension_does_the_same(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(DualAveraging, "final", lambda _: 1)  # With its margin, that is 2 steps.
    options = TINY | {"noise": 0.05}
    direct = bnn_equiv.error(**options, datasets=256)
    (mend,) = direct.plan["mended"]
    assert (mend["datasets"], mend["stages"]["network"]["leapfrog_steps"]) == (128, 4)
    (column,) = direct.records.filter(regex="network.*acceptance")
    before, after = np.split(direct.records[column].to_numpy(), 2)
    assert after.mean() > before.mean() + 5 * before.std() / 8
    for datasets in 100, 150, 256:
        extended = bnn_equiv.error(**options, datasets=datasets, out=tmp_path)
    pd.testing.assert_frame_equal(extended.records, direct.records, rtol=1e-12)
    assert "mended" not in bnn_equiv.error(**options, datasets=256, step_size=math.pi / 4).plan


@pytest.mark.thorough
@pytest.mark.exhaustive
def test_a_long_run_with_a_few_stiff_datasets_is_ok():
    model = {"d": 6, "n": 12, "activation": "linear", "student_model": "glm", "noise": 0.05}
    result = bnn_equiv.error(**model, teacher_noise=0.4, bayes=False, datasets=4096, quiet=True)
    assert result.status == "ok"


@pytest.mark.thorough
def test_a_long_run_lengthens_chains_that_are_too_short_for_its_precision():
    model = {"d": 3, "p": 3, "n": 4, "noise": 0.25, "activation": "relu"}
    result = bnn_equiv.compare(**model, estimator="surrogate", datasets=2176, quiet=True)
    assert result.status == "ok"


@pytest.mark.thorough
def test_a_stored_run_keeps_an_estimator_that_auto_no_longer_takes(monkeypatch, tmp_path):
    first = bnn_equiv.error(**TINY, datasets=4, out=tmp_path)
    monkeypatch.setattr("bnn_equiv.estimators.gp.GaussianProcess.suits", lambda _: False)
    extended = bnn_equiv.error(**TINY, datasets=8, out=tmp_path)
    assert (first.plan["estimator"], extended.plan["estimator"]) == ("gp", "gp")
    assert len(extended.records) == 8
