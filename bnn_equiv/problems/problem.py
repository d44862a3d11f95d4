"""A learning problem, and the datasets drawn from it."""

import math
from dataclasses import field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.model.channels import read_labels
from bnn_equiv.model.inputs import Inputs, input_rows
from bnn_equiv.model.network import GLM, Data, InformedData, Model, Weights
from bnn_equiv.numerics.arrays import (
    STATIC,
    PrecisePytree,
    Scalar,
    aside,
    check_count,
    check_number,
    normals,
    traced,
    untraced,
)
from bnn_equiv.posteriors.collapsed import Collapsed
from bnn_equiv.posteriors.posterior import Joint, Posterior
from bnn_equiv.problems.cases import DatasetStream

_HINTS, _GUESS = range(2)
"""The keys that are set `aside` from the teacher's."""
FLOAT32_CONDITION = 3e3
"""The largest condition number of the labels' covariance that float32 factors accurately."""


class Problem(PrecisePytree):
    """Inputs, a teacher who labels them, and a student who learns from the labels.

    `bnn_equiv.problem` makes one. It is a pytree, so it can be an argument of a jitted function.

    Attributes
    ----------
    n, test_points : int
        The training inputs and the test inputs of a dataset.
    teacher, student : Model
        Who makes the labels, and who learns. There is no teacher if the labels are the user's.
    law : Inputs
        The law of the inputs.
    mismatched, crossed : bool
        Whether the teacher differs from the student, and whether only one of the two is a GLM.
    coupled : bool
        Whether one key gives similar labels at every t, so that their differences vary little.
    filled : int or None
        If a run pads its datasets to n rows, this many of those are samples.
    untempered : Model or None
        If the student has a temperature, this is the same student at T = 1.

    Examples
    --------
    >>> problem = bnn_equiv.problem(d=8, alpha=2)
    >>> problem.n, problem.student.widths
    (16, (8,))
    """

    n: int = field(metadata=STATIC)
    test_points: int = field(metadata=STATIC)
    teacher: Model | None
    student: Model
    coupled: bool = field(default=False, metadata=STATIC)
    law: Inputs = field(default_factory=Inputs)
    mismatched: bool = field(default=False, metadata=STATIC)
    crossed: bool = field(default=False, metadata=STATIC)
    filled: Scalar | None = None
    untempered: Model | None = None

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

    def at(self, t: Scalar, noise: Scalar | None = None) -> "Problem":
        """Return the same problem at another point of the path, or at another noise.

        Parameters
        ----------
        t : float
            0 is the network and 1 its GLM. The teacher moves too, unless it is of the other kind.
        noise : float
            The student's noise variance, and a matched teacher's. By default it stays.

        Examples
        --------
        >>> data, teacher = problem.at(0.5).draw(key)
        """
        noise = self.student.noise if noise is None else noise
        check_number(t, "t", 0, 1)
        check_number(noise, "noise", 1e-12, math.inf)
        student, teacher = replace(self.student.with_noise(noise), t=t), self.teacher
        if teacher and not self.mismatched:
            teacher = teacher.with_noise(noise)
        if teacher and not self.crossed:
            teacher = replace(teacher, t=t)
        return replace(self, teacher=teacher, student=student)

    def draw(self, key: Array) -> tuple[Data | InformedData, Weights]:
        """Draw a dataset, and return it with the weights of the teacher who labelled it.

        The dataset has `X` of shape (n, d), `y` and `X_test`. The rows are x/√d.

        Parameters
        ----------
        key : PRNG key

        Examples
        --------
        >>> data, teacher = problem.draw(key)
        >>> datasets, teachers = jax.vmap(problem.draw)(jax.random.split(key, 10))
        """
        return self._draw_informed(*jax.random.split(key))

    def dataset(self, seed: int = 0, index: int = 0) -> tuple[Data | InformedData, Weights]:
        """Return one dataset of a command's run, with its teacher, as `draw` does.

        A run of the gp estimator has the same inputs but other teachers, which it picks by
        importance sampling. So does a run of `compare` or `error` whose student is a GLM.

        Parameters
        ----------
        seed : int
            The run's option `seed`.
        index : int
            The dataset's row in the run's records. `sample` uses dataset 0.

        Examples
        --------
        >>> data, teacher = problem.dataset(seed=0, index=3)
        """
        check_count(seed, "seed", 0)
        check_count(index, "index", 0)
        with jax.threefry_partitionable(True):
            return self._draw_informed(*DatasetStream(int(seed)).keys(self.student, int(index))[:2])

    def posterior(self, data: Any, form: str = "auto", t: Scalar | None = None) -> Posterior:
        """Return the student's posterior given a dataset.

        Parameters
        ----------
        data : a dataset, or a pair (x, y)
            x holds raw inputs of shape (rows, d). Where labels are signs, y may hold 0 and 1.
        form : "joint", "collapsed" or "auto"
            The joint form has every weight. The collapsed form has the hidden layers alone, and
            needs the identity readout without flips. "auto" is collapsed where that is possible.
        t : float
            Moves the student along the path. `at(t).draw` makes data that match it.

        Examples
        --------
        >>> posterior = problem.posterior(data, form="joint")
        """
        model = self.student if t is None else self.at(t).student
        if form not in ("auto", "joint", "collapsed"):
            raise ConfigError(f"expected auto, joint or collapsed, got {form!r}", "form")
        if form == "collapsed" and not model.linear:
            raise ConfigError("collapsed needs the identity readout without flips", "form")
        if isinstance(data, InformedData) and model.hinted:
            model = model.centred(data.centres)
        elif model.hinted:
            reason = "these data hold none; take them from this problem's draw or dataset"
            raise ConfigError(reason, "side_information")
        data = _read_data(model, data)
        if form == "joint" or not model.linear:
            return Joint(model, data)
        self._check_precision(data)
        return Collapsed.build(model, data)

    def teacher_prediction(self, teacher: Weights, data: Any) -> Array:
        """Return the teacher's mean label at a dataset's test inputs.

        A predictor's test error is its mean square distance from this, plus the labels' variance.

        Parameters
        ----------
        teacher : Weights
        data : a dataset
            The two that `draw` or `dataset` returned.

        Examples
        --------
        >>> truth = problem.teacher_prediction(teacher, data)
        """
        own = Joint(self.labeller, Data(data.X, data.y, data.X_test))
        return own.predict(own.position(teacher))

    def top_eigenvalue(self, n: int) -> float:
        """Estimate that of the covariance of n pre-outputs, given the hidden layers. It sums two
        Marchenko–Pastur edges and an unknown offset of all labels."""
        model, spread = self.student, self.law.largest_variance()
        return (
            model.rho**2 * spread * (1 + math.sqrt(n / min(model.d, *model.widths))) ** 2
            + model.epsilon * (1 + math.sqrt(n / model.p)) ** 2
            + n * GLM.equivalent_to(model.network, model.glm.mean_square).intercept_variance
        )

    def condition(self, largest: float = 0.0) -> float:
        """Estimate the condition number of the labels' covariance, whose top eigenvalue is known
        to be at least `largest`."""
        return 1 + max(self.top_eigenvalue(self.n), largest) / self.student.tempered_noise

    def _check_precision(self, data: Data) -> None:
        """Refuse what float32 cannot factor, as far as the values are known outside `jit`."""
        model = self.student
        if data.X.dtype != jnp.float32 or traced((replace(model, t=0.0), self.law)):
            return
        top, advice = untraced(lambda: float(self.top_eigenvalue(len(data.y)))), ""
        if len(data.y) and not traced(data):
            X, y = np.asarray(data.X), np.asarray(data.y)
            seen = max(model.rho**2 * np.linalg.norm(X, 2) ** 2, y @ y / len(y))
            top, advice = max(top, seen), ", or standardize the data" if seen > 10 * top else ""
        if top > FLOAT32_CONDITION * float(model.tempered_noise):
            reason = "too small for the collapsed form in float32; turn on jax_enable_x64"
            raise ConfigError(reason + advice, "noise")

    def _draw_informed(self, input_key: Array, key: Array) -> tuple[Data | InformedData, Weights]:
        data, teacher = self.draw_from(input_key, key)
        centres = self.student.informed(teacher, self.hints(key))[0].centres
        return InformedData(*data, centres) if centres else data, self.labeller.actual(teacher)

    def inputs(self, key: Array) -> tuple[Array, Array]:
        """X and X_test."""
        return self.law.draw(key, self.student.d, self.n, self.test_points, self.filled)

    def label(self, key: Array, X: Array) -> tuple[Array, Weights]:
        """The labels of a fresh teacher, and its weights."""
        teacher, n = self.labeller, self.n
        filled, count = n if self.filled is None else self.filled, 1 + teacher.flips
        (vector,) = normals(key, (teacher.unknowns(n) + count * n,))
        # The labels' noises follow the samples' ξ, whatever the padding.
        starts = (teacher.unknowns(0) + (k + 1) * filled for k in range(count))
        z, *toss = (jax.lax.dynamic_slice_in_dim(vector, start, n) for start in starts)
        weights = teacher.unpack(vector, n)
        turnable = teacher.prior.gaussian and teacher.prior.rotation_invariant
        if self.coupled and turnable and not teacher.deep:
            weights = _turned(teacher, weights)
        return teacher.labels(teacher.preoutput(weights, X), z, *toss), weights

    def hints(self, teacher_key: Array) -> tuple[Array, ...]:
        """The noise in the side information, if there is any."""
        if not self.student.hinted:
            return ()
        return normals(aside(teacher_key, _HINTS), *self.student.hidden_shapes)

    def guess(self, teacher_key: Array) -> Weights:
        """A draw from the student's prior."""
        return self.student.draw(aside(teacher_key, _GUESS), self.n)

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


def _read_data(model: Model, data: Any) -> Data:
    drawn = isinstance(data, Data | InformedData)
    if not drawn and not (isinstance(data, tuple | list) and len(data) == 2):
        raise ConfigError("expected a dataset of this problem, or a pair (x, y)", "data")
    X = input_rows(data[0], model.d)
    y = read_labels(model.channel, data[1], len(X), recode=not drawn)
    if drawn:
        return Data(X, y, input_rows(data.X_test, model.d))
    return Data(X / math.sqrt(model.d), y, X[:0])


def _turned(model: Model, weights: Weights) -> Weights:
    """Rotate u = Wᵀa/|a| and v into each other so that √(1−t) u + √t v, the teacher's linear
    part, is the same at every t. Given a they are independent normals, so the prior is kept. The
    network's offset and the GLM's b are first turned in the same way."""
    (W, a), v, d = weights.layers, weights.v, model.d
    cos, sin = jnp.sqrt(1 - model.t), jnp.sqrt(model.t)
    if model.glm.intercept is not None and model.learns_last_layer:
        direction = model.network.offset_direction((W,))
        own = direction @ a
        a, v = a + direction * (cos * own - sin * v[d] - own), v.at[d].set(sin * own + cos * v[d])
    direction = a[: len(W)] / jnp.linalg.norm(a[: len(W)])
    u = direction @ W[:, :d]
    W = W.at[:, :d].add(jnp.outer(direction, cos * u - sin * v[:d] - u))
    return weights._replace(layers=(W, a), v=v.at[:d].set(sin * u + cos * v[:d]))
