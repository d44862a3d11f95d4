"""`sample` with biases and with an intercept, against brute force and closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import SampleConfig
from tests.channel_oracles import additive, binary
from tests.helpers import PLAIN
from tests.oracles import Known, assert_agrees
from tests.sample import exact
from tests.sample.test_oracles import assert_predicts

GAIN, BIAS, NOISE, DRAWS = 1.3, 0.6, 0.2, 400_000
RELU = {"activation": "relu", "gain": GAIN, "p": 3, "noise": NOISE, "quiet": True}
BIASED = RELU | {"bias_variance": BIAS}
ON_TABLE = PLAIN | BIASED
IDENTITY, PROBIT = additive(lambda s: s, NOISE), binary(lambda s: special.ndtr(s / NOISE**0.5))
STILL = {"step_size": 1e-9, "leapfrog_steps": 1, "warmup": 0, "draws": 8}


def network_draws(x, widths, *, learnt=True):
    """Of s under the prior. Only the rows' Gram matrix matters."""
    rng, h = np.random.default_rng(5), np.linalg.qr(x.T / np.sqrt(x.shape[1]))[1].T
    for width in widths:
        W, bias = rng.normal(size=(DRAWS, h.shape[-1], width)), rng.normal(size=(DRAWS, 1, width))
        h = np.maximum(GAIN * (h @ W + BIAS**0.5 * bias), 0) / np.sqrt(width)
    if not learnt:
        return h.sum(axis=2)
    a, bias = rng.normal(size=(DRAWS, 1, width)), rng.normal(size=(DRAWS, 1))
    return np.sum(h * a, axis=2) + BIAS**0.5 * bias


def glm_covariance(x, depth=1, *, learnt=True):
    """From the arccosine kernel. A fixed last layer knows the part that the units' mean makes."""
    shared, slope, square = 0.0, 1.0, 1.0
    for _ in range(depth):
        angle, square = np.arccos((shared + BIAS) / (square + BIAS)), GAIN**2 * (square + BIAS) / 2
        shared = square * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi
        slope *= GAIN**2 * (np.pi - angle) / (2 * np.pi)
    rest = (square - shared - slope) * np.eye(len(x)) + (BIAS if learnt else -square / np.pi)
    return shared + slope * x @ x.T / x.shape[1] + rest


def both_predictions(result, x_new, folder):
    result.save(folder)
    return result.predictions, bnn_equiv.load(folder).predict(x_new).to_dict("records")


@pytest.mark.thorough
def test_a_wide_table_meets_brute_force_in_its_span_and_from_stored_weights(monkeypatch, tmp_path):
    monkeypatch.setattr("bnn_equiv.commands.sample.dataset.LEAST_WEIGHTS", 0)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, 48)), np.array([2.0, 0.4, 1.3, 1.1])
    x_new = 0.8 * x + 0.6 * rng.normal(size=x.shape)
    limits = {"keep_weights": 1600, "target_se": 0.03, "target_rel_se": 0.03}
    result = bnn_equiv.sample(data=(x, y), predict=x_new, **ON_TABLE, **limits, out=tmp_path)
    assert result.status == "ok"
    assert b'"span"' in (tmp_path / "checkpoint.npz").read_bytes()

    known = exact.weighted(network_draws(np.vstack([x, x_new]), [3]), y, IDENTITY)
    glm = stats.multivariate_normal.logpdf(y, cov=glm_covariance(x) + NOISE * np.eye(4))
    assert_agrees(result.estimates["log_evidence"], known.log_evidence, max_se=0.035)
    assert result.estimates["glm_log_evidence"].value == pytest.approx(glm)
    for predictions in both_predictions(result, x_new, tmp_path):
        assert_predicts(predictions, known.means, max_se=0.035)

    kept = {k: each.to_numpy() for k, each in result.draws["weights"].data_vars.items()}
    assert result.draws["weights"]["bias"].dims == ("sample", "unit")
    units = np.maximum(GAIN * (kept["W"] @ x_new.T / np.sqrt(48) + kept["bias"][..., None]), 0)
    s = np.einsum("sp,spr->sr", kept["a_mean"], units) / np.sqrt(3)
    by_hand = s.mean(axis=0) + kept["output_bias_mean"].mean()
    assert result.predict(x_new)["mean"].to_numpy() == pytest.approx(by_hand, abs=1e-5)


@pytest.mark.exhaustive
def test_two_layers_with_signs_meet_brute_force(tmp_path):
    x, y, x_new = exact.tiny_dataset(PROBIT)
    options = ON_TABLE | {"p": (3, 2), "readout": "probit", "keep_weights": 1600, "target_se": 0.03}
    result = bnn_equiv.sample(data=(x, y), predict=x_new, **options)
    rows = np.vstack([x, x_new])
    s = np.random.default_rng(1).multivariate_normal(np.zeros(9), glm_covariance(rows, 2), DRAWS)
    network, glm = (exact.weighted(each, y, PROBIT) for each in (network_draws(rows, [3, 2]), s))
    assert_agrees(result.estimates["log_evidence"], network.log_evidence, max_se=0.035)
    assert_agrees(result.estimates["glm_log_evidence"], glm.log_evidence, max_se=0.035)
    for predictions in both_predictions(result, x_new, tmp_path):
        assert_predicts(predictions, network.means, max_se=0.025)
    assert result.draws["weights"]["bias2"].dims == ("sample", "unit2")


@pytest.mark.exhaustive
def test_a_fixed_last_layer_meets_brute_force(tmp_path):
    x, y, x_new = exact.tiny_dataset(IDENTITY, n=3)
    options = ON_TABLE | {"second_layer": "ones", "keep_weights": 1600, "target_se": 0.03}
    result = bnn_equiv.sample(data=(x, y + 1), predict=x_new, **options)
    known = exact.weighted(network_draws(np.vstack([x, x_new]), [3], learnt=False), y + 1, IDENTITY)
    assert_agrees(result.estimates["log_evidence"], known.log_evidence, max_se=0.035)
    for predictions in both_predictions(result, x_new, tmp_path):
        assert_predicts(predictions, known.means, max_se=0.025)


@pytest.mark.exhaustive
@pytest.mark.parametrize("last", ["gaussian", "ones"])
def test_the_glm_as_the_student_is_linear_regression(last, tmp_path):
    x, y, x_new = exact.tiny_dataset(additive(lambda s: s + 2, 1.0), n=20)
    options = ON_TABLE | {"student_model": "glm", "second_layer": last, "noise": 1.0}
    result = bnn_equiv.sample(data=(x, y), predict=x_new, **options, keep_weights=1600)
    K = glm_covariance(np.vstack([x, x_new]), learnt=last == "gaussian")
    offset = GAIN * np.sqrt(3 * (1 + BIAS) / (2 * np.pi)) * (last == "ones")

    noise = options["noise"]
    evidence = stats.multivariate_normal.logpdf(y - offset, cov=K[:20, :20] + noise * np.eye(20))
    assert result.estimates["glm_log_evidence"].value == pytest.approx(evidence)
    means = offset + K[20:, :20] @ np.linalg.solve(K[:20, :20] + noise * np.eye(20), y - offset)
    for predictions in both_predictions(result, x_new, tmp_path):
        assert_predicts(predictions, map(Known, means), max_se=0.025)
    assert result.draws["weights"]["b"].dims == ("sample",)


def offsets(weights, teacher, data):
    return jnp.stack([teacher.biases[0][0], teacher.biases[1], weights.biases[0][0], weights.b])


@pytest.mark.exhaustive
@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
def test_a_given_start_the_teacher_the_observables_and_arviz_have_the_biases():
    model = {"d": 2, "n": 5, "readout": "tanh"} | BIASED
    teacher = bnn_equiv.problem(**{k: x for k, x in model.items() if k != "quiet"}).dataset()[1]
    options = model | STILL | {"evidence": False, "keep_weights": 32, "overlaps": True}
    result = bnn_equiv.sample(**options, start=teacher, observables=offsets)
    bias, output = np.asarray(teacher.biases[0]), float(teacher.biases[1])
    seen = [result.estimates[f"given_start_offsets[{k}]"].value for k in range(3)]
    assert seen == pytest.approx([bias[0], output, bias[0]], abs=1e-5)
    assert result.estimates["given_start_overlap_self"].value == pytest.approx(1, abs=1e-5)
    exported = result.to_arviz()
    assert exported["teacher"]["bias"].to_numpy() == pytest.approx(bias)
    assert exported["weights"]["output_bias"].to_numpy() == pytest.approx(output, abs=1e-5)
    given = resolve(None, options | {"start": result.draws["teacher"]}, SampleConfig).given
    assert np.append(*given.biases) == pytest.approx([*bias, output], abs=1e-5)


@pytest.mark.exhaustive
def test_errors_chains_set_out_from_the_teachers_biases():
    options = BIASED | {"d": 2, "n": 3, "datasets": 4, "trace": True}
    first = bnn_equiv.error(**options, start="teacher").trace["teacher"][0]
    assert (first["error"].value, first["overlap_self"].value) == pytest.approx(
        (NOISE, 1), abs=1e-5
    )


def test_a_sweep_tries_observables_on_weights_with_biases():
    options = BIASED | {"job": "error", "observables": offsets, "dry_run": True}
    assert bnn_equiv.sweep(**options, grid={"d": [2]}).counts == {"pending": 1}


@pytest.mark.parametrize(
    ("more", "options", "cause"),
    [
        ({"bias": np.ones(3)}, RELU, "biases where the student has none"),
        ({"output_bias": 1.0}, RELU | {"bias_variance": (1, 0)}, "where the student has none"),
        ({"bias": np.ones(2)}, BIASED, r"need the shape \(3,\)"),
        ({"bias": np.full(3, np.nan)}, BIASED, "finite real numbers"),
    ],
)
def test_given_biases_that_do_not_fit_are_refused(more, options, cause):
    with pytest.raises(ConfigError, match=cause):
        bnn_equiv.sample(d=2, start={"W": np.ones((3, 2)), "a": np.ones(3)} | more, **options)
