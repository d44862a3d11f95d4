import numpy as np
import pytest

from bnn_equiv.formulas.finite_glm import finite_glm
from bnn_equiv.formulas.law import GLMLaw
from bnn_equiv.formulas.replica import Replica
from bnn_equiv.model.channels import CHANNELS
from tests.oracles import Known, assert_agrees, gaussian_mean, mean_of


@pytest.mark.parametrize("noise", [10, 0.1, 1e-4])
def test_one_sample_in_one_dimension(noise):
    exact = finite_glm(1, 1, 1.0, 0.0, noise)
    error = noise + gaussian_mean(lambda x: noise / (noise + x**2))
    free_entropy = -gaussian_mean(lambda x: np.log(2 * np.pi * np.e * (noise + x**2))) / 2
    assert exact == pytest.approx((error, free_entropy), rel=1e-8)


@pytest.mark.parametrize(("n", "d"), [(3, 2), (2, 7), (5, 5), (12, 1), (1, 6), (20, 10)])
def test_against_sampled_inputs(n, d):
    rho, epsilon, noise = 0.8, 0.05, 0.1
    X = np.random.default_rng([n, d]).normal(size=(40_000, n, d)) / np.sqrt(d)
    covariance = rho**2 * X @ X.mT + (epsilon + noise) * np.eye(n)
    explained = rho**4 * np.einsum("bnd,bnd->b", X, np.linalg.solve(covariance, X)) / d
    entropy = np.linalg.slogdet(2 * np.pi * np.e * covariance)[1] / (2 * n)
    exact = finite_glm(n, d, rho, epsilon, noise)
    assert_agrees(Known(exact.error), mean_of(noise + epsilon + rho**2 - explained), max_se=6e-4)
    assert_agrees(Known(exact.free_entropy), mean_of(-entropy), max_se=2e-3)


def test_it_extrapolates_in_one_over_d_to_the_replica_formula():
    small, large = (np.array(finite_glm(2 * d, d, 0.6, 0.03, 0.1)) for d in (100, 200))
    limit = Replica(GLMLaw(CHANNELS["identity"], 0.6, 0.03, 0.1)).solve(2)
    assert 2 * large - small == pytest.approx([limit["error"], limit["free_entropy"]], abs=1e-6)
    assert abs(large[0] - limit["error"]) > 1e-4
