"""The surrogate's own losses, which need teachers and no chain.

A *group* is one set of inputs with many teachers. Each teacher of the model at t has a twin, a
teacher of the GLM with the same affine part and the same noises, so their losses differ little.
A group gives these means, of shape (hidden layers, 2) for the model and the twin:

    error           (y − ŷ_S)²
    floor           Var(y | s)
    agreement       y sign(ŷ_S)
    log_ratio       ln P_S(y) − ln P_out(y | s)
    log_likelihood  ln P_out(y | s)

Their control variates have the mean 0 exactly, and follow the miss of a linear predictor,
s − ω ≈ r − ν. Here r = s_test − H s is the miss without label noise, and ν = H e, where e is the
label's own noise on the scale of s. Given the teacher, the entries of e are independent with mean
0. Given the hidden layers, s and r are jointly Gaussian.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf

from bnn_equiv.estimators.errors import exact_glm
from bnn_equiv.estimators.process import prior_of
from bnn_equiv.estimators.reduction import Paired, regress
from bnn_equiv.estimators.surrogate_predictor import Belief, Predictor, equivalent_noise
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.model.activations import erf_kernel
from bnn_equiv.model.kernels import KernelTable, Moments, glm_moments
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import aside, normals, once, only_where
from bnn_equiv.numerics.linalg import unit_vectors
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns

MOST_INPUTS = 128
"""More test inputs would add less precision than more groups."""


class Teachers(NamedTuple):
    """The leading axes of each array are (hidden layers, last layer)."""

    hidden: tuple[Array, ...]
    """These have the first axis alone, like the features, whose shape is (sets, p, rows)."""
    features: Array
    v: Array
    """The twin's coordinates."""
    s: Array
    """The pre-outputs of the model and of the twin, along a further first axis."""
    noises: tuple[Array, ...]
    """The normals that make labels of them."""
    sizes: list[Array]
    """Control variates from the lengths of all these."""


def shape_of(model: Model, nodes: int) -> tuple[int, int]:
    """Count a group's sets of hidden layers, and the last layers of each. Those are cheap, unless
    each fit takes a quadrature."""
    return (8, 12 if nodes else 32) if model.learns_last_layer else (16, 1)


def measure(
    problem: Problem,
    table: KernelTable | None,
    nodes: int,
    key: Array,
    X: Array,
    X_test: Array,
    with_law: Array,
) -> dict[str, Array]:
    """Give one group's losses and control variates. The student's mask says which samples count.
    The two logarithmic losses are 0 unless they are wanted `with_law`."""
    model = problem.student
    observed, n, inputs = model.observed, len(X), jnp.concatenate([X, X_test[:MOST_INPUTS]])
    assert observed is not None
    model = model.shown_all
    if model.hinted:
        known, centres = jnp.sqrt(1 - model.prior.spread**2), normals(key, *model.hidden_shapes)
        model = model.centred(known * each for each in centres)
    (sets, count), tau = shape_of(model, nodes), equivalent_noise(model, nodes, observed.sum())
    teachers = _draw(model, aside(key), inputs, n, (sets, count), problem.law.standard)

    def side(t: Array, prior: Moments, s: Array) -> tuple[Predictor, dict[str, Array], Array]:
        predictor = Predictor.build(replace(model, t=t), prior, observed, tau)
        y = model.labels(*(x[..., :n] for x in (s, *teachers.noises)))
        belief, _ = predictor.fit(nodes, y.reshape(-1, n))
        at_test = [x.reshape(sets * count, -1)[:, n:] for x in (s, *teachers.noises)]
        (mean, floor), guess = model.moments(at_test[0]), belief.label.mean
        losses = {"error": floor + (mean - guess) ** 2, "floor": floor}
        losses["agreement"] = jnp.sign(guess) * mean
        losses = {name: x.mean(axis=1) for name, x in losses.items()}
        losses |= only_where(
            with_law, partial(_log_losses, predictor.model, nodes, belief, *at_test)
        )
        controls = [_of_label_noise(model, predictor, s, y)]
        if model.classifies and problem.law.standard:
            controls.append(_of_test_inputs(predictor, inputs, teachers.v, belief.dual))
        return predictor, losses, jnp.concatenate(controls)

    own = model.t, prior_of(model, table, inputs, n)
    twin = 1.0, glm_moments(model, inputs, n)
    times, priors = jax.tree.map(lambda *x: jnp.stack(x), own, twin)
    predictors, losses, of_fits = jax.vmap(side)(times, priors, teachers.s)
    first, second = (jax.tree.map(itemgetter(k), predictors) for k in range(2))
    controls = _controls(model, inputs, teachers, first, second, exact=table is not None)
    lengths = jnp.sum(inputs**2, axis=1) - model.glm.mean_square
    return {name: x.reshape(2, sets, count).mean(axis=2).T for name, x in losses.items()} | {
        "controls": jnp.concatenate([*of_fits, *controls]).T,
        "lengths": jnp.stack([_mean_over(observed, lengths[:n]), jnp.mean(lengths[n:])]),
        "samples": observed.sum(),
        "tau": tau,
        "glm_spread": second.spread[n:].mean(),
    }


def _draw(
    model: Model, key: Array, inputs: Array, n: int, shape: tuple[int, int], spherical: bool
) -> Teachers:
    """The inputs are `spherical` if no rotation changes their law."""
    t, layers = model.t, [(shape[0], *each) for each in model.hidden_shapes]
    by_row = len(inputs), 2 + model.flips, *shape
    by_teacher = shape + model.last_shape, shape + model.glm_shape
    *positions, a, v, noises = normals(key, *layers, *by_teacher, by_row)
    # The training rows were drawn last, so that padding them changes no other number.
    xi, z, *toss = once(jnp.moveaxis(jnp.roll(noises, n, axis=0), 0, -1))
    if not model.learns_last_layer:
        a = jnp.broadcast_to(jnp.asarray(model.fixed_layer, a.dtype), a.shape)
    pairs = zip(model.network.layers, positions, strict=False)
    hidden = tuple(jax.vmap(layer.split)(each)[0] for layer, each in pairs)
    features = jax.vmap(model.features, (0, None))(tuple(positions), inputs).mT
    # Any unit vector that does not depend on W makes a standard normal of its rows.
    back = a[..., : model.p]
    for W in hidden[:0:-1]:
        back = back @ W
    back, d = unit_vectors(back), model.d
    linear = jnp.sqrt(1 - t) * back @ hidden[0] + jnp.sqrt(t) * v[..., :d]
    sizes = [jnp.mean(W**2, axis=(1, 2)) - 1 for W in (*hidden, z[..., n:])]
    if not model.prior.gaussian:
        # Other weights give no normal, though their coordinates do. With spherical inputs a GLM's
        # teacher matters only by its length, so the twin may point along the model's linear part.
        normal = jnp.sqrt(1 - t) * back @ positions[0][..., :d] + jnp.sqrt(t) * v[..., :d]
        length, size = (jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (linear, normal))
        sizes.append(jnp.mean(linear**2, axis=(1, 2)) - 1)
        linear = jnp.where(spherical & (length > 0), linear * size / length, normal)
    twin = v.at[..., :d].set(linear)
    if model.glm.intercept is not None and model.learns_last_layer:
        directions = jax.vmap(model.network.offset_direction)(tuple(positions))
        offset = jnp.einsum("slp,sp->sl", a, directions)
        twin = twin.at[..., -1].set(jnp.sqrt(1 - t) * offset + jnp.sqrt(t) * v[..., -1])
    G, own = model.glm.design(inputs), model.glm.offset + jnp.sqrt(model.epsilon) * xi
    s = jnp.sqrt(1 - t) * (a @ features) + jnp.sqrt(t) * (v @ G.T + own)
    sizes.append(jnp.mean(twin**2, axis=(1, 2)) - 1)
    if model.learns_last_layer:
        excess = jnp.mean(a**2, axis=2) - 1
        sizes += [excess.mean(axis=1), jnp.mean(excess**2, axis=1) - 2 / a.shape[-1]]
    return Teachers(hidden, features, twin, jnp.stack([s, twin @ G.T + own]), (z, *toss), sizes)


def _log_losses(
    model: Model, nodes: int, belief: Belief, s: Array, z: Array, *toss: Array
) -> dict[str, Array]:
    """The test labels are summed out, or come in opposite pairs."""
    if outcomes := model.channel.outcomes:
        y = jnp.stack([jnp.full_like(s, each) for each in outcomes])
    else:
        y = jnp.stack([model.labels(s, each, *toss) for each in (z, -z)])
    s = jnp.broadcast_to(s, y.shape)
    own = model.log_likelihood(y, s)
    weights = jnp.exp(own) if outcomes else jnp.full_like(y, 0.5)
    own = jnp.where(weights > 0, own, 0)
    found = {"log_ratio": jnp.log(belief.law(model, nodes, y)[0]) - own, "log_likelihood": own}
    return {name: jnp.sum(weights * x, axis=0).mean(axis=1) for name, x in found.items()}


class Covariances(NamedTuple):
    """Of s and r, with one row for each set of hidden layers or one for all."""

    own: Array
    """Var s, at the training inputs and then at the test inputs."""
    cross: Array
    """Cov(r, s) at the test inputs."""
    square: Array
    """Var r."""

    @classmethod
    def of_features(cls, F: Array, H: Array) -> "Covariances":
        """For s = a F with standard normal a, where F has the shape (sets, p, rows)."""
        n = H.shape[1]
        misses = F[..., n:] - F[..., :n] @ H.T
        return cls(jnp.sum(F**2, 1), jnp.sum(misses * F[..., n:], 1), jnp.sum(misses**2, 1))

    @classmethod
    def of_glm(cls, model: Model, inputs: Array, H: Array) -> "Covariances":
        own, cross, square = cls.of_features(model.glm.design(inputs).T[None], H)
        noise = model.epsilon * (1 + jnp.sum(H**2, axis=1))[None]
        return cls(own + model.epsilon, cross + model.epsilon, square + noise)


def _controls(
    model: Model, inputs: Array, teachers: Teachers, own: Predictor, twin: Predictor, *, exact: bool
) -> Iterator[Array]:
    """Each has its control variates along the first axis, and the sets along the second."""
    (s, twin_s), n, H = teachers.s, len(own.observed), own.gains
    yield jnp.stack(teachers.sizes)
    yield _of_preoutputs(model, twin, twin_s, Covariances.of_glm(model, inputs, twin.gains))
    yield _of_hidden_layers(teachers.hidden, inputs, twin.gains)
    square = jnp.mean(_misses(own, s)[1] ** 2, axis=1)
    if model.learns_last_layer:
        ends = Covariances.of_features(teachers.features, H), Covariances.of_glm(model, inputs, H)
        given = jax.tree.map(lambda x, y: (1 - model.t) * x + model.t * y, *ends)
        square = given.square
        yield _of_preoutputs(model, own, s, given)
    if exact:  # The predictor's prior is then the true one, and gives the mean of r².
        K = own.prior.covariance
        expected = own.prior.variance[n:] - jnp.sum(H * (2 * K[n:] - H @ K[:n]), axis=1)
        yield (square.mean(axis=1) - expected.mean())[None]


def _mean_over(observed: Array, values: Array) -> Array:
    return values @ observed.astype(values.dtype) / jnp.maximum(observed.sum(), 1)


def _misses(predictor: Predictor, s: Array) -> tuple[Array, Array]:
    """Give s less its mean, and r, from pre-outputs of shape (sets, last layers, rows)."""
    s, n = s - predictor.prior.mean[None, None], len(predictor.observed)
    return s, s[..., n:] - s[..., :n] @ predictor.gains.T


def _of_label_noise(model: Model, predictor: Predictor, s: Array, y: Array) -> Array:
    """Give rν and ν² less its mean, each weighted by how much a test label tells of s."""
    H, n = predictor.gains, len(predictor.observed)
    width = jnp.sqrt(predictor.spread[n:].mean())
    (up, up_noise), (down, down_noise) = model.moments(s + width), model.moments(s - width)
    slope = (up - down) / 2
    weight = slope / (slope**2 + (up_noise + down_noise) / 2 + 1e-6)
    mean, variance = model.moments(s[..., :n])
    nu = (weight[..., :n] * (y - mean)) @ H.T
    nu_variance = (weight[..., :n] ** 2 * variance) @ H.T**2
    both = jnp.stack([_misses(predictor, s)[1] * nu, nu**2 - nu_variance])
    return jnp.mean((weight * slope)[None, ..., n:] * both, axis=(2, 3))


def _of_test_inputs(predictor: Predictor, inputs: Array, v: Array, dual: Array) -> Array:
    """Where labels are signs, the teacher's mean label and the guess are close to erf(a·x) and
    erf(b·x). Give the products that make up the error, less their means over Gaussian x."""
    model, n = predictor.model, len(predictor.observed)
    unsure = _mean_over(predictor.observed, predictor.spread[:n])
    a = model.rho * v[..., : model.d] / jnp.sqrt(2 * (model.noise + model.epsilon))
    b = (model.rho**2 * dual @ inputs[:n]).reshape(a.shape) / jnp.sqrt(2 * (model.noise + unsure))

    def product(a: Array, b: Array) -> Array:
        known = erf_kernel(*(jnp.mean(x, axis=2) for x in (a * a, b * b, a * b)))
        return jnp.mean(erf(a @ inputs[n:].T) * erf(b @ inputs[n:].T), axis=2) - known

    return jnp.stack([product(a, b), product(b, b)]).mean(axis=2)


def _of_preoutputs(model: Model, predictor: Predictor, s: Array, given: Covariances) -> Array:
    """Give r² and s² less their means. A Gaussian bump in s stands for the readout's slope."""
    (s, r), n, c = _misses(predictor, s), len(predictor.observed), model.signal / 2
    own, cross, square = (each[:, None] for each in given)
    bump, height = jnp.exp(-(s**2) / (2 * c)), 1 / jnp.sqrt(1 + own / c)
    narrowed = square - cross**2 / (own[..., n:] + c)
    found = [
        r**2 - square,
        bump[..., n:] * r**2 - height[..., n:] * narrowed,
        (bump - height)[..., n:],
        _mean_over(predictor.observed, (bump - height)[..., :n])[..., None],
        (s**2 - own)[..., n:],
    ]
    return jnp.stack([each.mean(axis=(1, 2)) for each in found])


def _of_hidden_layers(hidden: tuple[Array, ...], inputs: Array, H: Array) -> Array:
    """Give the square miss of the layers' product, which is a GLM on average."""
    n, linear = H.shape[1], hidden[0] / hidden[0].shape[1] ** 0.5
    for W in hidden[1:]:
        linear = W @ linear / W.shape[1] ** 0.5
    rows = inputs[n:] - H @ inputs[:n]
    gram = rows.T @ rows / len(rows)
    return jnp.sum((linear @ gram) * linear, axis=(1, 2))[None] - jnp.trace(gram)


class Groups(NamedTuple):
    """What some groups measured, on the host. The leading axes are (group, dataset).

    Some control variates differ between the sets of hidden layers in a group, and are fitted within
    groups. The others, which depend on the inputs and on k, are fitted between them.
    """

    losses: Mapping[str, Paired]
    """The last axis is that of the sets."""
    known: dict[str, Paired]
    """The means of the losses that need no measuring."""
    within: np.ndarray
    between: np.ndarray

    @classmethod
    def of(cls, problem: Problem, measured: Columns, shown: range | None) -> "Groups":
        """k is uniform over `shown`, unless the student sees all samples."""
        model, tau, known = problem.student, float(measured["tau"][0, 0]), {}
        between = [np.zeros_like(measured["tau"])] * 2
        if shown is not None:
            names = ["error", "log_ratio", "log_likelihood"]
            k, size = measured["samples"] - np.mean(shown), len(shown)
            between = [k / size, (k**2 - (size**2 - 1) / 12) / size**2]
        else:
            names = ["error", "floor", *["agreement"] * model.classifies]
            if problem.law.standard and 0 < tau < np.inf:
                between[0] = measured["glm_spread"] - (exact_glm(problem.at(1.0, tau)).error - tau)
        if model.additive:
            known["floor"] = Paired(model.noise)
            known["log_likelihood"] = Paired(-normal_entropy(model.noise))
        losses = {x: Paired.of(*np.moveaxis(measured[x], -1, 0)) for x in names if x not in known}
        return cls(losses, known, measured["controls"], np.dstack([measured["lengths"], *between]))

    def fit(self) -> dict[str, list[float]]:
        """Give the coefficients, under names such as `gap_error`, from one group a dataset."""
        sided = ((name, *x) for name, loss in self.losses.items() for x in vars(loss).items())
        return {f"{side}_{name}": self._coefficients(values[0]) for name, side, values in sided}

    def _coefficients(self, loss: np.ndarray) -> list[float]:
        """Three digits are enough, and keep most rounding errors out of the plan."""
        (within,), (between,) = self.within, self.between
        centred = within - within.mean(axis=1, keepdims=True)
        inner = regress(centred.reshape(loss.size, -1), loss.ravel())
        left = np.mean(loss - within @ inner, axis=1)
        outer, (rows, count) = regress(between, left), between.shape
        # As James and Stein do, take off the share of that fit which chance explains.
        fitted = (between - between.mean(axis=0)) @ outer
        explained, chance = fitted.var(), (left - fitted).var() * count / (rows - count - 1)
        outer *= 1 - chance / explained if explained > chance else 0
        return [float(f"{x:.3g}") for x in (*inner, *outer)]

    def means(self, fit: Mapping[str, list[float]]) -> dict[str, Paired]:
        """Average each dataset's groups, less the control variates."""
        controls = np.dstack([self.within.mean(axis=2), self.between])

        def mean(loss: np.ndarray, key: str) -> np.ndarray:
            return np.mean(loss.mean(axis=2) - controls @ fit[key], axis=0)

        return self.known | {
            name: Paired(mean(loss.glm, f"glm_{name}"), mean(loss.gap, f"gap_{name}"))
            for name, loss in self.losses.items()
        }
