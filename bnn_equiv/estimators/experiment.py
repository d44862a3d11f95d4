"""From a case to a posterior, and the statistics that are taken from each of its draws.

All of this runs on the device. Every draw gives:

    prediction      (test,)  E[y | s] at the test inputs, each with a fresh ξ
    monitor         (test,)  the prediction that is least blurred by fresh noise
    floor           ()       the mean of Var(y | s) there
    log_likelihood  ()       Σ ln P_out(y | s)
    loss            ()       the mean of (y − f(s))²/Δ or, without additive noise, of −ln P_out
    norm            ()       the mean of the squared weights
    probes          (3,)     the loss, the monitor at one test input, and the network's part of s²
    weight          ()       the dataset's importance weight in any mean; usually 1

An experiment's `readers` add more, and any `probes` of theirs follow these three.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, field, replace
from functools import partial, wraps
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.execution.costs import Costs
from bnn_equiv.model.network import Data, Masked, Model, Weights
from bnn_equiv.numerics.arrays import STATIC, Pytree, aside, normals
from bnn_equiv.posteriors.collapsed import Collapsed, Conditional
from bnn_equiv.posteriors.posterior import Joint, Posterior
from bnn_equiv.posteriors.preconditioned import Preconditioned
from bnn_equiv.problems.cases import Cases, DatasetStream, Stage
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem
from bnn_equiv.sampling.driver import Start
from bnn_equiv.sampling.summary import Statistics


class Labelled(NamedTuple):
    """A dataset with its teacher, if it has one, and the noise in the side information."""

    data: Data
    teacher: Weights | None
    hints: tuple[Array, ...] = ()


class Draw(NamedTuple):
    """One set of weights, and what every reader needs of it."""

    posterior: Posterior
    weights: Weights
    parts: Array
    """The three parts of s at the training inputs, as `Model.parts` gives them."""
    s: Array
    test_s: Array
    smooth_s: Array
    """The mean of `test_s` given the chain's position, and so without any fresh noise."""
    conditional: Conditional | None
    """If the posterior is collapsed, the labels' law given the hidden layers."""
    is_reference: bool = False
    """Whether these are the weights that the chains start from, and no draw of theirs."""

    @property
    def model(self) -> Model:
        return self.posterior.model

    @property
    def data(self) -> Data:
        return self.posterior.data

    @property
    def actual(self) -> Weights:
        """The weights that a user sees."""
        return self.model.actual(self.weights)


def chains_only(read: Callable[..., Statistics]) -> Callable[..., Statistics]:
    """Mark a reader whose values at the teacher nobody needs. They become NaN, and so it is
    compiled once instead of twice."""

    @wraps(read)
    def marked(*arguments: Any) -> Statistics:
        found = read(*arguments)
        unknown = partial(jnp.full_like, fill_value=jnp.nan)
        return jax.tree.map(unknown, found) if arguments[-1].is_reference else found

    return marked


class Experiment(Pytree):
    """The device's side of a run: it draws a dataset, builds its posterior and reads each draw."""

    problem: Problem
    _: KW_ONLY
    form: str = field(default="joint", metadata=STATIC)
    """The form of the posterior that is sampled."""
    observables: tuple[Observable, ...] = field(default=(), metadata=STATIC)
    has_chains: ClassVar[bool] = True
    """If not, only its own `programs` are compiled."""
    per_sample: ClassVar[tuple[str, ...] | None] = None
    """If its device code heeds the mask of padded datasets, it names here the statistics whose last
    axis ends with an entry for each sample."""

    def padded(self, size: int) -> Self:
        """Give the one that the device runs on datasets of this size."""
        problem = replace(self.problem, n=size, filled=np.int32(self.problem.n))
        return replace(self, problem=problem)

    def costs(self, costs: Costs) -> Costs:
        """Add its own operations and memory to those of the chains."""
        return costs

    def programs(self) -> Mapping[str, Callable[[Any, Cases], Any]]:
        """Name any functions of (experiment, case) for `Sampler.evaluate` to run."""
        return {}

    def cases(
        self, source: DatasetStream, stage: Stage, indices: np.ndarray, step_size: float
    ) -> Cases:
        return source.cases(self.problem.student, stage, indices, step_size)

    def inputs(self, case: Cases, key: Array) -> tuple[Problem, Array, Array]:
        """Give a case's problem, and draw its X and X_test."""
        problem = self.problem.at(case.t, case.noise)
        X, X_test = problem.inputs(key)
        if (shown := problem.filled if case.shown is None else case.shown) is None:
            return problem, X, X_test
        student = Masked(**vars(problem.student), observed=jnp.arange(problem.n) < shown)
        if case.sequential is not None:
            following = problem.law.following(student.shown(X.T).T, X_test)
            X_test = jnp.where(case.sequential, following, X_test)
        return replace(problem, student=student), X, X_test

    def choose_teacher(
        self, problem: Problem, key: Array, X: Array, X_test: Array
    ) -> tuple[Array, Array, Any]:
        """Give the key of a case's teacher, its importance weight, and a context for `readers`.
        By default the context is that key."""
        return key, jnp.ones(()), key

    def dataset(self, drawn: Labelled) -> Labelled:
        """Give the dataset of a case that has drawn this one."""
        return drawn

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        """Give further functions from a Draw to its statistics. Each is a Partial, so that it can
        hold arrays that are computed once a dataset."""
        return []

    def prepare(self, case: Cases) -> Start:
        """Draw one case's dataset. Chains start at its teacher, who gives the reference."""
        input_key, teacher_key, test_key, chain_key = case.keys()
        problem, X, X_test = self.inputs(case, input_key)
        teacher_key, weight, context = self.choose_teacher(problem, teacher_key, X, X_test)
        y, drawn = problem.label(teacher_key, X)
        own = Labelled(Data(X, y, X_test), drawn, problem.hints(teacher_key))
        data, teacher, hints = self.dataset(own)
        model, start = problem.student.informed(teacher or drawn, hints)
        # Without a teacher of the student's kind, a prior draw gives the reference's shapes.
        start = problem.guess(teacher_key) if problem.mismatched else start

        posterior = _FORMS[self.form](model, data)
        seen = teacher and problem.labeller.actual(teacher)
        readers = self.readers(posterior, context)
        target = CaseTarget(posterior, readers, seen, weight, self.observables)
        (test_xi,) = normals(test_key, (problem.test_points,))
        reference = target.read_weights(start, test_xi)
        if problem.mismatched and teacher:
            answers = problem.answers(test_key, teacher, data.X_test)
            reference["prediction"], reference["floor"] = answers
        return Start(target, chain_key, position_of(posterior, start, test_key), reference)


def position_of(posterior: Posterior, weights: Weights, key: Array) -> Array:
    """Give a position that stands for these weights. Where many do, it is drawn among them."""
    if isinstance(posterior, Preconditioned):
        return posterior.start(weights, aside(key))
    return posterior.pack(weights)


_FORMS: dict[str, Callable[[Model, Data], Posterior]] = {
    "joint": Joint,
    "collapsed": Collapsed.build,
    "preconditioned": Preconditioned.build,
}


class CaseTarget(Pytree):
    """One case's posterior, as the driver samples it."""

    posterior: Posterior
    readers: list[Partial]
    teacher: Weights | None
    weight: Array
    observables: tuple[Observable, ...] = field(metadata=STATIC)

    def read(self, key: Array, q: Array) -> Statistics:
        posterior, test_shape = self.posterior, self.posterior.data.X_test.shape[:1]
        if not isinstance(posterior, Collapsed):
            (test_xi,) = normals(key, test_shape)
            return self.read_weights(posterior.unpack(q), test_xi, drawn=True)
        test_xi, *prior = normals(key, test_shape, *posterior.completion_shapes)
        given = posterior.given(q)
        return self.read_weights(posterior.complete(q, given, prior), test_xi, given, drawn=True)

    def read_weights(
        self,
        weights: Weights,
        test_xi: Array,
        given: Conditional | None = None,
        drawn: bool = False,
    ) -> Statistics:
        """Weights that no chain has `drawn` give the reference, which needs no monitor."""
        posterior, model, data = self.posterior, self.posterior.model, self.posterior.data
        parts = posterior.parts(weights)
        test_parts = model.parts(weights._replace(xi=test_xi), data.X_test)
        s, test_s = model.mix(parts), model.mix(test_parts)
        prediction, noise = model.moments(test_s)
        if isinstance(posterior, Collapsed):
            q = posterior.pack(weights)
            given = given or posterior.given(q)
            monitor = smooth_s = posterior.mean_labels(q, data.X_test, given)
        else:
            smooth_s = model.mix(test_parts.at[2].set(0))
            monitor = model.moments(smooth_s)[0]
        log_likelihood = model.log_likelihood(data.y, s).sum()
        n = model.count(len(s))
        loss = -log_likelihood / n
        if model.additive:
            loss = jnp.sum(model.shown(data.y - model.moments(s)[0]) ** 2) / (n * model.noise)
        found = {"prediction": prediction, "floor": noise.mean()}
        found["monitor"] = monitor if drawn else jnp.full_like(monitor, jnp.nan)
        found |= {"log_likelihood": log_likelihood, "loss": loss, "weight": self.weight}
        unknowns = model.pack(weights._replace(xi=model.shown(weights.xi)))
        found["norm"] = unknowns @ unknowns / (model.unknowns(0) + n)

        draw = Draw(posterior, weights, parts, s, test_s, smooth_s, given, not drawn)
        for reader in self.readers:
            found |= reader(draw)
        if self.observables:
            values = [each(draw.actual, self.teacher, data) for each in self.observables]
            found["observables"] = jnp.concatenate(values)
        scale = jnp.mean(test_parts[0] ** 2)
        probes = [loss, found["monitor"][0], scale, *found.get("probes", ())]
        return found | {"probes": jnp.stack(probes)}
