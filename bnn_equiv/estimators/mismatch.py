"""Estimators for a teacher who differs from the student.

The teacher is no draw from the posterior, so every chain is annealed from the prior and every
error is taken against the teacher. ln Z has no upper bound, and the information no estimate.
"""

import numpy as np

from bnn_equiv.estimators.classification import faithfulness
from bnn_equiv.estimators.evidence import jackknifed, log_weights
from bnn_equiv.estimators.harvest import Columns, Harvest, sides
from bnn_equiv.model.network import Model
from bnn_equiv.problems.problem import Problem
from bnn_equiv.sampling.replicas import Replicas

MOST_BIAS = 1.0
"""In nats. So large a correction means that one chain outweighs the rest, and cannot be trusted."""


def estimates(harvest: Harvest) -> Columns:
    problem, layout, columns = harvest.experiment.problem, harvest.layout, Columns()
    assert layout.glm is not None
    network, glm = (_errors(problem, harvest.from_teacher[s]) for s in (layout.network, layout.glm))
    for quantity in network:
        columns |= sides(quantity, glm[quantity], network[quantity] - glm[quantity])
    return columns | (_free_entropies(harvest) if layout.anneals else {})


def chain_predictions(replicas: Replicas, student: Model) -> np.ndarray:
    """Each chain's mean of a new label, of shape (dataset, chain, test)."""
    return replicas.summary.mean["monitor" if student.linear else "prediction"]


def distance(point: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The mean square distance of `point` (dataset, test) from the posterior mean. It is a product
    of two chains' distances, as the square of one would include that chain's noise."""
    squares = (point - predictions.mean(axis=1)) ** 2
    return np.mean(squares - predictions.var(axis=1, ddof=1) / predictions.shape[1], axis=-1)


def _errors(problem: Problem, replicas: Replicas) -> Columns:
    truth, floor = replicas.teacher["prediction"], replicas.teacher["floor"]
    predictions = chain_predictions(replicas, problem.student)
    excess = distance(truth, predictions)
    found = {
        "error": floor + excess,
        "gibbs_error": floor + excess + replicas.variance("prediction"),
    }
    if problem.teacher and problem.teacher.classifies:
        # The chains' noise adds to the rate in proportion to its variance: extrapolate to none.
        chains = predictions.shape[1]
        pooled = np.mean(np.sign(predictions.mean(axis=1)) * truth, axis=-1)
        single = np.mean(np.sign(predictions) * truth[:, None], axis=(1, 2))
        right = faithfulness(problem.teacher) * (chains * pooled - single) / (chains - 1)
        found["misclassification"] = (1 - right) / 2
    return found


def _free_entropies(harvest: Harvest) -> Columns:
    n, columns, values = harvest.experiment.problem.n, Columns(), {}
    for stage, replicas in harvest.from_teacher.items():
        lower, values[stage.name] = (each / n for each in jackknifed(log_weights(replicas)))
        if stage in harvest.layout.nodes:
            columns[f"{stage.name}.free_entropy"] = values[stage.name]
        else:
            columns[f"{stage.name}_free_entropy_lower"] = lower
        columns[f"{stage.name}/doubt"] = np.maximum(values[stage.name] - lower - MOST_BIAS / n, 0)
    return sides("free_entropy", values["glm"], values["network"] - values["glm"]) | columns
