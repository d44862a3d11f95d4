"""An accelerator's way of running, on the CPU and beside the CPU's own."""

import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from benchmarks.cuda import as_on_a_card
from bnn_equiv.commands.sample import annealing
from bnn_equiv.commands.sample.chains import Thinned
from bnn_equiv.config.resolve import resolve
from bnn_equiv.estimators import prediction
from bnn_equiv.execution.hardware import Hardware
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.results.checkpoint import read_checkpoint
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock
from bnn_equiv.sampling.schedule import Temperatures
from tests.helpers import TINY
from tests.oracles import Known, assert_agrees

RUN = TINY | {"precision": "float64", "datasets": 10}
LADDER = Temperatures((2, 3), (1, 2), 1.5)


@pytest.mark.parametrize(
    ("accelerated", "seconds", "saved"), [(True, 299, 0), (True, 301, 1), (False, 1, 1)]
)
def test_a_routine_checkpoint_has_an_accelerators_chains_only_when_much_is_at_stake(
    tmp_path, monkeypatch, accelerated, seconds, saved
):
    now, clock = [0.0], SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr("bnn_equiv.runs.context.time", clock)
    config = resolve(None, {"out": str(tmp_path), "checkpoint_every": 1, "quiet": True})
    card = SimpleNamespace(platform="gpu" if accelerated else "cpu")
    with running("compare", config, {}, Clock()) as run:
        run.compile(Mock(hardware=Hardware((card,), "float32"), programs={}))
        now[0] = 1000
        run.settle(plan={})
        run.journal["batch"], now[0] = {"chains": np.zeros(9)}, 1000 + seconds
        run.poll()
    assert len(read_checkpoint(tmp_path).state["journal"]) == saved


def test_a_stored_draw_keeps_no_larger_array_alive():
    draws, joined = Thinned(4), np.zeros((8, 1000))
    draws.add(0, {"loss": joined[:, 0]})
    alive = weakref.ref(joined)
    del joined
    assert alive() is None
    assert draws.stacked()["loss"].shape == (8, 1)


def test_an_annealing_round_that_would_be_late_is_shortened_and_not_dropped(monkeypatch):
    estimator, resources = as_on_a_card({"d": 32})
    sampler, rng, used = Sampler(estimator, resources), np.random.default_rng(0), []

    def sample(jobs):
        used.extend(len(job.cases.t) for job in jobs.values())
        return dict.fromkeys(
            jobs, Mock(weights=rng.normal(size=2 * used[-1]), **{"summary.last": {}})
        )

    sampler.sample, sampler.seconds = sample, lambda work: sum(cases for _, cases in work)
    sampler.executor.compile = Mock()
    monkeypatch.setattr(annealing, "log_weights", lambda replicas: replicas.weights)
    timed = Mock(state={}), lambda _, seconds: sum(used) + seconds <= 100
    annealer = annealing.Annealer(sampler, resolve(None, {}), annealing.FORWARD, *timed)
    annealed = annealer.run(LADDER, 1e-3)
    assert 80 <= len(annealed.forward) / 2 <= 100
    assert len(used) < 8


@pytest.mark.thorough
def test_compare_gives_the_records_of_the_cpu(as_accelerator):
    expected = bnn_equiv.compare(**RUN)
    as_accelerator(memory=5e8)
    found = bnn_equiv.compare(**RUN)
    pd.testing.assert_frame_equal(found.records, expected.records, rtol=1e-6, atol=1e-8)


@pytest.mark.thorough
def test_train_gives_the_records_of_the_cpu(as_accelerator):
    options = RUN | {"method": "ridge", "bayes": True}
    expected = bnn_equiv.train(**options)
    as_accelerator(memory=4e8)
    found = bnn_equiv.train(**options)
    pd.testing.assert_frame_equal(found.records, expected.records, rtol=1e-6, atol=1e-8)


@pytest.mark.thorough
def test_sample_anneals_in_fewer_rounds_and_predicts_on_the_device(as_accelerator, monkeypatch):
    rounds, kinds, sample, moments = [], set(), Sampler.sample, prediction.AtRows.__call__

    def run():
        rounds.clear()
        kinds.clear()
        options = {"precision": "float64", "draws": 40, "target_se": 0.02, "keep_weights": 8}
        return bnn_equiv.sample(**TINY, **options), len(rounds)

    def watched(program, networks):
        kinds.add(isinstance(networks["W"], jax.Array))
        return moments(program, networks)

    monkeypatch.setattr(Sampler, "sample", lambda *given: rounds.append(1) or sample(*given))
    monkeypatch.setattr(prediction.AtRows, "__call__", watched)
    expected, many = run()
    as_accelerator()
    found, few = run()
    assert few < many
    assert kinds == {True}
    assert found.plan["annealing_runs"] == expected.plan["annealing_runs"]
    for name, estimate in expected.estimates.items():
        ours = found.estimates[name]
        assert (ours.value, ours.se) == pytest.approx((estimate.value, estimate.se), rel=1e-6)
    np.testing.assert_allclose(found.draws["weights"]["W"], expected.draws["weights"]["W"], 1e-6)


@pytest.mark.exhaustive
def test_sampled_variances_give_the_answers_of_the_cpu(as_accelerator):
    x = np.random.default_rng(0).normal(size=(12, 3))
    options = {"data": (x[:8, 1:], x[:8, 0]), "predict": x[8:, 1:], "p": 3, "quiet": True}
    options |= {"target_se": 0.1, "target_rel_se": 0.03}
    expected = bnn_equiv.sample(**options)
    as_accelerator(memory=5e8)
    found = bnn_equiv.sample(**options, seed=1)
    assert found.plan["chains"] > expected.plan["chains"]
    for name in "log_evidence", "glm_log_evidence":
        assert_agrees(found.estimates[name], Known(*expected.estimates[name].values()), max_se=0.15)
    for own, theirs in zip(found.predictions, expected.predictions, strict=True):
        assert_agrees(
            Known(own["mean"], own["se"]), Known(theirs["mean"], theirs["se"]), max_se=0.05
        )
