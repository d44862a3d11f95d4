import math

import numpy as np
import pytest

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.learners.gamp import MatrixPrior, denoise
from bnn_equiv.numerics.host import on_host
from tests.helpers import make_model
from tests.oracles import Known, assert_agrees

RELU = {"activation": "relu", "width_ratio": 0.5, "second_layer": "ones"}


@pytest.mark.parametrize(
    ("last_layer", "published"), [("ones", 0.0665415), ("signs", 0.0709877), ("known", 0.0581714)]
)
def test_the_denoiser_reaches_the_published_error(last_layer, published):
    """The values at x = 10 are those of Barbier, Camilli, Nguyen, Pastore and Skerk (2025)."""
    rng, d = np.random.default_rng(0), 400
    model = make_model(**RELU | {"d": d, "second_layer": last_layer})
    W, Z = rng.normal(size=(model.p, d)), rng.normal(size=(d, d))
    S = W.T * model.fixed_layer @ W / math.sqrt(model.p * d)
    with on_host():
        estimate = np.asarray(
            denoise(MatrixPrior.of(model), S + (Z + Z.T) / math.sqrt(20 * d), 0.1)
        )
    assert np.sum((estimate - S) ** 2) / d == pytest.approx(published, rel=0.025)


@pytest.mark.thorough
def test_it_approaches_the_universal_branch_as_d_grows():
    """0.028155 is the published limit, and 1/d is the order of the excess over it."""
    options = RELU | {"method": "gamp-rie", "bayes": False, "quadratic_alpha": 2, "quiet": True}
    runs = [
        bnn_equiv.train(d=d, datasets=count, test_points=4096, **options)
        for d, count in ((20, 64), (40, 48))
    ]
    assert [run.status for run in runs] == ["ok", "ok"]
    small, large = (run.estimates["gamp_rie_error"] for run in runs)
    assert small.value - large.value > 2 * math.hypot(small.se, large.se)
    limit = Known(2 * large.value - small.value, math.hypot(2 * large.se, small.se))
    assert_agrees(limit, Known(0.1 + 0.028155), max_se=0.001)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activation": "tanh"}, "quadratic part"),
        ({"bias_variance": (0.5, 0)}, "biases"),
        ({"depth": 2}, "one hidden layer"),
        ({"readout": "probit"}, "identity readout"),
        ({"inputs": "rademacher"}, "Gaussian inputs"),
    ],
)
def test_a_model_that_it_cannot_learn_is_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        bnn_equiv.train(method="gamp-rie", d=4, **RELU | options)
