"""A learning problem, and the datasets drawn from it."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import STATIC, Scalar
from bnn_equiv.numerics.randomness import aside, normals

_HINTS, _GUESS = range(2)
"""The keys that are set `aside` from the teacher's."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Inputs, a teacher who labels them, and a student who learns from the labels."""

    n: int = field(metadata=STATIC)
    test_points: int = field(metadata=STATIC)
    teacher: Model | None
    """None if the labels are the user's."""
    student: Model
    coupled: bool = field(default=False, metadata=STATIC)
    """Whether one key gives similar labels at every t, so that their differences vary little."""
    law: Inputs = field(default_factory=Inputs)
    mismatched: bool = field(default=False, metadata=STATIC)
    """Whether there is a teacher who differs from the student."""
    crossed: bool = field(default=False, metadata=STATIC)
    """Whether the teacher keeps its own t, wherever the student is on the path."""

    @property
    def matched(self) -> bool:
        """Whether the teacher is a draw from the student's posterior (Nishimori)."""
        return self.teacher is not None and not self.mismatched

    @property
    def labeller(self) -> Model:
        """The teacher, or the student in place of none."""
        return self.teacher or self.student

    @property
    def fingerprints(self) -> dict[str, list[float]]:
        """Of the user's functions and tables, by option."""
        found = self.student.fingerprints | self.law.fingerprints
        teacher = self.teacher.fingerprints if self.teacher and self.mismatched else {}
        return found | {f"teacher_{name}": values for name, values in teacher.items()}

    def at(self, t: Scalar, noise: Scalar) -> "Problem":
        """The same problem with the student at another point of the path, or at another noise."""
        teacher = self.teacher and replace(
            self.teacher,
            t=self.teacher.t if self.crossed else t,
            noise=self.teacher.noise if self.mismatched else noise,
        )
        return replace(self, teacher=teacher, student=replace(self.student, t=t, noise=noise))

    def inputs(self, key: Array) -> tuple[Array, Array]:
        """X and X_test."""
        return self.law.draw(key, self.student.d, self.n, self.test_points)

    def label(self, key: Array, X: Array) -> tuple[Array, Weights]:
        """The labels of a fresh teacher, and its weights."""
        teacher, n = self.labeller, self.n
        for_flips = [] if teacher.flip is None else [(n,)]
        vector, z, *toss = normals(key, (teacher.unknowns(n),), (n,), *for_flips)
        weights = teacher.unpack(vector, n)
        if self.coupled and not teacher.deep:
            weights = _turned(weights, teacher.t)
        return teacher.labels(teacher.preoutput(weights, X), z, *toss), weights

    def hints(self, teacher_key: Array) -> tuple[Array, ...]:
        """The noise in the side information, if there is any."""
        if self.student.posterior_sd is None:
            return ()
        return normals(aside(teacher_key, _HINTS), *self.student.hidden_shapes)

    def guess(self, teacher_key: Array) -> Weights:
        """A draw from the student's prior."""
        key, student = aside(teacher_key, _GUESS), self.student
        return student.unpack(normals(key, (student.unknowns(self.n),))[0], self.n)

    def truth(self, test_key: Array, teacher: Weights, X_test: Array) -> Array:
        """The teacher's pre-output at the test inputs, each with a fresh ξ."""
        (xi,) = normals(test_key, X_test.shape[:1])
        return self.labeller.preoutput(teacher._replace(xi=xi), X_test)

    def answers(self, test_key: Array, teacher: Weights, X_test: Array) -> tuple[Array, Array]:
        """The teacher's E[y | s] at the test inputs, and the mean of Var(y | s) there."""
        s = self.truth(test_key, teacher, X_test)
        means, variances = self.labeller.moments(s)
        return means, variances.mean()

    def draw_from(self, input_key: Array, teacher_key: Array) -> tuple[Data, Weights]:
        """A dataset and the weights of the teacher who made it."""
        X, X_test = self.inputs(input_key)
        y, weights = self.label(teacher_key, X)
        return Data(X, y, X_test), weights


def _turned(weights: Weights, t: Scalar) -> Weights:
    """Rotate u = Wᵀa/|a| and v into each other so that √(1−t) u + √t v, the teacher's linear
    part, is the same at every t. Given a they are independent normals, so the prior is kept."""
    (W, a), cos, sin = weights.layers, jnp.sqrt(1 - t), jnp.sqrt(t)
    direction = a / jnp.linalg.norm(a)
    u, v = direction @ W, weights.v
    W = W + jnp.outer(direction, cos * u - sin * v - u)
    return weights._replace(layers=(W, a), v=sin * u + cos * v)
