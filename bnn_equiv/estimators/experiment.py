"""What the cases of a run share, and which readings that calls for."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
from jax import Array

from bnn_equiv.model.kernels import KernelTable
from bnn_equiv.model.network import Data, Weights
from bnn_equiv.numerics.arrays import STATIC
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem


class Given(NamedTuple):
    data: Data
    teacher: Weights | None
    hints: tuple[Array, ...] = ()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Experiment:
    """All that the cases of a run have in common."""

    form: str = field(metadata=STATIC)
    """Of the posterior that is sampled: plain, collapsed or sites."""
    observables: tuple[Observable, ...] = field(metadata=STATIC)
    problem: Problem
    table: KernelTable | None
    """Present for the gp estimator."""
    given: Given | None = None
    """The dataset of every case, if they do not draw their own."""
    of_glm: bool = field(default=False, metadata=STATIC)
    """Whether the student of a given dataset is the GLM."""
    predicts_only: bool = field(default=False, metadata=STATIC)
    """Whether nothing is wanted but the network's predictions."""

    @property
    def integrates(self) -> bool:
        """Whether free entropies come from thermodynamic integration, and not from annealing."""
        return self.given is None and not (self.problem.coupled or self.predicts_only)

    @property
    def controlled(self) -> bool:
        """Whether the errors have controls. Those factor a d×d matrix, which must be cheap."""
        model = self.problem.student
        cheap = model.d <= max(64, 4 * min(self.problem.n, model.p))
        return self._steers and self.problem.law.standard and cheap and not model.many_modes

    @property
    def path_controlled(self) -> bool:
        """Whether df/dθ has controls. They divide by each input's length."""
        return self._steers and self.integrates and self.problem.law.kind != "rows"

    @property
    def _steers(self) -> bool:
        model, general = self.problem.student, self.given is None and self.table is None
        matched = self.problem.matched and not self.predicts_only
        return general and matched and model.simple and model.has_gradient

    @property
    def readings_version(self) -> int:
        """Raise it when a reading or a chain's state changes its meaning. A checkpoint's batches of
        another version are then made again."""
        return 2 if self.controlled else 1

    @property
    def fingerprints(self) -> dict[str, list[float]]:
        own = {f"observables.{each.name}": list(each.fingerprint) for each in self.observables}
        return self.problem.fingerprints | own
