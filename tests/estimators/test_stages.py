import numpy as np
import pytest

from bnn_equiv.estimators.path import default_nodes
from bnn_equiv.estimators.plain import General
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.problems.problem import Problem
from tests.helpers import make_model
from tests.oracles import Known, assert_agrees, mean_of

INDICES = np.arange(20_000)


def layout(model, nodes):
    return General(Problem(4, 1, model, model)).layout(nodes)


def integral(model, stages, integrand):
    points = (stage.points(model, DatasetStream(0).uniforms(stage, INDICES)) for stage in stages)
    return mean_of(sum(each.weight * integrand(each) for each in points))


@pytest.mark.parametrize("noise", [10, 0.1, 1e-6])
@pytest.mark.parametrize("nodes", [1, None])
def test_the_path_integrates_a_thin_layer_without_bias_however_few_the_nodes(noise, nodes):
    model = make_model(noise=noise)
    stages = layout(model, nodes or default_nodes(model))

    def integrand(points):  # dt/(t + Δ), in θ.
        return 2 * np.sqrt(points.t * (1 - points.t)) / (points.t + noise)

    for k, start in enumerate([0, *(node.low for node in stages.nodes)]):
        exact = np.log((1 + noise) / (start + noise))
        assert_agrees(integral(model, stages.path[k:], integrand), Known(exact), max_se=exact / 200)


def test_the_i_mmse_integral_recovers_the_capacity_of_a_gaussian_channel():
    model = make_model(readout="tanh", noise=1e-3)
    stages = layout(model, 1).noises
    information = integral(model, stages, lambda points: 1 / (1 + 1 / points.noise) / 2)
    assert_agrees(information, Known(np.log(1001) / 2), max_se=1e-3)


def test_a_cases_random_numbers_depend_on_its_address_alone_and_are_never_shared():
    model = make_model()
    stages = layout(model, 3).stages
    whole = DatasetStream(5).cases(model, stages[-1], np.arange(40), 0.1)
    part = DatasetStream(5).cases(model, stages[-1], np.array([8, 9, 32]), 0.1)
    np.testing.assert_array_equal(whole.words[[8, 9, 32]], part.words)
    np.testing.assert_array_equal(whole.t[[8, 9, 32]], part.t)

    sources = DatasetStream(5), DatasetStream(5, pilot=True), DatasetStream(6)
    words = np.array(
        [[s.cases(model, x, np.arange(40), 0.1).words for x in stages] for s in sources]
    )
    assert (words[:, :, :, 0] == words[:, :1, :, 0]).all()
    assert len(np.unique(words.reshape(-1, 2), axis=0)) == 3 * 40 * (1 + 3 * len(stages))
