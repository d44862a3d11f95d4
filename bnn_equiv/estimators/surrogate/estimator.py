"""The estimator `surrogate`, for any matched model.

For any predictor ŷ_S and predictive law P_S that depend on the data alone,

    error = E(y − ŷ_S)² − E(ŷ − ŷ_S)²,
    n f   = Σ_{k<n} [E ln P_S(y | k samples) + E KL(P_Bayes ‖ P_S)].

The first terms need teachers and no chain, and the second ones are small. A poor surrogate costs
variance and never bias.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bnn_equiv.diagnostics.mixing import MIN_DRAWS
from bnn_equiv.estimators import path
from bnn_equiv.estimators.errors import error_parts, plain_is_cheaper
from bnn_equiv.estimators.estimator import Estimator, Roles, require_matched
from bnn_equiv.estimators.outputs import MAIN, PRIOR, ChainOutputs
from bnn_equiv.estimators.plan import Calibration, Layout, Plan, Tuned
from bnn_equiv.estimators.surrogate import cross_checks, remainder, stages
from bnn_equiv.estimators.surrogate.cross_checks import FORWARD, REVERSE
from bnn_equiv.estimators.surrogate.experiment import SurrogateExperiment
from bnn_equiv.estimators.surrogate.first_term import Groups
from bnn_equiv.estimators.surrogate.reduction import Reduction, measure_groups
from bnn_equiv.estimators.surrogate.smoothing import count_nodes
from bnn_equiv.estimators.thermodynamic import Thermodynamic
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.model.kernels import kernel_table
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Stage, path_length
from bnn_equiv.problems.problem import Problem
from bnn_equiv.records.columns import Columns
from bnn_equiv.sampling.adaptation import Tuning
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import Replicas

SMALLEST_SIZE = 8
"""`auto` leaves a smaller model to the plain estimators, as the surrogate is poor there."""
MOST_SAMPLES, SAMPLES_PER_SIZE = 5000, 16
"""Past these n and n/√(pd), the n×n factorisations would outweigh the chains."""
LARGEST_SIGNAL = 1000
"""Past this Eφ²/Δ, a continuous label's law is too narrow for the quadratures over it."""
DRAWS_PER_TAU, FEWEST_DRAWS_PER_TAU = 12, 4
"""At the two ends, and at the stages that only extended datasets have."""
DIVERGENCE_DRAWS = 2.5
"""The law of a continuous label takes this many times the draws that its mean does."""
MOST_GROUPS = 64


@dataclass(frozen=True)
class Load:
    """What one part of a record adds to its variance, and to its operations."""

    variance: float = 0.0
    operations: float = 0.0

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        trial: Replicas,
        tuning: Tuning,
        costs: Costs,
        end: Stage,
        power: int = 2,
    ) -> "Load":
        """From a trial's values, whose variance falls as this power of the draws. The GLM's steps
        skip the network, and take a third of the time."""
        variance = values.var(ddof=1) * (trial.schedule.draws / tuning.draws) ** power
        return cls(variance, costs.chains_of(tuning.schedule()) / (1 if end == NETWORK else 3))

    def __add__(self, other: "Load") -> "Load":
        return Load(self.variance + other.variance, self.operations + other.operations)

    @property
    def cost(self) -> float:
        return self.variance * self.operations

    def groups_for(self, sd: float, group_cost: float) -> int:
        """Give Neyman's number of groups beside these chains. A cap keeps the records many."""
        ratio = self.operations / group_cost
        with np.errstate(divide="ignore", invalid="ignore"):
            best = sd * np.sqrt(np.divide(ratio, self.variance))
        return max(round(np.fmin(best, min(MOST_GROUPS, 3 * ratio))), 1)


class Surrogate(SurrogateExperiment, Estimator):
    name, fewest_chains, plain = "surrogate", remainder.FACTORS, False

    @classmethod
    def suits(cls, problem: Problem) -> bool:
        model = problem.student
        size = math.sqrt(model.d * model.p)
        sharp = model.signal > LARGEST_SIGNAL * model.noise and not model.channel.outcomes
        return (
            problem.matched
            and model.prior.gaussian
            and not (model.many_modes or sharp)
            and min(model.d, *model.widths) >= SMALLEST_SIZE
            and problem.n <= min(MOST_SAMPLES, SAMPLES_PER_SIZE * size)
        )

    @classmethod
    def build(cls, problem: Problem, *, with_path: bool) -> Estimator:
        require_matched(cls.name, problem)
        model = problem.student
        model.prior.require_gaussian(cls.name, "estimator")
        table = kernel_table(model, problem.n, problem.law) if model.simple else None
        smooth = model.linear or Thermodynamic.suits(problem)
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
        stations = path.with_path(layout, model, nodes).nodes
        if not self.smooth:
            stations = tuple(x.at((k + 1) / (nodes + 1)) for k, x in enumerate(stations))
        whole = (Stage("path0", "path", 2000, 0, path_length(model)),) * self.smooth
        partial = [stages.chain_rule(x, n) for x in (*layout.ends, *stations)]
        partial += [point for end in layout.ends for point in stages.curve(end, n)]
        sizes = stages.curve_sizes(n)
        return layout._replace(nodes=stations, path=whole, partial=tuple(partial), sizes=sizes)

    def piloted(self, layout: Layout) -> list[Stage]:
        return layout.ends

    def borrow(self, layout: Layout, stage: Stage, tunings: Mapping[Stage, Tuning]) -> Tuning:
        """Fewer samples make a posterior no stiffer. Between the ends, we take the dearer one's."""
        ends = [x for x in layout.ends if (x.low, x.high) == (stage.low, stage.high)] or layout.ends
        tuning = max((tunings[end] for end in ends), key=lambda x: x.schedule().all_steps)
        share = FEWEST_DRAWS_PER_TAU / DRAWS_PER_TAU
        if stage in self._usual(layout):
            share = 1 if self.problem.student.channel.outcomes else DIVERGENCE_DRAWS
        fewest = max(MIN_DRAWS, math.ceil(tuning.autocorrelation_time))
        return replace(tuning, draws=max(math.ceil(share * tuning.draws), fewest))

    def _usual(self, layout: Layout) -> list[Stage]:
        """List the stages that every dataset has."""
        return [*layout.ends, *(stages.chain_rule(end, self.problem.n) for end in layout.ends)]

    def draws_per_tau(self, layout: Layout, stage: Stage) -> tuple[float, float]:
        return DRAWS_PER_TAU, DRAWS_PER_TAU

    def log_weight_variance(self, layout: Layout) -> float | None:
        return min(self.problem.n / 32, 2.0) if layout.nodes and not self.smooth else None

    def roles(self, layout: Layout, stage: Stage, tuning: Tuning, indices: np.ndarray) -> Roles:
        model, extended = self.problem.student, stages.extended(indices)
        wanted = (extended | (stage in self._usual(layout))) & (
            self.smooth or stage not in layout.nodes
        )
        roles = {MAIN: (wanted, tuning.schedule())}
        if stage not in layout.ends:
            return roles
        if layout.nodes and not self.smooth:
            roles[FORWARD] = extended, Schedule(1, 0, 0, forward=tuning.temperatures)
            roles[REVERSE] = (
                extended,
                tuning.schedule()._replace(draws=0, reverse=tuning.temperatures),
            )
        if model.has_gradient and not model.many_modes:  # A short burn-in does as well.
            tuning = replace(tuning, temperatures=None)
        checked = layout.checked(indices) if stage == NETWORK or layout.checks_all else extended
        return roles | {PRIOR: (checked, tuning.schedule(from_prior=True))}

    def operations(self, costs: Costs, plan: Plan) -> float:
        strata = stages.strata(NETWORK, self.problem.n) if plan.t_nodes else []
        groups = plan.input_sets + sum(plan.controls[x.name]["groups"][0] for x in strata)
        return super().operations(costs, plan) + groups * self.group_operations(costs)

    def calibrate(
        self,
        sampler: Sampler,
        source: DatasetStream,
        layout: Layout,
        tuned: Mapping[Stage, Tuned],
        allowance: float,
    ) -> Calibration:
        """Besides the coefficients, it shares the work between chains and groups of teachers as
        Neyman's allocation would."""
        n, group_cost = self.problem.n, self.group_operations(sampler.costs)
        strata = stages.strata(NETWORK, n) if layout.nodes else []
        affordable = min(3e10, allowance) / group_cost / (1 + len(strata) / 3)
        indices = np.arange(int(np.clip(affordable, 8, 48)))
        wanted = dict.fromkeys([NETWORK, *strata], (indices, 1))
        groups = measure_groups(self, sampler, source, wanted)
        found = {x.name: each.fit(self._fitted(x, each)) for x, each in groups.items()}
        left = {x: each.means(found[x.name]) for x, each in groups.items()}

        # These are sums over the ends. Each remainder is mostly the product of two chains' noises.
        errors, divergences, plain = Load(), Load(), Load()
        for end in layout.ends:
            tuning, trial = tuned[end]
            drifts = found.setdefault(end.name, {})["drifts"] = remainder.fit(trial)
            errors += Load.of(remainder.in_error(trial, drifts), trial, tuning, sampler.costs, end)
            plain += Load.of(error_parts(trial, {})["excess"], trial, tuning, sampler.costs, end, 0)
            if strata:
                longer = self.borrow(layout, stages.chain_rule(end, n), {end: tuning})
                values = remainder.divergence(trial, drifts)[0]
                divergences += Load.of(values, trial, longer, sampler.costs, end)

        glm, gap = (left[NETWORK][name] for name in ("glm_error", "gap_error"))
        sd = max(gap.std(ddof=1), 0 if strata or self.exact_glm else (glm + gap).std(ddof=1))
        sets = errors.groups_for(sd, group_cost)
        shares = np.array([len(x.shown) / n * left[x]["gap_log_ratio"].std(ddof=1) for x in strata])
        for stratum, share in zip(strata, shares, strict=True):
            count = divergences.groups_for(shares.sum(), group_cost) * share / (shares.sum() or 1)
            found[stratum.name]["groups"] = [max(round(np.nan_to_num(count)), 1)]
        sharp = errors + Load(sd**2 / sets, sets * group_cost)
        return Calibration(found, sets, plain_is_cheaper(plain.cost, sharp.cost))

    def _fitted(self, stage: Stage, groups: Groups) -> list[str]:
        """Name the losses that get control variates here."""
        unused = "log_" if stage == NETWORK else ("floor", "agreement")
        return [name for name in groups.losses if not name[4:].startswith(unused)]

    def reduce(self, outputs: ChainOutputs, sampler: Sampler) -> Columns:
        columns = Reduction(self, outputs, sampler).columns()
        if not outputs.layout.nodes:
            return columns
        check = cross_checks.along_path if self.smooth else cross_checks.bounds
        return columns | check(outputs, columns)
