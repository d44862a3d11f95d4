"""The estimator `surrogate`, for any matched model.

For any predictor ŷ_S and predictive law P_S that depend on the data alone,

    error = E(y − ŷ_S)² − E(ŷ − ŷ_S)²,
    n f   = Σ_{k<n} [E ln P_S(y | k samples) + E KL(P_Bayes ‖ P_S)].

The first terms need teachers and no chain, and the second ones are small. A poor surrogate costs
variance and never bias.

Every dataset has chains at both ends of the path, once with all n samples and once with a random
number k < n of them, for the chain rule. A few *extended* datasets also have chains at the nodes
and at the points of the learning curve, and run a plain estimator as an independent check.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bnn_equiv.diagnostics.mixing import MIN_DRAWS
from bnn_equiv.estimators import errors, path
from bnn_equiv.estimators import surrogate_remainder as remainder
from bnn_equiv.estimators import surrogate_teachers as teachers
from bnn_equiv.estimators.estimator import MAIN, PRIOR, ChainOutputs, Copies, Estimator, Roles
from bnn_equiv.estimators.evidence import FORWARD, REVERSE, Bracket, label_noise, log_weights
from bnn_equiv.estimators.plain import General
from bnn_equiv.estimators.plan import Calibration, Layout, PilotState, Plan, Tuned
from bnn_equiv.estimators.process import MOST_SAMPLES, prior_of
from bnn_equiv.estimators.reduction import Load, Paired
from bnn_equiv.estimators.surrogate_predictor import Predictor, count_nodes, equivalent_noise
from bnn_equiv.execution.costs import OVERHEAD, Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.kernels import KernelTable, kernel_table
from bnn_equiv.numerics.arrays import STATIC, aside
from bnn_equiv.posteriors.posterior import Posterior
from bnn_equiv.problems.cases import NETWORK, Cases, DatasetStream, Points, Stage, path_length
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import EXTENDED, Columns, detail, diagnostic
from bnn_equiv.sampling.schedule import Schedule, Tuning
from bnn_equiv.sampling.summary import Replicas

Losses = Mapping[Stage, Mapping[str, Paired]]
"""The surrogate's own, with one entry a dataset."""
_GRID = 2
"""The key of the labels' grid is set aside from the teacher's, after those that Problem uses."""


@dataclass(frozen=True, kw_only=True)
class PartialStage(Stage):
    """A fixed t at which the student sees the first k samples, with k uniform over `shown`."""

    shown: range
    sequential: bool
    """Whether it measures a term of the chain rule, and not an error."""

    def samples(self, uniforms: np.ndarray) -> np.ndarray:
        return self.shown.start + (len(self.shown) * (1 - uniforms)).astype(np.int32)


def is_extended(indices: np.ndarray) -> np.ndarray:
    return (indices < 8) | (indices % 32 == 0)


def curve_sizes(n: int) -> tuple[int, ...]:
    """Give the numbers of samples at the points of the learning curve."""
    return tuple(sorted({math.ceil(share * n) for share in (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1)}))


def chain_rule(stage: Stage, n: int) -> PartialStage:
    return _partial(stage, "chain_rule", 1, range(n), sequential=True)


def strata(stage: Stage, n: int) -> list[PartialStage]:
    """Cut the chain rule's range of k at the points of the learning curve."""
    ranges = enumerate(pairwise((0, *curve_sizes(n))))
    return [_partial(stage, f"to{b}", 10 + k, range(a, b), sequential=True) for k, (a, b) in ranges]


def curve(stage: Stage, n: int) -> list[PartialStage]:
    """Give the points of the learning curve below n."""
    sizes = enumerate(curve_sizes(n)[:-1])
    return [_partial(stage, f"n{m}", 20 + k, range(m, m + 1), sequential=False) for k, m in sizes]


def _partial(
    stage: Stage, suffix: str, number: int, shown: range, *, sequential: bool
) -> PartialStage:
    own = replace(stage, name=f"{stage.name}_{suffix}", stream=stage.stream + 10_000 * number)
    return PartialStage(**vars(own), shown=shown, sequential=sequential)


class Surrogate(Estimator):
    name, fewest_chains, plain = "surrogate", remainder.FACTORS, False
    per_sample = path.PER_SAMPLE

    table: KernelTable | None
    """The network's exact kernel, if one is known."""
    nodes: int = field(metadata=STATIC)
    """Of the quadrature for Z."""
    with_path: bool = field(metadata=STATIC)
    smooth: bool = field(metadata=STATIC)
    """Whether df/dt is measured, as a check."""

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        model = problem.student
        # In a smaller model the surrogate is poor.
        large = min(model.d, *model.widths) >= 8
        # With less noise, a continuous label's law is too narrow for the quadratures over it.
        broad = model.signal <= 1000 * model.noise or bool(model.channel.outcomes)
        # If the labels can tell over a nat a weight of the nonlinear part, the posterior learns
        # the hidden units, which a Gaussian process cannot.
        nats = problem.n * math.log1p(model.epsilon / model.noise) / 2
        coarse = model.classifies or bool(model.channel.outcomes)
        unlearnt = coarse or nats <= sum(map(math.prod, model.hidden_shapes))
        # With more samples, the n×n factorisations would outweigh the chains.
        few = problem.n <= min(MOST_SAMPLES, 16 * math.sqrt(model.d * model.p))
        usual = problem.matched and not model.many_modes
        return usual and large and broad and unlearnt and few

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        cls.require_matched(problem)
        model = problem.student
        table = kernel_table(model, problem.n, problem.law) if model.simple else None
        smooth = model.linear or General.suits(problem)
        return cls(problem, table, count_nodes(model), with_path, smooth)

    def default_nodes(self) -> int:
        return path.default_nodes(self.problem.student) if self.smooth else 1

    def layout(self, nodes: int | None) -> Layout:
        """With the identity readout, the GLM's surrogate is its Bayes predictor."""
        model, n = self.problem.student, self.problem.n
        layout = super().layout(None)
        layout = layout._replace(glm=None) if model.linear else layout
        if nodes is None:
            return layout
        fixed = path.with_path(layout, model, nodes).nodes
        if not self.smooth:
            fixed = tuple(x.at((k + 1) / (nodes + 1)) for k, x in enumerate(fixed))
        whole = (Stage("path0", "path", 2000, 0, path_length(model)),) * self.smooth
        partial = [chain_rule(x, n) for x in (*layout.ends, *fixed)]
        partial += [point for end in layout.ends for point in curve(end, n)]
        sizes = curve_sizes(n)
        return layout._replace(nodes=fixed, path=whole, further=tuple(partial), sizes=sizes)

    def piloted(self, layout: Layout) -> list[Stage]:
        return layout.ends

    def borrow(self, layout: Layout, stage: Stage, tunings: Mapping[Stage, Tuning]) -> Tuning:
        """Fewer samples make a posterior no stiffer. Between the ends, we take the slower one's.

        A stage that only extended datasets have gets a third of the draws. The law of a continuous
        label takes 2.5 times the draws that its mean does.
        """
        ends = [x for x in layout.ends if (x.low, x.high) == (stage.low, stage.high)] or layout.ends
        tuning = max((tunings[end] for end in ends), key=lambda x: x.schedule().all_steps)
        share = 1 / 3
        if stage in self._usual(layout):
            share = 1 if self.problem.student.channel.outcomes else 2.5
        fewest = max(MIN_DRAWS, math.ceil(tuning.autocorrelation_time))
        return replace(tuning, draws=max(math.ceil(share * tuning.draws), fewest))

    def _usual(self, layout: Layout) -> list[Stage]:
        """List the stages that every dataset has."""
        return [*layout.ends, *(chain_rule(end, self.problem.n) for end in layout.ends)]

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        """At either end of the path, with or without tempering."""
        return 12, 12

    def log_weight_variance(self, layout: Layout) -> float | None:
        return min(self.problem.n / 32, 2.0) if layout.nodes and not self.smooth else None

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        model, extended = self.problem.student, is_extended(indices)
        sampled = self.smooth or stage not in layout.nodes
        roles = {MAIN: ((extended | (stage in self._usual(layout))) & sampled, tuning.schedule())}
        if stage not in layout.ends:
            return roles
        if layout.nodes and not self.smooth:
            roles[FORWARD] = extended, Schedule(1, 0, 0, forward=tuning.temperatures)
            reverse = tuning.schedule()._replace(draws=0, reverse=tuning.temperatures)
            roles[REVERSE] = extended, reverse
        if model.has_gradient and not model.many_modes:  # A short burn-in does as well.
            tuning = replace(tuning, temperatures=None)
        checked = layout.checked(indices) if stage == NETWORK or layout.checks_all else extended
        return roles | {PRIOR: (checked, tuning.schedule(from_prior=True))}

    def costs(self, costs: Costs) -> Costs:
        model, rows = self.problem.student, costs.n + costs.test_points
        sets, count = teachers.shape_of(model, self.nodes)
        group = 4 * sets * (model.unknowns(0) + rows * (sum(model.widths) + 16 * count))
        chains = max(costs.chains, remainder.FACTORS)
        return replace(costs, chains=chains, extra_entries=rows * (16 * costs.n + 200) + group)

    def operations(self, costs: Costs, plan: Plan) -> float:
        groups = sum(self._group_counts(plan).values())
        return super().operations(costs, plan) + groups * self.group_operations(costs)

    def _group_counts(self, plan: Plan) -> dict[Stage, int]:
        """Count the groups of teachers that every dataset has."""
        counts = {NETWORK: plan.input_sets}
        for stratum in strata(NETWORK, self.problem.n) if plan.t_nodes else []:
            counts[stratum] = int(plan.controls[stratum.name]["groups"][0])
        return counts

    def group_operations(self, costs: Costs) -> float:
        """Count those of one group of teachers."""
        model, n = self.problem.student, costs.n
        rows, weights = n + min(costs.test_points, teachers.MOST_INPUTS), model.unknowns(0)
        sets, count = teachers.shape_of(model, self.nodes)
        layers = sets * (600 * weights + 4 * rows * (weights + 40 * sum(model.widths)))
        fits = sets * count * (4 * n + 2 * rows) * (4 * n + 300 * (self.nodes + 4))
        return 200 * OVERHEAD + layers + fits + rows * n * (1500 + 12 * n + 4 * model.d)

    def cases(
        self, source: DatasetStream, stage: Stage, indices: np.ndarray, step_size: float
    ) -> Cases:
        shown, sequential = np.full(len(indices), self.problem.n, np.int32), False
        if isinstance(stage, PartialStage):
            shown, sequential = stage.samples(source.uniforms(stage, indices)), stage.sequential
        cases = super().cases(source, stage, indices, step_size)
        return cases._replace(shown=shown, sequential=np.full(len(indices), sequential))

    def programs(self) -> Mapping[str, Callable[[Any, Cases], Any]]:
        return {"teachers": Surrogate._measure_teachers}

    def _measure_teachers(self, case: Cases) -> dict[str, Array]:
        # Unlike the first key, the others are the stage's own.
        _, input_key, teacher_key, _ = case.keys()
        problem, X, X_test = self.inputs(case, input_key)
        table, nodes = self.table, self.nodes
        return teachers.measure(problem, table, nodes, teacher_key, X, X_test, case.sequential)

    def _groups(
        self, sampler: Sampler, source: DatasetStream, wanted: Copies
    ) -> dict[Stage, teachers.Groups]:
        measured, found = self.measure(sampler, "teachers", source, wanted, stride=1_000_000), {}
        for stage, values in measured.items():
            shown = stage.shown if isinstance(stage, PartialStage) else None
            found[stage] = teachers.Groups.of(self.problem, values, shown)
        return found

    def readers(self, posterior: Posterior, context: Any) -> list[Partial]:
        model, data, observed = posterior.model.shown_all, posterior.data, posterior.model.observed
        assert observed is not None
        prior = prior_of(model, self.table, jnp.concatenate([data.X, data.X_test]), len(data.y))
        tau = equivalent_noise(model, self.nodes, observed.sum())
        predictor = Predictor.build(model, prior, observed, tau)
        (belief, precisions), key = predictor.fit(self.nodes, data.y[None]), aside(context, _GRID)
        grid = remainder.label_grid(model, self.nodes, belief, key) if self.with_path else {}
        read = remainder.reader(model, data, belief, precisions[0], grid)
        return [read, Partial(path.read)] if self.with_path and self.smooth else [read]

    def calibrate(self, sampler: Sampler, pilot: PilotState) -> Calibration:
        """Besides the coefficients, it shares the work between chains and groups of teachers as
        Neyman's allocation would."""
        source, layout, tuned, allowance, aim = pilot
        n, costs, group_cost = self.problem.n, sampler.costs, self.group_operations(sampler.costs)
        parts = strata(NETWORK, n) if layout.nodes else []
        affordable = min(3e10, allowance) / group_cost / (1 + len(parts) / 3)
        indices = np.arange(int(np.clip(affordable, 8, 48)))
        groups = self._groups(sampler, source, dict.fromkeys([NETWORK, *parts], (indices, 1)))
        found = {x.name: each.fit() for x, each in groups.items()}
        left = {x: each.means(found[x.name]) for x, each in groups.items()}

        # These are sums over the ends.
        chains, divergences, plain = Load(), Load(), Load()
        for end in layout.ends:
            tuning, trial = tuned[end]
            drifts = found.setdefault(end.name, {})["drifts"] = remainder.fit(trial)
            chains += _load(remainder.in_error(trial, drifts), trial, tuning, costs, end)
            plain += plain_load(self.problem, tuned[end], costs, end)
            if parts:
                longer = self.borrow(layout, chain_rule(end, n), {end: tuning})
                values = remainder.divergence(trial, drifts)[0]
                divergences += _load(values, trial, longer, costs, end)

        def groups_beside(load: Load, sd: float, gap: float | None = None) -> int:
            """A cap keeps the records many. Nor do they get more than the run's aim needs, if the
            `gap` is given, which leaves half of the variance to the chains."""
            most = min(64, 3 * load.operations / group_cost)
            if gap and aim and (enough := aim.variance(gap) / 2) > load.variance:
                most = min(most, math.ceil(sd**2 / enough))
            return Load(sd**2, group_cost).copies_beside(load, most)

        error, only_gap = left[NETWORK]["error"], parts or errors.has_exact_glm(self.problem)
        sd = max(error.gap.std(ddof=1), 0 if only_gap else (error.glm + error.gap).std(ddof=1))
        sharp = chains + Load(sd**2, group_cost).repeated(groups_beside(chains, sd))
        shares = np.array([len(x.shown) / n * left[x]["log_ratio"].gap.std(ddof=1) for x in parts])
        gap = sum(len(x.shown) / n * left[x]["log_ratio"].gap.mean() for x in parts)
        for stratum, share in zip(parts, shares, strict=True):
            count = groups_beside(divergences, shares.sum(), gap) * share / (shares.sum() or 1)
            found[stratum.name]["groups"] = [max(round(np.nan_to_num(count)), 1)]
        return Calibration(found, groups_beside(chains, sd, error.gap.mean()), plain.outdoes(sharp))

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        losses, rows = self._losses(outputs, sampler), is_extended(outputs.indices)
        columns = _errors(outputs, losses)
        if not outputs.layout.nodes:
            return columns
        columns |= _free_entropies(outputs, losses) | {EXTENDED: 1.0 * rows}
        for points in zip(*(curve(x, self.problem.n) for x in outputs.layout.ends), strict=True):
            n = points[0].shown.start
            error = outputs.padded(_error(outputs, losses, points, n).columns("error"), rows)
            columns |= {detail(f"n{n}", name): x for name, x in error.items()}
        check = _against_path if self.smooth else _against_bounds
        return columns | check(outputs, columns, rows)

    def _losses(self, outputs: ChainOutputs, sampler: Sampler) -> Losses:
        """The stages of extended datasets take the coefficients of the network's strata."""
        n, every, like = self.problem.n, outputs.indices, dict[Stage, Stage]()
        if nodes := outputs.layout.nodes:
            for points in curve(NETWORK, n), *(strata(x, n) for x in nodes):
                like |= dict(zip(points, strata(NETWORK, n), strict=False))
        wanted = {x: (every, count) for x, count in self._group_counts(outputs.plan).items()}
        if len(some := every[is_extended(every)]):
            wanted |= dict.fromkeys(like, (some, 1))
        found = {
            stage: groups.means(outputs.plan.controls[like.get(stage, stage).name])
            for stage, groups in self._groups(sampler, outputs.source, wanted).items()
        }
        nothing = Paired(np.empty(0), np.empty(0))
        return {x: dict.fromkeys(found[like[x]], nothing) for x in like} | found


def plain_load(problem: Problem, tuned: Tuned, costs: Costs, end: Stage) -> Load:
    """Forecast the load of the posterior's variance at one end, as a plain estimator measures it.

    That needs only half of the chains, unless the user asks for more than the surrogate does. Its
    control variates, if it has any, divide the variance by about 3 where the surrogate is poor,
    and by more elsewhere.
    """
    (tuning, trial), parts = tuned, 2 if costs.chains == remainder.FACTORS else 1
    variances = []
    for k in range(parts):
        some = jax.tree.map(itemgetter(np.s_[:, k::parts]), trial.summary)
        variances.append(trial._replace(summary=some).variance("prediction").var(ddof=1))
    gain = 3 if errors.has_controls(problem) else 1
    return Load(float(np.mean(variances)) / gain, _operations(tuning, costs, end) / parts)


def _load(values: np.ndarray, trial: Replicas, tuning: Tuning, costs: Costs, end: Stage) -> Load:
    """From a trial's remainders. Each is mostly the product of two chains' noises, so that its
    variance falls as the square of the draws."""
    variance = values.var(ddof=1) * (trial.schedule.draws / tuning.draws) ** 2
    return Load(variance, _operations(tuning, costs, end))


def _operations(tuning: Tuning, costs: Costs, end: Stage) -> float:
    """The GLM's steps skip the network, and take a third of the time."""
    return costs.chains_of(tuning.schedule()) / (1 if end == NETWORK else 3)


def _sampled(outputs: ChainOutputs, stage: Stage) -> tuple[Replicas, list[float]]:
    """Give its chains, and their drifts' coefficients. Only the GLM shows what the second drift is
    worth between the ends."""
    end = outputs.layout.ends[-1 if stage.low > 0 else 0]
    return outputs.of(MAIN, stage), outputs.plan.controls[end.name]["drifts"]


def _error(outputs: ChainOutputs, losses: Losses, ends: Sequence[Stage], n: int) -> Paired:
    """A GLM without chains has no remainder."""
    rest = (remainder.in_error(*_sampled(outputs, x)) for x in ends)
    error = losses[ends[0]]["error"] + Paired.of(*rest)
    if errors.has_exact_glm(outputs.problem):
        return Paired(errors.exact_glm(replace(outputs.problem, n=n)).error, error.gap)
    return error


def _errors(outputs: ChainOutputs, losses: Losses) -> Columns:
    model, ends, own = outputs.problem.student, outputs.layout.ends, losses[NETWORK]
    columns = errors.bayes_and_gibbs(_error(outputs, losses, ends, outputs.problem.n), own["floor"])
    if model.classifies:
        found = (remainder.in_misclassification(*_sampled(outputs, x), model) for x in ends)
        rest, noises = zip(*found, strict=True)
        rate = 0.5 * (Paired(1) - errors.faithfulness(model) * own["agreement"])
        columns |= (rate + Paired.of(*rest)).columns("misclassification")
        columns |= {diagnostic(x.name, "guess_noise"): noises[k] for k, x in enumerate(ends)}
    for end in ends:
        name, plain = f"{end.name}_error", sum(errors.error_parts(outputs.chains[end], {}).values())
        columns[diagnostic(end.name, "plain", name)] = plain - columns[name]
    return columns


def _free_entropies(outputs: ChainOutputs, losses: Losses) -> Columns:
    """One k stands for the whole sum of divergences. Up to a smaller size m, it counts n/m times if
    k < m and not at all otherwise, which keeps the mean."""
    problem, layout, n, columns = outputs.problem, outputs.layout, outputs.problem.n, Columns()

    def mean(name: str, stage: Stage, size: int) -> Paired:
        """Average one of the surrogate's losses over k < size."""
        below = [x for x in strata(stage, n) if x.shown.stop <= size]
        return sum((len(x.shown) / size * losses[x][name] for x in below), Paired(0))

    rules = [chain_rule(end, n) for end in layout.ends]
    found = (remainder.divergence(*_sampled(outputs, x)) for x in rules)
    divergences, corrections = map(np.array, zip(*found, strict=True))
    shown = np.array([x.samples(outputs.source.uniforms(x, outputs.indices)) for x in rules])
    for size in layout.sizes:
        rest = Paired.of(*divergences * (shown < size) * n / size)
        fit = mean("log_likelihood", NETWORK, size)
        f = mean("log_ratio", NETWORK, size) + fit + rest
        if errors.has_exact_glm(problem):
            f = Paired(errors.exact_glm(replace(problem, n=size)).free_entropy, f.gap)
        point = f.columns("free_entropy")
        if size < n:
            columns |= {detail(f"n{size}", name): x for name, x in point.items()}
    columns = point | (fit - f).columns("mutual_information") | columns
    columns |= {diagnostic(x.name, "correction"): corrections[k] for k, x in enumerate(rules)}

    rows, glm = is_extended(outputs.indices), columns["glm_free_entropy"] - rest.glm
    for node in layout.nodes:
        first = mean("log_ratio", node, n) + mean("log_likelihood", node, n)
        gap = first.gap + remainder.divergence(*_sampled(outputs, chain_rule(node, n)))[0]
        columns |= outputs.padded({detail(node.name, "free_entropy"): glm[rows] + gap}, rows)
    return columns


def _against_path(outputs: ChainOutputs, sharp: Columns, rows: np.ndarray) -> Columns:
    """Check the `sharp` columns of a smooth readout by the terms of df/dt and their integral."""
    (whole,), name = outputs.layout.path, "free_entropy_gap"
    points = Points(*(x[rows] for x in outputs.points(whole)))
    miss = -path.path_rise(outputs.of(MAIN, whole), points, None) - sharp[name][rows]
    check = outputs.padded({diagnostic(whole.name, "plain", name): miss}, rows)
    return path.node_terms(outputs, path.terms) | check


def _against_bounds(outputs: ChainOutputs, sharp: Columns, rows: np.ndarray) -> Columns:
    """Check those of any other readout by the annealed bounds."""
    columns = Columns()
    for end in outputs.layout.ends:
        forward, reverse = outputs.of(FORWARD, end), outputs.of(REVERSE, end)
        bracket = Bracket.of(log_weights(forward), log_weights(reverse))
        control = label_noise(outputs.problem, reverse.teacher["log_likelihood"])
        columns |= bracket.columns(end, control, outputs.problem.n)
        columns[diagnostic(end.name, "bracket")] = bracket.upper - bracket.lower
        name = f"{end.name}_free_entropy"
        for side in Bracket._fields:
            miss = columns[f"{name}_{side}"] - sharp[name][rows]
            columns[diagnostic(end.name, f"plain_{side}", name)] = miss
    return outputs.padded(columns, rows)
