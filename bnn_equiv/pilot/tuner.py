"""The tuner settles how the chains of one stage run. Each of its searches yields its trials, and
the rules below it say what those show."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bnn_equiv.config.options import MAX_STEPS
from bnn_equiv.config.sampling import GIVEN, PRIOR, TEACHER
from bnn_equiv.diagnostics import contrasts
from bnn_equiv.diagnostics.branches import ChainMean, drift
from bnn_equiv.estimators.plan import Tuned
from bnn_equiv.execution.sampler import ChainJob
from bnn_equiv.pilot.trials import CasesOf, Pilot, Trial, Trials, essential
from bnn_equiv.problems.cases import Cases
from bnn_equiv.sampling.kernel import net_acceptance
from bnn_equiv.sampling.schedule import LEAST_ACCEPTANCE, MIN_DRAWS, Schedule, Temperatures, Tuning
from bnn_equiv.sampling.summary import ChainSummary, Replicas

ROUGH_VARIANCE = 2.0
"""Of the log weight along temperatures that give no evidence. About a third of the tempered
transitions are then accepted, which makes the cheapest independent draws."""
SPANS = 6
"""A trial measures τ well if it is this many times as long."""
MOST_TRIAL_DRAWS, MOST_TRIAL_STEPS = 2048, 2**15
"""A trial chain is not lengthened past either."""
CHEAP_TEMPERING = 1e8
"""Below this many operations, `auto` needs no proof of modes: small problems have them in a few
datasets, which a pilot would miss."""
FEWEST_DRAWS_PER_TAU = 8
"""However expensive its chains are, a run needs this many to check them."""
NEAR = 0.15
"""A step whose `shortfall` is below this has come near the aim."""
MOST_PASS_STEPS = 2**16
"""No temperatures are added past this many steps a pass, even if the log weights vary too much."""


class Mixing(NamedTuple):
    trial: Replicas
    tau: float
    resolved: bool


@dataclass(frozen=True)
class Tuner:
    pilot: Pilot
    cases: CasesOf
    starts: tuple[str, ...] = ()
    """If there are any, the run's chains set out from these, and are not tempered. All share one
    tuning, so that a transition means the same for each."""

    @property
    def _from_teacher(self) -> bool:
        """Given weights take the teacher's place, so the trials must then be annealed."""
        return self.pilot.sampler.problem.matched and GIVEN not in self.starts

    def tune(
        self, draws_per_tau: tuple[float, float], log_weight_variance: float | None
    ) -> Trials[Tuned]:
        """`draws_per_tau` is for chains without and with tempered transitions."""
        pilot, fixed, model = self.pilot, self.pilot.fixed, self.pilot.sampler.problem.student
        temperatures = forward = tempered = None
        easy = model.has_gradient and self._from_teacher and not (model.many_modes or model.mixture)
        if log_weight_variance or not easy or (fixed.tempering == "on" and not self.starts):
            variance = log_weight_variance or ROUGH_VARIANCE
            tempered = temperatures = yield from self.temperatures(variance)
            if not fixed.rungs:
                tempered = temperatures.scaled(variance / ROUGH_VARIANCE)
            forward = None if self._from_teacher else pilot.arrival(tempered) or tempered
            if model.has_gradient:
                # ℓ lives in the stiff directions, which a short trajectory already mixes.
                tempered = replace(tempered, most_steps=max(8, tempered.steps[-1] // 4))

        size = fixed.step_size or (yield from self._step_size(forward))
        steps = int(np.clip(round(pilot.sampler.kernel.length / size), 1, MAX_STEPS))
        local = Schedule(fixed.leapfrog_steps or steps, 0, 0, forward=forward)
        mixing = yield from self._mixing(size, local, temperatures, tempered)
        tuning = self._lengths(size, local.steps, mixing, draws_per_tau)
        if not self.starts:
            return Tuned(replace(tuning, temperatures=temperatures), mixing.trial)

        for_evidence = temperatures if log_weight_variance else None
        tuning = replace(tuning, annealed_burn_in=0, temperatures=for_evidence)
        settled = None not in (fixed.step_size, fixed.warmup, fixed.draws)
        for start in self.starts:
            if not (settled or (start == TEACHER and self._from_teacher)):
                tuning = yield from self._arrival(tuning, start, draws_per_tau[0])
        return Tuned(tuning, mixing.trial)

    def temperatures(self, variance: float) -> Trials[Temperatures]:
        """Find temperatures whose log weights have about this variance, unless the user gives their
        number. The steps are refined first, and then the temperatures are respaced up to thrice."""
        pilot, kernel, rungs = self.pilot, self.pilot.sampler.kernel, self.pilot.fixed.rungs

        def job_for(temperatures: Temperatures) -> ChainJob:
            """A schedule that is too expensive is tried with fewer temperatures, but with no fewer
            than give ROUGH_VARIANCE. Past that the variance no longer falls as their inverse."""
            job = pilot.job(self.cases, 1.0, Schedule(1, 0, 0, forward=temperatures), fewest=6)
            factor = max(pilot.multiple(job), variance / ROUGH_VARIANCE)
            if factor < 1 and (fewer := temperatures.scaled(factor)).cost < temperatures.cost:
                return job._replace(schedule=Schedule(1, 0, 0, forward=fewer))
            return job

        # On a single rung, the work is ℓ at a draw from the prior.
        first = yield from essential(job_for(Temperatures((1,), (1,), kernel.length)))
        spread = between_chains(first.summary.work[..., 0]) ** 0.5
        found, respacings = Temperatures.first(spread, kernel.length), 0
        for _ in range(14):
            job, old = job_for(found), found
            if (respacings and pilot.over_ceiling(job)) or not (trial := (yield Trial(job))):
                break
            tried = (job.schedule.forward or old).rungs
            acceptance = trial.summary.annealing_acceptance.mean(axis=(0, 1))[: len(tried)] / tried
            finer = old.finer(acceptance, kernel.acceptance)
            if finer != old and acceptance.min() < kernel.acceptance - 0.2:
                found = bounded(finer)
                continue
            parts = work_variances(trial.summary.work[..., : len(tried)])
            found, respacings = (
                replace(finer, rungs=tried).respaced(parts, variance),
                respacings + 1,
            )
            found = found.with_total(rungs) if rungs else bounded(found)
            if sum(found.rungs) < 1.5 * sum(old.rungs) or respacings == 3:
                break
        return found.with_total(rungs) if rungs else found

    def _step_size(self, forward: Temperatures | None) -> Trials[float]:
        """Find the step at which the hardest datasets accept enough.

        A teacher is a draw from its posterior, so a few transitions from it show the acceptance.
        Other chains arrive along `forward`, whose last step is the first guess. Each trial has new
        datasets, so that the search meets more of the rare stiff ones.
        """
        pilot, sampler, kernel = self.pilot, self.pilot.sampler, self.pilot.sampler.kernel
        search = DualAveraging(forward.steps[-1] if forward else 1)

        def fresh(indices: np.ndarray, size: float) -> Cases:
            return self.cases(32 * search.trials + indices, size)

        while not search.settled:
            # A step that is far too long shows early in a trajectory.
            steps = pilot.fixed.leapfrog_steps or min(
                round(search.steps), 64 * 16**search.bracketed
            )
            size, least = kernel.length / search.steps, None
            job = pilot.job(fresh, size, Schedule(steps, 4, 0, forward=forward))
            if pilot.multiple(job) < 1 and not forward:
                job = pilot.job(fresh, size, Schedule(steps, 1, 0))
            elif pilot.multiple(job) < 1 and search.bracketed:
                break
            if not (search.bracketed or forward):  # While the steps double, a rough answer will do.
                count = min(job.size, max(job.size // 4, sampler.costs.natural_batch, 2))
                job = job._replace(cases=fresh(np.arange(count), size))
                least = ChainJob(fresh(np.arange(2), size), Schedule(min(steps, 8), 1, 0))
            if not (trial := (yield Trial(job, least))):
                break
            search.update(shortfall(trial, kernel.acceptance))
        # The smaller a problem, the stiffer its rare datasets are than any that a trial met.
        margin = 1 + kernel.margin / min(sampler.costs.d, *sampler.costs.widths, sampler.problem.n)
        return kernel.length / min(math.ceil(margin * search.final()), MAX_STEPS)

    def _mixing(
        self,
        size: float,
        local: Schedule,
        temperatures: Temperatures | None,
        tempered: Temperatures | None,
    ) -> Trials[Mixing]:
        """Measure how slowly the chains mix: with `local` moves if those will do, and else with
        `tempered` transitions."""
        pilot, model = self.pilot, self.pilot.sampler.problem.student
        tempering = "off" if self.starts else pilot.fixed.tempering
        crossing = pilot.job(self.cases, size, local._replace(tempered=tempered, draws=12))
        of_glm = crossing.cases.t[0] == 1  # Its weights are Gaussian.
        many_modes = model.ambiguous_labels if of_glm else model.many_modes
        may_stick = many_modes or local.from_prior or (model.mixture and not of_glm)
        cheap = tempered and pilot.sampler.costs.step * tempered.cost < CHEAP_TEMPERING
        tempers = tempering == "on" or (tempering == "auto" and many_modes and cheap)
        found = None if tempers else (yield from self._autocorrelation(size, local))
        if found and tempering == "auto" and may_stick:
            tempers = yield from self._stuck(found, size, temperatures)
            tempers &= not (local.from_prior and pilot.over_ceiling(crossing))
        if tempers and (trial := (yield Trial(crossing))):
            # An accepted tempered transition has passed through the prior, so its chance gives τ.
            chance = max(trial.summary.tempered_acceptance.mean() / trial.schedule.draws, 1e-3)
            return Mixing(trial, coarse((2 - chance) / chance), bool(chance > 0.04))
        if found:
            return found._replace(resolved=found.resolved and not tempers)
        # The estimators still need one trial to calibrate on.
        brief = Schedule(min(local.steps, 8), 0, MIN_DRAWS, quench=local.from_prior)
        least = yield from essential(ChainJob(self.cases(np.arange(2), size), brief))
        return Mixing(least, MIN_DRAWS, resolved=False)

    def _autocorrelation(self, size: float, local: Schedule) -> Trials[Mixing | None]:
        """Double a trial's chains until they span several autocorrelation times τ.

        Rare crossings between modes show only in chains that are longer still. Chains from the
        prior may be given up: they start apart, so the run will show if they do not mix.
        """
        pilot, found = self.pilot, None
        patience = 4 if pilot.sampler.problem.student.many_modes else 1

        def job(draws: int) -> ChainJob:
            return pilot.job(self.cases, size, local._replace(warmup=draws // 4, draws=draws))

        def worth(draws: int) -> bool:
            """Only a small problem, which needs many datasets, needs over 16 draws to start."""
            plain = Schedule(local.steps, 0, draws // patience)
            wanted = plain.draws <= 16 or pilot.datasets(plain) >= 24
            return wanted and pilot.multiple(job(draws)) >= 1

        draws = next(filter(worth, [32 * patience, 16 * patience]), 8 * patience)
        while trial := (yield Trial(job(draws))):
            moving = trial.summary.moves.any()
            tau = slowest_time(trial) if moving else draws
            found = Mixing(trial, tau, 4 * patience * tau <= draws)
            enough = tau * SPANS * patience <= draws or (found.resolved and not worth(2 * draws))
            given_up = local.from_prior and draws >= 32 and pilot.over_ceiling(job(2 * draws))
            if enough or given_up or not moving or self._longest(trial.schedule):
                break
            draws *= 2
        return found

    def _longest(self, schedule: Schedule) -> bool:
        most_steps = self.pilot.sampler.kernel.patience * MOST_TRIAL_STEPS
        return schedule.draws >= min(MOST_TRIAL_DRAWS, most_steps / schedule.steps)

    def _stuck(self, local: Mixing, size: float, temperatures: Temperatures | None) -> Trials[bool]:
        """Say whether chains that make only local moves may stay in modes of their own."""
        if not local.resolved:
            return self.pilot.fixed.step_size is None and self.pilot.fixed.leapfrog_steps is None
        if not self._from_teacher:
            return False
        cases = self.cases(np.arange(len(local.trial.weight)), size)
        prior = yield Trial(ChainJob(cases, local.trial.schedule._replace(forward=temperatures)))
        return not prior or bool(contrasts.split_in_error(local.trial, prior, local.tau).any())

    def _lengths(
        self, size: float, steps: int, mixing: Mixing, draws_per_tau: tuple[float, float]
    ) -> Tuning:
        """The warm-up bounds the bias. Expensive chains from the teacher get fewer draws than the
        estimator would like, so that the pilot's share would pay for 32 of them."""
        sampler, fixed, tried = self.pilot.sampler, self.pilot.fixed, mixing.trial.schedule
        # Chains that failed their trial will fail the checks, so no more is spent on them.
        tau = mixing.tau if mixing.resolved else 2.0
        per_tau, warmup = draws_per_tau[bool(tried.tempered)], warmup_for(tau)
        spare = self.pilot.share / (steps * sampler.costs.step) if self._from_teacher else math.inf
        if not sampler.problem.student.classifies:
            per_tau = min(per_tau, max(spare / 32 / tau, FEWEST_DRAWS_PER_TAU))
        return Tuning(
            step_size=size,
            leapfrog_steps=steps,
            warmup=warmup if fixed.warmup is None else fixed.warmup,
            draws=fixed.draws or math.ceil(per_tau * tau),
            annealed_burn_in=warmup + int(min(16 + warmup, spare)),
            autocorrelation_time=mixing.tau,
            resolved=mixing.resolved,
            tempered=tried.tempered,
        )

    def _arrival(self, tuning: Tuning, start: str, per_tau: float) -> Trials[Tuning]:
        """Tune chains that start far from equilibrium, and get no annealing to bring them there.

        Trials set out as the run's chains will. They shorten the step if it fails on the way, and
        double until their draws neither drift nor remember each other, or until they cost too much.
        The run's own checks then say whether that was enough.
        """
        pilot, fixed, aim = self.pilot, self.pilot.fixed, self.pilot.sampler.kernel.acceptance
        tau, refinements = 0.0, 0 if fixed.step_size else 4
        length = tried = max(tuning.resolved * warmup_for(tuning.autocorrelation_time) // 2, 8)
        while True:
            schedule = Schedule(tuning.leapfrog_steps, length, 2 * length, quench=start == PRIOR)
            job = pilot.job(self.cases, tuning.step_size, schedule)
            if not (trial := (yield Trial(job))):
                break
            # A step that suits chains which have arrived stays, unless it does clearly worse here.
            poor = shortfall(trial, aim) > NEAR or not trial.summary.moves.all()
            if poor and refinements:
                tuning, refinements = tuning.refined(1.5, fixed.leapfrog_steps), refinements - 1
                continue
            tau, tried, length = slowest_time(trial), length, 2 * length
            tau = tau if SPANS * tau <= schedule.draws else 0.0
            arrived = (tau or fixed.draws) and (fixed.warmup is not None or not drifts(trial))
            if arrived or self._longest(schedule) or pilot.multiple(job) < 2:
                break
        slowest, warmup = max(tau, tuning.autocorrelation_time), tuning.warmup
        if fixed.warmup is None:
            # The run has more datasets than a trial, and would show a drift that this one hides.
            warmup = max(warmup, 2 * tried, warmup_for(slowest))
        # A drift as slow as the warm-up shows only in as many draws.
        draws = fixed.draws or max(tuning.draws, math.ceil(per_tau * tau), warmup)
        return replace(tuning, autocorrelation_time=slowest, warmup=warmup, draws=draws)


def shortfall(trial: Replicas, aim: float) -> float:
    """Say how far the hardest datasets of a trial are from accepting enough. Their low quantile
    may lie below the kernel's `aim` for the mean, by about its noise in a short trial, but must
    stay clear of LEAST_ACCEPTANCE."""
    sums = net_acceptance(trial.summary.acceptance, trial.summary.divergences)
    rates = sums.mean(axis=1) / trial.schedule.rounds
    return max(aim - 0.18, 1.5 * LEAST_ACCEPTANCE) - float(np.quantile(rates.clip(0), 0.03))


class DualAveraging:
    """Find how many `steps` a trajectory needs, from the shortfalls of its acceptance.

    As in Stan, they first double until they are enough. Their logarithm then follows Nesterov's
    dual averaging (Hoffman and Gelman 2014), until its mean stands still. A shortfall is pooled
    over many chains, so a few trials do. Near the aim it changes by about 0.7 for each unit of that
    logarithm, and the gain is half the inverse. The integrator turns unstable at a sharp edge, so
    the answer is never below the fewest steps that were seen to come near the aim.
    """

    def __init__(self, steps: float) -> None:
        self.steps, self.trials, self.settled = steps, 0, False
        self._shortfall, self._logs, self._stable = 0.0, list[float](), list[float]()

    @property
    def bracketed(self) -> bool:
        """Whether any trial has had enough steps."""
        return bool(self._logs)

    def update(self, shortfall: float) -> None:
        self.trials, before, logs = self.trials + 1, self._mean, self._logs
        if shortfall < NEAR:
            self._stable.append(self.steps)
        if self.bracketed:
            self._shortfall += shortfall
            logs.append(logs[0] + 0.7 * self._shortfall / math.sqrt(len(logs)))
            self.steps = min(max(math.exp(logs[-1]), 1), MAX_STEPS)
            self.settled = abs(self._mean - before) < max(0.05 * before, 0.3) or len(logs) > 4
        elif shortfall > 0:
            self.steps, self.settled = min(2 * self.steps, MAX_STEPS), self.steps == MAX_STEPS
        else:  # After a doubling, the answer lies between the last two.
            self.settled = self.steps < 2
            self.steps /= 2**0.5 if self.trials > 1 else 1
            logs.append(math.log(self.steps))

    def final(self) -> float:
        return max(self._mean, min(self._stable, default=1))

    @property
    def _mean(self) -> float:
        return math.exp(np.mean(self._logs[1:])) if self._logs[1:] else self.steps


def bounded(temperatures: Temperatures) -> Temperatures:
    """A schedule that is cut short here gives wide bounds, which the checks report."""
    return temperatures.scaled(min(1, MOST_PASS_STEPS / temperatures.cost))


def work_variances(work: np.ndarray) -> np.ndarray:
    """Give each segment's part of the log weight's variance."""
    # The weight of a chain that is caught in a poor mode keeps falling on the coldest rungs, where
    # more rungs would not help it.
    spreads = np.ptp(np.nan_to_num(work).sum(axis=-1, dtype=float), axis=1)
    work = work[spreads <= 4.5 * np.median(spreads)]
    parts, whole = between_chains(work), between_chains(work.sum(axis=-1))
    # Chains that lag make the segments' work correlated, but `whole` is the noisier figure.
    return parts * np.clip(whole / max(1.5 * parts.sum(), 1e-9), 1, 2)


def between_chains(work: np.ndarray) -> np.ndarray:
    """Give the variance between the chains of a case, averaged over cases."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(work.var(axis=1, ddof=1).mean(axis=0), nan=1e30, posinf=1e30)


def autocorrelation_time(summary: ChainSummary, name: str, draws: int) -> float:
    """Estimate a statistic's τ as draws × Var(mean)/Var(draw), pooled over entries and datasets.

    It comes from the spread between chains, so it is at most `draws`, and holds only well below.
    """
    between = summary.mean[name].var(axis=1, ddof=1).mean()
    total = between + summary.scatter[name].mean() / draws
    return float(draws * between / total) if np.isfinite(total) and total > 0 else 1.0


def slowest_time(trial: Replicas) -> float:
    """Give the largest τ of the statistics. A scalar's τ is so noisy that the largest of several
    would mostly measure luck, so each is first lowered by about its standard error."""
    summary, draws = trial.summary, trial.schedule.draws

    def lowered(name: str) -> float:
        datasets, chains, *shape = summary.mean[name].shape
        freedom = datasets * (chains - 1) * math.prod(shape)
        tau = autocorrelation_time(summary, name, draws)
        return tau / (1 + math.sqrt(2 / freedom) * (1 - tau / draws))

    names = summary.mean.keys() & {"monitor", "tangents", "loss", "norm", "observables"}
    return coarse(max(map(lowered, names)))


def coarse(tau: float) -> float:
    """Round up, so that neighbouring stages share batches and no rounding error reaches a plan."""
    return round(2 ** (math.ceil(6 * math.log2(max(tau, 1))) / 6), 2)


def warmup_for(tau: float) -> int:
    """Four autocorrelation times leave a correlation below e⁻⁸."""
    return math.ceil(4 * tau)


def drifts(trial: Replicas) -> bool:
    """The first probe is the training loss, and the last is the error where that is known. A false
    alarm only lengthens the warm-up, so the test's level is 5%."""
    changes = (drift(trial.summary.trace[..., probe]) for probe in (0, -1))
    return any(ChainMean.of(each).exceeds(0, 0.05) for each in changes)
