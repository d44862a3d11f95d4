"""What is read from each posterior draw, on the device.

Every draw gives:

    prediction  (test,)  E[y | s] at the test inputs, each with a fresh ξ
    floor       ()       the mean of Var(y | s) there
    log_likelihood ()    Σ ln P_out(y | s)
    loss        ()       the mean of (y − f(s))²/Δ or, unless the noise is additive, of −ln P_out
    norm        ()       the mean of the squared weights
    monitor     (test,)  the prediction that is least blurred by fresh noise
    probes      (3,)     the loss, the monitor at one test input, and the network's part of s²
    weight      ()       the dataset's weight in any mean; 1 but for `tilting`

Thermodynamic integration adds, with r = (y − f(s))/Δ:

    fit         (n,)     f(s) at the training inputs
    residual    (n,)     r
    tangents    (3, n)   f′(s) times each part of s: the network's, ρ v·x/√d and √ε ξ
    work        (3,)     r·tangents/n

For a smooth model, the general estimators add the readings of `controls` at the ends of the path
and those of `path_controls` between them.

The gp estimator adds the means given the hidden layers, less those of the Gaussian process:

    delta (d + n,), the excess residual as `gp_controls.whitened` gives it, and as `monitor` the
    excess prediction; and the readings of `gp_controls`.

On a given dataset the weights are read too; see `prediction.Networks`.
"""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from bnn_equiv.estimators import gp_controls
from bnn_equiv.estimators.controls import Guide, read_controls
from bnn_equiv.estimators.experiment import Experiment, Given
from bnn_equiv.estimators.gp_controls import Centre, whitened
from bnn_equiv.estimators.path_controls import read_path_controls
from bnn_equiv.estimators.prediction import Networks
from bnn_equiv.estimators.process import path_process
from bnn_equiv.estimators.tilting import choose_teacher
from bnn_equiv.model.network import Data, Weights
from bnn_equiv.numerics.arrays import STATIC
from bnn_equiv.numerics.randomness import aside, normals
from bnn_equiv.numerics.shortcuts import only_where
from bnn_equiv.posteriors.collapsed import Collapsed, Conditional
from bnn_equiv.posteriors.joint import Joint
from bnn_equiv.posteriors.preconditioned import Preconditioned
from bnn_equiv.problems.cases import Cases
from bnn_equiv.problems.observables import Observable
from bnn_equiv.sampling.driver import Start
from bnn_equiv.sampling.summary import Statistics


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Reader:
    """One case's posterior, as a target for the driver."""

    integrates: bool = field(metadata=STATIC)
    path_controlled: bool = field(metadata=STATIC)
    shows_weights: bool = field(metadata=STATIC)
    of_glm: bool = field(metadata=STATIC)
    observables: tuple[Observable, ...] = field(metadata=STATIC)
    plain: Joint | Preconditioned | None
    """The posterior that is sampled; if None, the collapsed one is."""
    collapsed: Collapsed | None
    centre: Centre | None
    guide: Guide | None
    teacher: Weights | None
    weight: Array

    @property
    def posterior(self) -> Joint | Preconditioned | Collapsed:
        posterior = self.collapsed if self.plain is None else self.plain
        assert posterior is not None
        return posterior

    def read(self, key: Array, q: Array) -> Statistics:
        posterior, test_shape = self.posterior, self.posterior.data.X_test.shape[:1]
        if not isinstance(posterior, Collapsed):
            return self.read_weights(posterior.weights(q), normals(key, test_shape)[0])
        test_xi, *prior = normals(key, test_shape, *posterior.completion_shapes)
        given = posterior.given(q)
        return self.read_weights(posterior.complete(q, given, prior), test_xi, given)

    def read_weights(
        self, weights: Weights, test_xi: Array, given: Conditional | None = None
    ) -> Statistics:
        model, data = self.posterior.model, self.posterior.data
        parts = model.parts(weights, data.X)
        s = model.mix(parts)
        test_parts = model.parts(weights._replace(xi=test_xi), data.X_test)
        prediction, noise = model.moments(model.mix(test_parts))
        statistics = {
            "weight": self.weight,
            "prediction": prediction,
            "floor": noise.mean(),
            "log_likelihood": model.log_likelihood(data.y, s).sum(),
            "norm": jnp.mean(model.pack(weights) ** 2),
            "monitor": model.moments(model.mix(test_parts.at[2].set(0)))[0],
        }
        fit = model.moments(s)[0]
        if model.additive:
            statistics["loss"] = jnp.mean((data.y - fit) ** 2) / model.noise
        else:
            statistics["loss"] = -statistics["log_likelihood"] / len(s)
        if self.integrates:
            residual = (data.y - fit) / model.noise
            tangents = jax.grad(lambda s: model.moments(s)[0].sum())(s) * parts
            work = jnp.mean(residual * tangents, axis=1)
            statistics |= {"fit": fit, "residual": residual, "tangents": tangents, "work": work}
        inner = (model.t > 0) & (model.t < 1)
        if self.path_controlled:
            statistics |= only_where(inner, partial(read_path_controls, model, data, weights, s))
        if self.guide is not None:
            draw = weights, s, model.mix(test_parts)
            statistics |= only_where(~inner, partial(read_controls, model, data, self.guide, *draw))
        actual = weights._replace(layers=(*model.actual(weights.layers[:-1]), weights.a))
        if self.shows_weights:
            statistics |= Networks.from_weights(actual, of_glm=self.of_glm).named()
        if self.collapsed is not None:
            statistics |= self._read_means(self.collapsed, weights, given)
        if self.observables:
            values = [observable(actual, self.teacher, data) for observable in self.observables]
            statistics["observables"] = jnp.concatenate(values)
        scale = jnp.mean(test_parts[0] ** 2)
        return statistics | {
            "probes": jnp.stack([statistics["loss"], statistics["monitor"][0], scale])
        }

    def _read_means(
        self, collapsed: Collapsed, weights: Weights, given: Conditional | None
    ) -> Statistics:
        q = collapsed.position(weights)
        given = collapsed.given(q) if given is None else given
        prediction = collapsed.predict(q, given)
        if self.centre is None:
            shown = {"a_mean": given.last_layer} if self.shows_weights else {}
            return shown | {"monitor": prediction}
        monitor = prediction - self.centre.prediction
        delta = whitened(collapsed, given.residual - self.centre.residual)
        statistics, model = {"monitor": monitor, "delta": delta}, collapsed.model
        large = min(model.d, model.p) >= gp_controls.SMALLEST_SIZE
        if model.has_gradient and model.simple and large:
            draw = collapsed, self.centre, q, given.gradient
            statistics |= only_where(model.t > 0, partial(gp_controls.read_for_delta, *draw, delta))
            statistics |= only_where(
                model.t == 0, partial(gp_controls.read_for_monitor, *draw, monitor)
            )
        return statistics


def prepare(experiment: Experiment, case: Cases) -> Start:
    """Draw one case's dataset. Chains start at its teacher, whose readings are the reference."""
    problem, table = experiment.problem.at(case.t, case.noise), experiment.table
    input_key, teacher_key, test_key, chain_key = case.keys()
    model, (X, X_test) = problem.student, problem.inputs(input_key)
    if table is None:
        y, teacher = problem.label(teacher_key, X)
        centre, weight = None, jnp.ones(())
    else:
        process = path_process(model, table, jnp.concatenate([X, X_test]), problem.n)
        factor = process.factor()
        teacher_key, weight = choose_teacher(teacher_key, problem, X, process, factor)
        y, teacher = problem.label(teacher_key, X)
        centre = Centre(*process.means(factor, y), factor.inverse, process.covariance[problem.n :])

    drawn = Given(Data(X, y, X_test), teacher, problem.hints(teacher_key))
    data, known, hints = experiment.given or drawn
    model, teacher = model.informed(teacher if known is None else known, hints)
    # Without a teacher of the student's kind, a draw from the prior gives the reference its shapes.
    teacher = problem.guess(teacher_key) if problem.mismatched else teacher
    conditions = experiment.form == "collapsed" or table is not None
    plain: Joint | Preconditioned | None = None
    if experiment.form == "plain":
        plain = Joint(model, data)
    elif experiment.form == "sites":
        plain = Preconditioned.build(model, data)
    reader = Reader(
        integrates=experiment.integrates,
        path_controlled=experiment.path_controlled,
        shows_weights=experiment.given is not None,
        of_glm=experiment.of_glm,
        observables=experiment.observables,
        plain=plain,
        collapsed=Collapsed.build(model, data) if conditions else None,
        centre=centre,
        guide=Guide.build(model, data) if experiment.controlled else None,
        teacher=known,
        weight=weight,
    )
    reference = reader.read_weights(teacher, normals(test_key, (problem.test_points,))[0])
    if problem.mismatched and known:
        reference["prediction"], reference["floor"] = problem.answers(test_key, known, data.X_test)
    if isinstance(posterior := reader.posterior, Preconditioned):
        position = posterior.start(teacher, aside(test_key))
    else:
        position = posterior.position(teacher)
    return Start(reader, chain_key, position, reference)
