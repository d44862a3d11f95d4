"""One dataset, with its rows to predict on: the user's, or a teacher's."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from bnn_equiv.commands.preparation import Job, Loader
from bnn_equiv.config.model import AUTO
from bnn_equiv.config.sample import OF_TABLES, OwnDataOptions, SampleConfig
from bnn_equiv.data.read import Table, read_inputs, read_training
from bnn_equiv.data.units import Units, check_table
from bnn_equiv.execution.compiler import run_on_host
from bnn_equiv.model.channels import coded_with_zero
from bnn_equiv.model.network import Data, Model, Weights
from bnn_equiv.numerics.arrays import aside, normals
from bnn_equiv.posteriors.hierarchical import INPUT_SCALE, NOISE_SCALE
from bnn_equiv.problems.building import check_zero_rows, sized
from bnn_equiv.problems.cases import DatasetStream
from bnn_equiv.problems.observables import Observable
from bnn_equiv.problems.problem import Problem
from bnn_equiv.results.result import HYPERPRIOR, Fingerprints
from bnn_equiv.sampling.summary import Statistics

LEAST_WEIGHTS = 10**4
SPARE = 16
"""These further coordinates stand for all directions outside the span."""


def pays(model: Model, rows: int) -> bool:
    """The span is used if the first layer has over LEAST_WEIGHTS, and half of them go."""
    large = model.d * model.widths[0] > LEAST_WEIGHTS and model.d >= 2 * (rows + SPARE)
    return large and model.prior.gaussian and model.prior.rotation_invariant


def narrowed(model: Model, rank: int) -> Model:
    """Give the model that sees the inputs in a span of this `rank`."""
    first, *later = model.network.layers
    width, columns = first.shape  # The biases have a column too.
    shape = width, columns - model.d + rank + SPARE
    return model.with_layers([replace(first, shape=shape), *later])


class Span(NamedTuple):
    """A table with more columns than rows is sampled in the span of its rows.

    The labels see the first layer's weights only along the training inputs, and the prior has no
    favoured direction. So we rotate the inputs and drop the directions that no row has. The weights
    along those keep their prior, and are drawn afresh for whatever is stored.
    """

    basis: np.ndarray
    """Its orthonormal columns, of shape (d, r), span the rows."""

    @classmethod
    def of(cls, X: np.ndarray) -> "Span":
        return cls(np.linalg.qr(X.T)[0])

    def inputs(self, X: np.ndarray) -> np.ndarray:
        """Give each row's r coordinates, and then a short vector as long as the rest of the row.

        Weights from the prior see no more of the rest than its length, so the row's prediction has
        the right law. A fixed random projection gives the vector its direction. If all rows had
        the same, their predictions would share one Monte Carlo error, which no average shows.
        """
        inside = X @ self.basis
        rest = X - inside @ self.basis.T
        short = rest @ np.random.default_rng(0).normal(size=(len(self.basis), SPARE))
        lengths = [np.linalg.norm(each, axis=1, keepdims=True) for each in (rest, short)]
        return np.hstack([inside, short * lengths[0] / np.maximum(lengths[1], 1e-300)])

    def weights(self, reduced: Statistics, rng: np.random.Generator, sd: float = 1.0) -> Statistics:
        """Turn draws of the reduced model's weights into draws of the whole model's. `sd` is that
        of the first layer's prior."""

        def whole(x: np.ndarray, sd: float) -> np.ndarray:
            basis = self.basis.astype(x.dtype)
            prior = sd * rng.standard_normal((*x.shape[:-1], len(basis)), x.dtype)
            return prior + (x[..., :-SPARE] - prior @ basis) @ basis.T

        sds = {"W": sd, "v": 1.0}
        return {name: whole(x, sds[name]) if name in sds else x for name, x in reduced.items()}


Kind = TypeVar("Kind", bound=OwnDataOptions)


@dataclass(frozen=True)
class Dataset:
    training: Table
    queries: Table
    """The inputs to predict on, with their labels if those are known and held out."""
    units: Units
    teacher: Weights | None = None
    hints: tuple[jax.Array, ...] = ()
    """The noise in the side information."""
    span: Span | None = None
    """If there is one, the chains see the inputs in its coordinates."""

    @classmethod
    def of_table(cls, config: OwnDataOptions, model: Model, table: Table) -> "Dataset":
        """A teacher's `table` has no rows until it is `drawn`."""
        y, units = np.asarray(table.y), Units.plain(model.d)
        if config.standardize or config.common_scale:
            units = Units.standardizing(table, labels=model.linear, common=config.common_scale)
        if model.classifies and coded_with_zero(y, discrete=bool(model.channel.outcomes)):
            units = units._replace(y_centre=0.5, y_scale=0.5)
        queries = replace(table, y=None)
        if config.predict is not None:
            queries = read_inputs(config.predict, d=model.d, **table.layout)
        for option, each in ("data", table), ("predict", queries):
            check_table(each, units, model.channel.outcomes, option)
        check_zero_rows(model, units.inputs(table.x), "data")
        return cls(table, queries, units)

    def drawn(self, config: OwnDataOptions, problem: Problem) -> "Dataset":
        keys = DatasetStream(config.seed).keys(problem.student, 0)
        (X, y, X_test), y_test, teacher, hints = run_on_host(_draw, problem, keys)
        queries = _unnamed(X_test, y_test) if config.predict is None else self.queries
        check_table(queries, self.units, problem.student.channel.outcomes, "predict")
        return Dataset(_unnamed(X, y), queries, self.units, teacher, hints)

    def inputs(self, x: np.ndarray) -> np.ndarray:
        """Give rows of the user's as the chains see them."""
        X = self.units.inputs(x)
        return X if self.span is None else self.span.inputs(X)

    @property
    def X(self) -> np.ndarray:
        return self.inputs(self.training.x)

    @property
    def y(self) -> np.ndarray:
        return self.units.labels(np.asarray(self.training.y))

    @property
    def held_out(self) -> np.ndarray | None:
        """These are the labels of the rows to predict on, as the model sees them."""
        return None if self.queries.y is None else self.units.labels(self.queries.y)

    def seen(self, watched: int) -> Data:
        """Give what the chains see, with the first rows to predict on as their test inputs."""
        return Data._make([self.X, self.y, self.inputs(self.queries.x[:watched])])


@dataclass(frozen=True)
class Fitting(Job):
    config: SampleConfig
    problem: Problem
    dataset: Dataset
    observables: tuple[Observable, ...] = ()


def load_dataset(config: Kind, loader: Loader) -> tuple[Kind, Problem, Dataset, Fingerprints]:
    """Read and fingerprint the user's tables, and give the config its sizes."""
    key = [getattr(config, name) for name in (*OF_TABLES, "readout")]
    if config.data is None:
        problem = loader.problem(config := sized(config))
        loader.check_chains(config, problem)  # Sizes past the memory must not be drawn.
        table = _unnamed(np.empty((0, problem.student.d)), np.empty(0))
    else:
        chosen = {"columns": config.columns, "drop": config.drop}
        read_table = partial(read_training, config.data, config.target, **chosen)
        table = loader.once(read_table, "table", *key, large=True)
        table, config = _with_readout(table, config.sized(*table.x.shape))
        problem = replace(loader.problem(config.with_first_noise()), teacher=None)

    def read() -> tuple[Dataset, Fingerprints]:
        dataset = Dataset.of_table(config, problem.student, table)
        tables = {"data": dataset.training, "predict": dataset.queries}
        return dataset, {k: x.digest for k, x in tables.items() if getattr(config, k) is not None}

    dataset, known = loader.once(read, "dataset", *key, config.d, large=True)
    prior = {HYPERPRIOR: [INPUT_SCALE, NOISE_SCALE]} if config.auto else {}
    return config, problem, dataset, known | prior


def _with_readout(table: Table, config: Kind, few: int = 10) -> tuple[Table, Kind]:
    """`auto` takes words and booleans, 0 and 1, or ±1 for two classes, and says so if it takes a
    `few` other whole numbers for quantities."""
    values = np.unique(np.asarray(table.y))
    two_classes = values.tolist() in ([0, 1], [-1, 1])
    if config.readout == AUTO and not two_classes and 1 < len(values) <= min(few, len(table.x) / 3):
        note = (
            f"The labels have only {len(values)} values, and are fitted as numbers. If they stand "
            "for classes, fit one against the rest, as 1 and 0."
        )
        table = replace(table, notes=(*table.notes, note))
    return table, config.for_labels(two_classes=two_classes)


def _draw(problem: Problem, keys: jax.Array) -> tuple:
    input_key, teacher_key, test_key, spare_key = keys
    data, teacher = problem.draw_from(input_key, teacher_key)
    s = problem.truth(aside(spare_key), teacher, data.X_test)
    y_test = problem.labeller.labels(s, *normals(test_key, s.shape, s.shape))
    return data, y_test, teacher, problem.hints(teacher_key)


def _unnamed(X: np.ndarray, y: np.ndarray) -> Table:
    rows, d = X.shape
    return Table((*range(d), None), x=X * math.sqrt(d), y=y, rows=tuple(range(1, rows + 1)))
