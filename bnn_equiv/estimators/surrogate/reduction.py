"""From a dataset's groups of teachers and its chains to the surrogate estimator's record."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bnn_equiv.estimators.errors import error_parts, exact_glm, faithfulness
from bnn_equiv.estimators.outputs import ChainOutputs
from bnn_equiv.estimators.surrogate import remainder, stages
from bnn_equiv.estimators.surrogate.experiment import SurrogateExperiment
from bnn_equiv.estimators.surrogate.first_term import Groups
from bnn_equiv.execution.executor import join
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.formulas.finite_glm import finite_glm
from bnn_equiv.formulas.law import normal_entropy
from bnn_equiv.problems.cases import NETWORK, DatasetStream, Stage
from bnn_equiv.records.columns import EXTENDED, Columns, detail, diagnostic, sides

_GROUP_STREAMS = 1_000_000
"""Group g of a stage uses the stage's stream plus g + 1 times this."""


def measure_groups(
    experiment: SurrogateExperiment,
    sampler: Sampler,
    source: DatasetStream,
    wanted: Mapping[Stage, tuple[np.ndarray, int]],
) -> dict[Stage, Groups]:
    """For each stage, measure so many groups for each of some datasets, which vary fastest."""
    problem, model = experiment.problem, experiment.problem.student
    jobs = {
        stage: join(
            experiment.cases(
                source, replace(stage, stream=stage.stream + g * _GROUP_STREAMS), indices, 0.0
            )
            for g in range(1, count + 1)
        )
        for stage, (indices, count) in wanted.items()
    }
    names = ["error", "log_ratio", *["floor", "log_likelihood"] * (not model.additive)]
    names += ["agreement"] * model.classifies
    found = {}
    for stage, measured in sampler.evaluate("teachers", jobs).items():
        known = [np.zeros(len(measured["tau"]))] * 2
        if isinstance(stage, stages.PartialStage):
            k, size = jobs[stage].shown - np.mean(stage.shown), len(stage.shown)
            known = [k / size, (k**2 - (size**2 - 1) / 12) / size**2]
        elif problem.law.standard and 0 < (tau := float(measured["tau"][0])) < np.inf:
            exact = finite_glm(problem.n, model.d, model.rho, model.epsilon, tau).error - tau
            known[0] = measured["glm_spread"] - exact
        found[stage] = Groups.of(measured, names, known)
    return found


class Reduction:
    """The records of one round. In each pair of arrays, the GLM's value comes before the gap."""

    def __init__(
        self, experiment: SurrogateExperiment, outputs: ChainOutputs, sampler: Sampler
    ) -> None:
        self._outputs, self._problem, self._model = (
            outputs,
            outputs.problem,
            outputs.problem.student,
        )
        self._layout, self._fits = outputs.layout, outputs.plan.controls
        self._extended, n = stages.extended(outputs.indices), self._problem.n
        self._exact = experiment.exact_glm

        # Each stage is listed with its datasets, its groups a dataset, and whose fit it takes.
        every, some = outputs.indices, outputs.indices[self._extended]
        wanted: dict[Stage, tuple[np.ndarray, int, Stage]] = {
            NETWORK: (every, outputs.plan.input_sets, NETWORK)
        }
        strata = stages.strata(NETWORK, n) if self._layout.nodes else []
        wanted |= {x: (every, int(self._fits[x.name]["groups"][0]), x) for x in strata}
        if strata and len(some):
            for points in (
                stages.curve(NETWORK, n),
                *(stages.strata(x, n) for x in self._layout.nodes),
            ):
                wanted |= {x: (some, 1, like) for x, like in zip(points, strata, strict=False)}
        groups = measure_groups(
            experiment, sampler, outputs.source, {k: x[:2] for k, x in wanted.items()}
        )
        self._losses = {
            stage: {
                name: values.reshape(count, -1).mean(axis=0)
                for name, values in groups[stage].means(self._fits[like.name]).items()
            }
            for stage, (_, count, like) in wanted.items()
        }

    def columns(self) -> Columns:
        columns = self._errors()
        if self._layout.nodes:
            columns |= self._free_entropies() | {EXTENDED: 1.0 * self._extended}
            columns |= self._outputs.padded(self._curve_errors(), self._extended)
        return columns

    def _first(self, stage: Stage, name: str) -> np.ndarray:
        """Give the surrogate's mean loss, as a pair."""
        return np.array([self._losses[stage][f"{side}_{name}"] for side in ("glm", "gap")])

    def _drifts(self, stage: Stage) -> list[float]:
        """Only the GLM shows what the second drift is worth between the ends."""
        ends = self._layout.ends
        return self._fits[ends[-1 if stage.low > 0 else 0].name]["drifts"]

    def _pair(self, by_end: list[np.ndarray]) -> np.ndarray:
        """Make a pair of the ends' remainders. A GLM without chains has none."""
        glm = by_end[1] if self._layout.glm else 0 * by_end[0]
        return np.array([glm, by_end[0] - glm])

    def _error(self, ends: list[Stage], n: int) -> np.ndarray:
        chains = self._outputs.chains
        rest = [remainder.in_error(chains[x], self._drifts(x)) for x in ends]
        error = self._first(ends[0], "error") + self._pair(rest)
        if self._exact:
            error[0] = exact_glm(replace(self._problem, n=n)).error
        return error

    def _errors(self) -> Columns:
        model, ends, chains = self._model, self._layout.ends, self._outputs.chains
        error = self._error(ends, self._problem.n)
        floor = np.array([[model.noise], [0]]) if model.additive else self._first(NETWORK, "floor")
        columns = sides("error", *error) | sides("gibbs_error", *2 * error - floor)
        checks = {}
        if model.classifies:
            rest = [remainder.in_misclassification(chains[x], self._drifts(x), model) for x in ends]
            own = ([[1], [0]] - faithfulness(model) * self._first(NETWORK, "agreement")) / 2
            columns |= sides("misclassification", *own + self._pair([x[0] for x in rest]))
            checks = {
                diagnostic(x.name, "guess_noise"): y[1] for x, y in zip(ends, rest, strict=True)
            }
        for end in ends:
            name = f"{end.name}_error"
            plain = sum(error_parts(chains[end], {}).values())
            checks[diagnostic(end.name, "plain", name)] = plain - columns[name]
        return columns | checks

    def _curve_errors(self) -> Columns:
        columns: Columns = {}
        for points in zip(
            *(stages.curve(x, self._problem.n) for x in self._layout.ends), strict=True
        ):
            n = points[0].shown.start
            error = self._error(list(points), n) if self._extended.any() else np.empty((2, 0))
            columns |= {detail(f"n{n}", name): x for name, x in sides("error", *error).items()}
        return columns

    def _free_entropies(self) -> Columns:
        """One k stands for the whole sum of divergences. Up to a smaller size m, it counts n/m
        times if k < m and not at all otherwise, which keeps the mean."""
        outputs, model, n = self._outputs, self._model, self._problem.n
        rules = [stages.chain_rule(end, n) for end in self._layout.ends]
        found = [remainder.divergence(outputs.chains[x], self._drifts(x)) for x in rules]
        divergences = np.array([value for value, _ in found])
        shown = np.array([x.samples(outputs.source.uniforms(x, outputs.indices)) for x in rules])
        columns: Columns = {}
        for size in self._layout.sizes:
            ratio = self._sum(NETWORK, "log_ratio", size)
            ratio += self._pair(list(divergences * (shown < size) * n / size))
            own = np.array([[-normal_entropy(model.noise)], [0]])
            own = own if model.additive else self._sum(NETWORK, "log_likelihood", size)
            if self._exact:
                ratio[0] = exact_glm(replace(self._problem, n=size)).free_entropy - own[0]
            if size < n:
                point = sides("free_entropy", *ratio + own)
                columns |= {detail(f"n{size}", name): x for name, x in point.items()}
        columns = (
            sides("free_entropy", *ratio + own) | sides("mutual_information", *-ratio) | columns
        )
        for rule, (_, correction) in zip(rules, found, strict=True):
            columns[diagnostic(rule.name, "correction")] = correction
        glm = columns["glm_free_entropy"] - self._pair(list(divergences))[0]
        nodes = {detail(x.name, "free_entropy"): self._at_node(x, glm) for x in self._layout.nodes}
        return columns | outputs.padded(nodes, self._extended)

    def _sum(self, station: Stage, name: str, size: int) -> np.ndarray:
        """Average the surrogate's loss over k < size."""
        strata = [x for x in stages.strata(station, self._problem.n) if x.shown.stop <= size]
        return np.sum([len(x.shown) / size * self._first(x, name) for x in strata], axis=0)

    def _at_node(self, node: Stage, glm: np.ndarray) -> np.ndarray:
        """Give f there. `glm` is the GLM's f without its divergence."""
        if not self._extended.any():
            return np.empty(0)
        n, rule = self._problem.n, stages.chain_rule(node, self._problem.n)
        names = ["log_ratio", *["log_likelihood"] * (not self._model.additive)]
        gap = sum(self._sum(node, name, n)[1] for name in names)
        rest = remainder.divergence(self._outputs.chains[rule], self._drifts(rule))[0]
        return glm[self._extended] + gap + rest
