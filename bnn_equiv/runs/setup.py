"""From a config to an engine. Every refusal that needs JAX happens here, before any sampling."""

from dataclasses import replace
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import CompareConfig, SamplingOptions
from bnn_equiv.estimators.experiment import Experiment
from bnn_equiv.execution import hardware
from bnn_equiv.execution.costs import Batching, Costs, choose_batching
from bnn_equiv.execution.engine import Engine
from bnn_equiv.execution.precision import choose_precision
from bnn_equiv.model.kernels import KernelTable, kernel_table
from bnn_equiv.model.network import Model
from bnn_equiv.problems.building import build_problem, sized
from bnn_equiv.problems.problem import Problem
from bnn_equiv.runs.observables import check_names, observables_of
from bnn_equiv.sampling.kernel import Kernel
from bnn_equiv.sampling.mirror import with_mirror
from bnn_equiv.sampling.samplers import choose_form, choose_sampler, get_kernel

CHAINS, MISMATCHED_CHAINS = 2, 4
MOST_GP_SAMPLES = 5000
"""Past this n, `auto` forms no n×n kernel."""
RECORD_BYTES = 4000


class Resources(NamedTuple):
    kernel: Kernel
    costs: Costs
    hardware: hardware.Hardware
    batching: Batching


def allocate(
    config: SamplingOptions,
    problem: Problem,
    *,
    process: bool = False,
    largest: float = 0.0,
    cases: int | None = None,
) -> Resources:
    """`largest` is a variance that given data shows. If only so many `cases` run at a time, they
    are shared among the cores."""
    model, teacher = problem.student, problem.labeller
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
    precision = choose_precision(config, problem, platform, largest)
    cores = max(hardware.cores() // len(devices), 1) if platform == "cpu" else None
    case_bytes = costs.case_bytes(kernel.copies, itemsize=8 if precision == "float64" else 4)
    size, workers = choose_batching(
        config, costs, case_bytes, hardware.device_memory(devices), cores
    )
    if cases and not config.batch_size:
        size = min(size, -(-cases // ((cores or 1) * len(devices))))
    batching = Batching(size * len(devices), workers)
    return Resources(kernel, costs, hardware.Hardware(devices, precision), batching)


def build_engine(config: CompareConfig, *, with_path: bool = False) -> Engine:
    config = sized(config)
    problem = build_problem(config, config.test_points)
    check_estimator(config, problem.student, with_path=with_path)
    problem = replace(problem, coupled=_anneals(config, problem.student))
    table = choose_table(config, problem)
    resources = allocate(config, problem, process=table is not None)
    _check_records_fit(config)
    check_names(config)
    return Engine(
        Experiment(resources.costs.form, observables_of(config, problem), problem, table),
        *resources,
    )


def build_predictor(config: CompareConfig, problem: Problem) -> Engine:
    """An engine for the network's predictions alone."""
    resources = allocate(config, problem)
    check_names(config)
    observables = observables_of(config, problem)
    return Engine(
        Experiment(resources.costs.form, observables, problem, None, predicts_only=True), *resources
    )


def check_estimator(config: CompareConfig, model: Model, *, with_path: bool) -> None:
    if with_path and config.estimator == "general" and _anneals(config, model):
        reason = "general needs a smooth readout with additive noise and no flips; use annealing"
        raise ConfigError(reason, "estimator")


def _anneals(config: CompareConfig, model: Model) -> bool:
    """Integrating along t needs a smooth readout. With many modes it is far dearer than annealing,
    as every point of the path would need tempering."""
    smooth = model.additive and model.channel.has_gradient
    if config.estimator == "auto":
        return config.mismatched or not smooth or model.many_modes
    return config.estimator == "annealing" or not smooth


def choose_table(config: CompareConfig, problem: Problem) -> KernelTable | None:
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


def _check_records_fit(config: CompareConfig) -> None:
    only_limit = not (config.time_limit or config.target_se or config.target_rel_se)
    room = hardware.host_memory() // RECORD_BYTES
    if only_limit and (config.datasets or 0) > room:
        raise ConfigError(f"the memory holds the records of about {room:,} at most", "datasets")
