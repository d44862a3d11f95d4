"""From a config to an engine. Every refusal that needs JAX happens here, before any sampling."""

import re
from dataclasses import replace
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import OVERLAPS, Config, SamplingOptions
from bnn_equiv.estimators.readings import Experiment
from bnn_equiv.model.kernels import KernelTable, kernel_table
from bnn_equiv.model.network import Model
from bnn_equiv.model.observables import Observable, get_observables
from bnn_equiv.model.overlaps import overlap_observables
from bnn_equiv.model.problem import Problem
from bnn_equiv.runs import hardware
from bnn_equiv.runs.costs import Batching, Costs, choose_batching
from bnn_equiv.runs.engine import Engine
from bnn_equiv.runs.problems import pose, sized
from bnn_equiv.sampling.blocks import BLOCKS
from bnn_equiv.sampling.crank import CRANK
from bnn_equiv.sampling.guided import GUIDED
from bnn_equiv.sampling.kernel import Kernel
from bnn_equiv.sampling.mirror import with_mirror
from bnn_equiv.sampling.rotation import ROTATION

CHAINS, MISMATCHED_CHAINS = 2, 4
MOST_GP_SAMPLES = 5000
"""Past this n, `auto` forms no n×n kernel."""
FEW_UNITS = 4
"""Of so few units that jump, two must often change sides together, which `blocks` cannot do."""
RECORD_BYTES = 4000
SITES_WIDTH, FEWEST_SITES_WEIGHTS = 4, 2000
"""Sites pay once p is this many times n, unless the problem is so small that a factorisation's
fixed cost rules."""

_KERNELS = dict.fromkeys(("collapsed", "sites", "rotation"), ROTATION) | {
    "guided": GUIDED,
    "blocks": BLOCKS,
    "crank": CRANK,
}
_QUANTITIES = "error|gibbs_error|misclassification|mutual_information|free_entropy"
_TAKEN = re.compile(
    rf"audited|dataset|student_error|(network|glm)_({_QUANTITIES})(_lower|_upper|_variance)?|({_QUANTITIES})_gap"
)


def choose_sampler(config: SamplingOptions, model: Model) -> str:
    """`auto` takes the first that the model allows."""
    if config.sampler == "blocks" and model.deep:
        raise ConfigError("blocks needs one hidden layer; use crank", "sampler", "depth")
    committee = not model.learns_last_layer and model.p <= FEW_UNITS
    allowed = ["crank", "blocks"] if model.deep or committee else ["blocks", "crank"]
    lacking = "activation"
    if model.activation.has_gradient:
        allowed, lacking = ["guided", *allowed], "readout"
    if model.has_gradient:
        allowed = [*["collapsed"] * model.linear, "rotation", "hmc", "nuts", *allowed]
    if model.has_gradient and model.learns_last_layer and not model.many_modes:
        pays = not model.linear and model.p >= SITES_WIDTH * config.samples
        allowed.insert(0 if pays and model.unknowns(0) >= FEWEST_SITES_WEIGHTS else 1, "sites")
    elif config.sampler == "sites" and model.has_gradient:
        reason = "sites needs a learnt second layer and a channel with one mode; use rotation"
        raise ConfigError(reason, "sampler")
    if config.sampler == "auto":
        return allowed[0]
    if config.sampler not in allowed:
        reason = f"{config.sampler} needs a gradient, and this {lacking} jumps; use {allowed[0]}"
        raise ConfigError(reason, "sampler", lacking)
    return config.sampler


def choose_form(config: SamplingOptions, model: Model) -> str:
    """Of the posterior that is sampled."""
    sampler = choose_sampler(config, model)
    return sampler if sampler in ("collapsed", "sites") else "plain"


def get_kernel(sampler: str) -> Kernel:
    if sampler in _KERNELS:
        return _KERNELS[sampler]
    # Imported on demand, so that a JAX release that breaks NumPyro leaves the rest working.
    from bnn_equiv.sampling.numpyro_kernels import HMC, NUTS

    return NUTS if sampler == "nuts" else HMC


class Rig(NamedTuple):
    kernel: Kernel
    costs: Costs
    hardware: hardware.Hardware
    batching: Batching


def equip(
    config: SamplingOptions,
    problem: Problem,
    *,
    process: bool = False,
    largest: float = 0.0,
    cases: int | None = None,
) -> Rig:
    """`largest` is a variance that given data shows. If only so many `cases` run at a time, they
    are shared among the cores."""
    model, teacher = problem.student, problem.teacher or problem.student
    devices, sampler = hardware.find_devices(config.device), choose_sampler(config, model)
    kernel, platform = get_kernel(sampler), devices[0].platform
    kernel = kernel if model.flip is None else with_mirror(kernel)
    costs = Costs(
        d=model.d,
        widths=model.widths,
        n=problem.n,
        test_points=problem.test_points,
        chains=config.chains or (MISMATCHED_CHAINS if problem.mismatched and not cases else CHAINS),
        form=choose_form(config, model),
        process=process,
        teacher_widths=teacher.widths if problem.mismatched else (),
    )
    precision = hardware.choose_precision(config, problem, platform, largest)
    cores = max(hardware.cores() // len(devices), 1) if platform == "cpu" else None
    case_bytes = costs.case_bytes(kernel.copies, itemsize=8 if precision == "float64" else 4)
    size, workers = choose_batching(
        config, costs, case_bytes, hardware.device_memory(devices), cores
    )
    if cases and not config.batch_size:
        size = min(size, -(-cases // ((cores or 1) * len(devices))))
    batching = Batching(size * len(devices), workers)
    return Rig(kernel, costs, hardware.Hardware(devices, precision), batching)


def build_engine(config: Config, *, with_path: bool = False) -> Engine:
    config = sized(config)
    problem = pose(config, config.test_points)
    check_estimator(config, problem.student, with_path=with_path)
    problem = replace(problem, coupled=_anneals(config, problem.student))
    table = choose_table(config, problem)
    rig = equip(config, problem, process=table is not None)
    _check_records_fit(config)
    check_names(config)
    return Engine(Experiment(rig.costs.form, observables_of(config, problem), problem, table), *rig)


def build_predictor(config: Config, problem: Problem) -> Engine:
    """An engine for the network's predictions alone."""
    rig = equip(config, problem)
    check_names(config)
    observables = observables_of(config, problem)
    return Engine(Experiment(rig.costs.form, observables, problem, None, predicts_only=True), *rig)


def observables_of(config: SamplingOptions, problem: Problem) -> tuple[Observable, ...]:
    built_in = overlap_observables(problem.student) if config.overlaps else {}
    return get_observables(config.observables | built_in, problem)


def check_names(config: SamplingOptions, taken: re.Pattern[str] = _TAKEN) -> None:
    for name in config.observables:
        if taken.fullmatch(name) or (config.overlaps and name in OVERLAPS):
            raise ConfigError(f"the name {name!r} is taken; rename it", "observables")


def check_estimator(config: Config, model: Model, *, with_path: bool) -> None:
    if with_path and config.estimator == "general" and _anneals(config, model):
        reason = "general needs a smooth readout with additive noise and no flips; use annealing"
        raise ConfigError(reason, "estimator")


def _anneals(config: Config, model: Model) -> bool:
    """Integrating along t needs a smooth readout. With many modes it is far dearer than annealing,
    as every point of the path would need tempering."""
    smooth = model.additive and model.channel.has_gradient
    if config.estimator == "auto":
        return config.mismatched or not smooth or model.many_modes
    return config.estimator == "annealing" or not smooth


def choose_table(config: Config, problem: Problem) -> KernelTable | None:
    """The kernel for the gp estimator, or None for another one."""
    model = problem.student
    if config.estimator in ("general", "annealing") or not model.linear or problem.mismatched:
        return None
    if config.estimator == "auto" and config.samples > MOST_GP_SAMPLES:
        return None
    table = kernel_table(model, config.samples, problem.law)
    if table is not None or config.estimator != "gp":
        return table
    where = "at this d, gain and noise" if problem.law.standard else "on these inputs"
    reason = f"gp cannot compute this activation's kernel accurately enough {where}"
    reason = "gp needs one hidden layer, as no deeper kernel is exact" if model.deep else reason
    raise ConfigError(f"{reason}; use general", "estimator")


def _check_records_fit(config: Config) -> None:
    only_limit = not (config.time_limit or config.target_se or config.target_rel_se)
    room = hardware.host_memory() // RECORD_BYTES
    if only_limit and (config.datasets or 0) > room:
        raise ConfigError(f"the memory holds the records of about {room:,} at most", "datasets")
