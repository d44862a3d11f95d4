"""All that was computed for some datasets, before it is reduced to their records."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bnn_equiv.estimators import gp
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.estimators.stages import Layout
from bnn_equiv.formulas.finite_glm import FiniteGLM, finite_glm
from bnn_equiv.model.network import Model
from bnn_equiv.problems.cases import Source
from bnn_equiv.problems.stages import Points, Stage
from bnn_equiv.sampling.replicas import Replicas

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Harvest:
    experiment: Experiment
    layout: Layout
    source: Source
    indices: np.ndarray
    from_teacher: Mapping[Stage, Replicas]
    """The chains that make the estimates. Under a mismatch they too come from the prior."""
    from_prior: Mapping[Stage, Replicas]
    """Stations of audited datasets only."""
    forward: Mapping[Stage, np.ndarray]
    """For the annealing estimator, each station's forward log weights."""
    process: Mapping[Stage, gp.Measured]
    """For the gp estimator, each station's controlled means over a dataset's input sets."""
    slopes: Mapping[str, Mapping[str, list[float]]]
    """Of the regressions on controls, by station and quantity."""
    autocorrelation_times: Mapping[Stage, float]
    observable_centres: np.ndarray

    @property
    def observables(self) -> list[str]:
        return [label for each in self.experiment.observables for label in each.labels]

    @property
    def model(self) -> Model:
        return self.experiment.problem.student

    @property
    def uses_process(self) -> bool:
        return self.experiment.table is not None

    @property
    def audits(self) -> np.ndarray:
        return self.layout.audited(self.indices)

    def unsampled_glm(self, quantity: str) -> np.ndarray:
        """The identity-readout GLM's `error` or `free_entropy`, for each dataset."""
        if not self.experiment.problem.law.standard:
            return self.process[self.layout.network][f"glm_{quantity}"]
        return np.full(len(self.indices), getattr(exact_glm(self.experiment), quantity))

    def points(self, stage: Stage) -> Points:
        return stage.points(self.model, self.source.uniforms(stage, self.indices))

    def padded(self, columns: Columns, rows: np.ndarray) -> Columns:
        """Columns of some datasets, with NaN for the others."""
        full = {name: np.full(len(self.indices), np.nan) for name in columns}
        for name, values in columns.items():
            full[name][rows] = values
        return full


def sides(quantity: str, glm: np.ndarray, gap: np.ndarray) -> Columns:
    return {f"network_{quantity}": glm + gap, f"glm_{quantity}": glm, f"{quantity}_gap": gap}


def exact_glm(experiment: Experiment) -> FiniteGLM:
    """For the identity readout and standard inputs."""
    model = experiment.problem.student
    return finite_glm(experiment.problem.n, model.d, model.rho, model.epsilon, model.noise)


def known_means(experiment: Experiment) -> dict[str, float]:
    """Of the quantities that each set of inputs gives."""
    model = experiment.problem.student
    lengths = dict.fromkeys(("training_length", "test_length"), model.mean_square or 1.0)
    if not experiment.problem.law.standard:
        return lengths
    return dict(zip(gp.GLM_QUANTITIES, exact_glm(experiment), strict=True)) | lengths
