"""The estimator `starts`: chains from named starts, with no annealing, and each start's estimates.

Every error is taken against the teacher, so it holds whether or not the chains reach equilibrium.
With a matched teacher the two starts bracket the Bayes error. Chains from the prior are a learner,
and none beats it; chains from the teacher remember it, and so err too little until they have mixed.
The Bayes error is given only where the two meet.
"""

from collections.abc import Mapping
from dataclasses import field, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.config.sampling import HERMITE_OVERLAPS, PRIOR, TEACHER, Given
from bnn_equiv.diagnostics import branches, checks, contrasts
from bnn_equiv.diagnostics.branches import Branch, ChainMean
from bnn_equiv.diagnostics.findings import Finding, sound
from bnn_equiv.diagnostics.mixing import mixing, movement
from bnn_equiv.estimators.errors import chain_predictions, distance, errors_against_teacher
from bnn_equiv.estimators.estimator import ChainOutputs, Estimator, Roles
from bnn_equiv.estimators.experiment import CaseTarget, Draw, position_of
from bnn_equiv.estimators.plan import Conclusion, Layout, Plan
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.network import Weights
from bnn_equiv.numerics.arrays import STATIC, normals
from bnn_equiv.problems.cases import NETWORK, Cases, Stage
from bnn_equiv.problems.observables import hermite_overlaps
from bnn_equiv.records.averaging import Estimate, failed
from bnn_equiv.records.columns import Columns, diagnostic, of_start, traced
from bnn_equiv.sampling.driver import Start
from bnn_equiv.sampling.schedule import MARKS, Tuning
from bnn_equiv.sampling.summary import Replicas, Statistics

_SCATTERED = Finding(
    "The chains from the prior have stopped in different places, or move slowly between them. "
    "Their estimates describe where such chains are after this many transitions, and no one mode."
)


class NamedStarts(Estimator):
    name = "starts"

    starts: tuple[str, ...] = field(metadata=STATIC)
    traces: bool = field(metadata=STATIC)
    given: Given | None
    """The user's weights, if the chains start there."""

    @property
    def errors_in_place(self) -> tuple[str, ...]:
        return tuple(of_start(start, "error") for start in self.starts)

    @property
    def _has_hermite_overlaps(self) -> bool:
        problem = self.problem
        return not (problem.crossed or problem.student.deep or problem.labeller.deep)

    def costs(self, costs: Costs) -> Costs:
        """A history holds two predictions for each test input, and exists in a few copies."""
        history = 4 * len(MARKS) * 2 * costs.test_points * self.traces
        overlaps = 2 * costs.p * self.problem.labeller.p * self._has_hermite_overlaps
        return replace(costs, extra_entries=costs.chains * (history + overlaps))

    def layout(self, nodes: int | None) -> Layout:
        return Layout(checks_all=True, starts=self.starts)

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        schedules = {x: tuning.plain_schedule(from_prior=x == PRIOR) for x in self.starts}
        every = np.ones(len(indices), bool)
        return {x: (every, each._replace(traced=self.traces)) for x, each in schedules.items()}

    def prepare(self, case: Cases) -> Start:
        """Each chain sets out from whole weights, so that its trace begins with their own error
        even where the sampler integrates some of them out."""
        usual, chain_key, position, reference, _ = super().prepare(case)
        assert isinstance(usual, CaseTarget)
        posterior, teacher = usual.posterior, usual.teacher
        model, n = posterior.model, self.problem.n
        compared = teacher if self._has_hermite_overlaps else None
        target = replace(usual, readers=[Partial(_read, reference["prediction"], compared)])

        # The pilot sets out from a matched teacher too.
        from_teacher = TEACHER in self.starts or self.problem.matched
        given = self.given or (teacher if from_teacher else None)

        def origin(key: Array, from_prior: Array) -> tuple[Array, Statistics | None]:
            prior_key, position_key, test_key = jax.random.split(key, 3)
            drawn = model.draw(prior_key, n)
            named = model.starting_at(given, drawn) if given else drawn
            weights = jax.tree.map(lambda a, b: jnp.where(from_prior, a, b), drawn, named)
            (test_xi,) = normals(test_key, (self.problem.test_points,))
            first = target.read_weights(weights, test_xi, drawn=True) if self.traces else None
            return position_of(posterior, weights, position_key), first

        # The reference stays the teacher's, and shows only the shapes of the further statistics.
        shapes = jax.eval_shape(target.read, chain_key, position)
        further = {x: jnp.zeros(shapes[x].shape) for x in {"hermite", "probes"} & shapes.keys()}
        return Start(target, chain_key, position, reference | further, origin)

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        columns = Columns()
        for start in self.starts:
            chains = outputs.by_role[start][NETWORK]
            means = jax.tree.map(lambda x: x.mean(axis=1), chains.summary.mean)
            found = errors_against_teacher(self.problem, chains) | _named(means, outputs)
            columns |= {of_start(start, quantity): x for quantity, x in found.items()}
        if len(self.starts) == 2:
            from_teacher, from_prior = (columns[name] for name in self.errors_in_place)
            columns["start_gap"] = from_prior - from_teacher
        return columns

    def columns(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        columns = self.reduce(outputs, sampler)
        for start in self.starts:
            chains = outputs.by_role[start][NETWORK]
            columns |= self._diagnostics(start, chains)
            columns |= _trace(start, chains, outputs) if self.traces else {}
        return columns

    def _diagnostics(self, start: str, chains: Replicas) -> Columns:
        """The chains of a start are compared with each other, and never with another start's."""
        found = movement(chains.summary, chains.schedule) | mixing((chains.summary,))
        if start == TEACHER and self.problem.matched:
            found |= contrasts.nishimori(chains)
        truth = chains.teacher["prediction"][:, None]
        misses = np.mean((chain_predictions(chains, self.problem.student) - truth) ** 2, axis=-1)
        columns = {diagnostic(of_start(start), name): x for name, x in found.items()}
        drifts = branches.drift(chains.summary.trace[..., -1])
        return columns | Branch(ChainMean.of(misses), ChainMean.of(drifts)).columns(start)

    def conclude(
        self, records: pd.DataFrame, plan: Plan, estimates: Mapping[str, Estimate]
    ) -> Conclusion:
        """The Bayes error needs every check to pass. Two branches do not need the chains from the
        prior to agree with each other, since their error is that of where they stop."""
        tuning = plan.stages[NETWORK.name]
        tunings = {of_start(start): tuning for start in self.starts}
        strict = checks.review(records, tunings, coupled=True)
        if not estimates:
            return Conclusion(strict)
        usable = records[~failed(records)]
        ends = {start: Branch.of(usable, start, plan.chains) for start in self.starts}
        more = [*branches.drifts(ends)]
        if len(self.starts) == 1:
            return Conclusion(strict + more)

        among_prior = [diagnostic(of_start(PRIOR), name) for name in ("rhat", "ess")]
        lenient = checks.review(records.drop(columns=among_prior), tunings, coupled=True)
        teacher, prior, matched = ends[TEACHER], ends[PRIOR], self.problem.matched
        lasting = branches.lasting(teacher, prior, tuning.warmup, tuning.draws)
        verdict = branches.compare(
            teacher.miss,
            prior.miss,
            estimates,
            settled=lasting and sound(lenient + more),
            remark=" The Bayes error lies between them." * matched,
        )
        if verdict.branches == 2:
            found = verdict.findings + [_SCATTERED] * (not sound(strict)) + lenient + more
            return Conclusion(found, {}, verdict.diagnostics)
        if not sound(strict + more + verdict.findings):
            return Conclusion(strict + more + verdict.findings)
        bayes = {}
        for quantity in "error", "gibbs_error", "misclassification":
            if matched and of_start(TEACHER, quantity) in estimates:
                sides = [estimates[of_start(start, quantity)] for start in self.starts]
                bayes[f"network_{quantity}"] = branches.bracketed(*sides)
        return Conclusion(strict + more, bayes, verdict.diagnostics)


def _read(truth: Array, teacher: Weights | None, draw: Draw) -> Statistics:
    """The further probe is the draw's Gibbs error above the noise."""
    miss = jnp.mean((draw.model.moments(draw.test_s)[0] - truth) ** 2)
    overlaps = {"hermite": hermite_overlaps(draw.actual, teacher)} if teacher else {}
    return overlaps | {"probes": miss[None]}


def _named(means: Statistics, outputs: ChainOutputs) -> Columns:
    """Give the Hermite overlaps and the observables, which lie along their arrays' last axis."""
    columns = Columns()
    for statistic, labels in ("hermite", HERMITE_OVERLAPS), ("observables", outputs.observables):
        if statistic in means:
            columns |= dict(zip(labels, np.moveaxis(means[statistic], -1, 0), strict=True))
    return columns


def _trace(start: str, chains: Replicas, outputs: ChainOutputs) -> Columns:
    """At each mark, the error is that of the mean over chains of their present predictions."""
    assert chains.summary.history
    truth, floor, columns = chains.teacher["prediction"], chains.teacher["floor"], Columns()
    for row, transitions in enumerate(chains.schedule.marks):
        now = {name: x[:, :, row] for name, x in chains.summary.history.items()}
        means = {name: x.mean(axis=1) for name, x in now.items()}
        found = {
            "error": floor + distance(truth, now["prediction"]),
            "gibbs_error": floor + means["probes"][:, -1],
        }
        found |= _named(means, outputs)
        columns |= {traced(start, transitions, quantity): x for quantity, x in found.items()}
    return columns
