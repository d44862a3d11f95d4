"""What a problem's chains get: a kernel, devices, a precision and a size of batch."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import SamplingOptions, StartsConfig
from bnn_equiv.execution import hardware
from bnn_equiv.execution.costs import Costs, Effort, bucket
from bnn_equiv.model.network import Model
from bnn_equiv.problems.problem import FLOAT32_CONDITION, Problem
from bnn_equiv.sampling import extensive
from bnn_equiv.sampling.blocks import BLOCKS, PCN
from bnn_equiv.sampling.kernel import Kernel, with_mirror
from bnn_equiv.sampling.single_site import SINGLE_SITE
from bnn_equiv.sampling.split_hmc import GUIDED, SPLIT_HMC
from bnn_equiv.sampling.variances import with_variances

FLOAT64_CONDITION = 1e12
"""Like FLOAT32_CONDITION, the largest safe condition number of the labels' covariance."""
UNFACTORED_CONDITION, MOST_UNFACTORED_SAMPLES = 1e5, 10**5
"""Where nothing is factored, float32 need only resolve a change in ℓ, a sum of n terms."""
FAINTEST_SIGNAL = 1e-2
"""Below this Eφ²/Δ, a gap would be lost in the rounding of float32."""
MOST_NUMPYRO_UNKNOWNS = 10**5
"""NumPyro subtracts whole energies, about half this large, which float32 still resolves."""
CHAINS, MISMATCHED_CHAINS = 2, 4
MEMORY_SHARE = 0.8
CASES_A_CARD = 1024
"""A card gets no more at once. A larger batch would mostly make each round coarser."""
FULL_CARD = 3e10
"""For each core that a card is credited with, it is kept busy once the square of a batch's cases
times one case's operations in a step reaches this. That is a fit to an H100: larger matrices fill
it in smaller numbers, but their factorisations also take longer to launch."""
FEW_UNITS = 4
"""With so few units that jump, two must often change sides together. pCN can, `blocks` cannot."""
PRECONDITIONED_WIDTH, FEWEST_PRECONDITIONED_WEIGHTS = 4, 2000
"""EP preconditioning (`sites`) pays once p is this many times n, unless there are so few weights
that the fixed cost of a factorisation dominates."""
_KERNELS = {
    "collapsed": SPLIT_HMC,
    "sites": SPLIT_HMC,
    "rotation": SPLIT_HMC,
    "extensive": extensive.EXTENSIVE,
    "guided": GUIDED,
    "single-site": SINGLE_SITE,
    "blocks": BLOCKS,
    "crank": PCN,
}


def choose_precision(
    config: SamplingOptions, problem: Problem, platform: str, largest: float = 0.0
) -> str:
    """Choose float32 where it is safe. A precision that is not safe is refused, never patched.

    `largest` is the top eigenvalue of the labels' covariance that given data suggests.
    """
    model, n = problem.student, problem.n
    if problem.mismatched and problem.teacher:
        largest = max(largest, problem.teacher.signal + problem.teacher.noise)
    condition = problem.condition(largest)
    if condition > FLOAT64_CONDITION:
        reason = f"too small beside the signal, even for float64 (condition {condition:.0e})"
        advice = "; standardize the data" if largest > 10 * problem.top_eigenvalue(n) else ""
        raise ConfigError(reason + advice, "noise")

    # `error` with the sampler for n ~ d² and a named start factors no matrix.
    named = isinstance(config, StartsConfig) and config.starts
    unfactored = named and config.sampler == "extensive" and n <= MOST_UNFACTORED_SAMPLES
    objection = None
    if config.auto:
        objection = f"{config.auto[0]} is sampled"
    elif condition > (UNFACTORED_CONDITION if unfactored else FLOAT32_CONDITION):
        objection = f"the noise is this small beside the signal (condition {condition:.0e})"
    elif model.signal < FAINTEST_SIGNAL * model.noise:
        objection = "the signal is this faint beside the noise"
    elif config.sampler in ("nuts", "hmc") and model.unknowns(n) > MOST_NUMPYRO_UNKNOWNS:
        objection = f"{config.sampler} has this many weights to move"
    if objection and config.precision == "float32":
        raise ConfigError(f"float32 is not accurate when {objection}; use float64", "precision")

    precision = "float64" if objection or config.precision == "float64" else "float32"
    if precision == "float64" and platform == "tpu":
        cause = f", which is needed when {objection}" if objection else ""
        raise ConfigError(f"a TPU has no float64{cause}; use a cpu or gpu", "precision", "device")
    return precision


class Batching(NamedTuple):
    size: int
    """Cases in one call."""
    workers: int
    """Calls under way at once."""
    most: int = 0
    """If positive, the size follows the work, up to this."""
    least: int = 0
    """A batch with fewer cases takes about as long."""

    @classmethod
    def choose(
        cls, where: hardware.Hardware, room: int, given: int | None, usual: int, step: float
    ) -> "Batching":
        """An accelerator takes wide batches. On a CPU each core takes one of the `usual` size.

        `room` counts the cases that each device holds, the user may have `given` a size, and a
        `step` of one case takes that many operations.
        """
        devices, size = len(where.devices), min(given or usual, room)
        if not where.accelerated:
            return cls(size * devices, min(max(hardware.cores() // devices, 1), room // size))
        if given:
            return cls(size * devices, 1)
        full = 2 ** round(math.log2(FULL_CARD * where.speed / devices / step) / 2)
        most = int(min(max(full, 2), CASES_A_CARD, room))
        least = min(max(most // 4, 2), most) * devices
        # A second batch keeps the card busy while the first waits for the host.
        return cls(least, min(room // most, 2), most * devices, least)

    def halved(self, devices: int) -> "Batching | None":
        """One that needs about half the memory, if there is any."""
        if self.size > devices:
            size = self.size // devices // 2 * devices
            return self._replace(size=size, most=min(self.most, size), least=min(self.least, size))
        return self._replace(workers=self.workers // 2) if self.workers > 1 else None


def _choose_batching(
    config: SamplingOptions, costs: Costs, needed: int, where: hardware.Hardware, cases: int | None
) -> Batching:
    usable, devices = int(MEMORY_SHARE * where.memory), len(where.devices)
    if (room := usable // needed) < 1:
        sizes = f"d = {costs.d}, p = {max(costs.widths + costs.teacher_widths)}, n = {costs.n}"
        reason = (
            f"one dataset at {sizes} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{usable / 1e9:,.1f} GB can be used; choose smaller sizes, or raise any limit on the "
            "memory, such as ulimit -v"
        )
        given = (name for name in ("test_points", "chains") if getattr(config, name))
        raise ConfigError(reason, "d", "p", "n", *given)
    if (config.batch_size or 1) > room:
        raise ConfigError(f"the memory holds at most {room:,} at these sizes", "batch_size")
    batching = Batching.choose(where, room, config.batch_size, costs.natural_batch, costs.gradient)
    if not cases or config.batch_size or where.accelerated:
        return batching
    share = -(-cases // (max(hardware.cores() // devices, 1) * devices))
    return batching._replace(size=min(batching.size, share * devices))


class Resources(NamedTuple):
    kernel: Kernel
    costs: Costs
    hardware: hardware.Hardware
    batching: Batching
    bucket: int | None = None
    """The size to which the datasets are padded, if they are."""


def allocate(
    config: SamplingOptions,
    problem: Problem,
    adjust: Callable[[Costs], Costs] = lambda costs: costs,
    *,
    largest: float = 0.0,
    cases: int | None = None,
    effort: Effort | None = None,
) -> Resources:
    """Refuse a problem that the device cannot hold, or the precision cannot resolve.

    `adjust` adds an estimator's own costs, and `largest` is a variance that given data shows. If
    only a few `cases` run at a time, they are shared among a CPU's cores. With the run's
    `effort`, its datasets may be padded.
    """
    model, teacher = problem.student, problem.labeller
    devices, sampler = hardware.find_devices(config.device), choose_sampler(config, model)
    kernel, platform = get_kernel(sampler), devices[0].platform
    half = problem.law.standard and not largest and hardware.half_precision(devices[0], model.d)
    if sampler == "extensive" and half and extensive.bears_rounding(model, problem.n, half):
        kernel = extensive.ROUNDED[half]
    if model.flips and (model.learns_last_layer or model.prior.symmetric):
        kernel = with_mirror(kernel)
    chains = config.chains or (MISMATCHED_CHAINS if problem.mismatched and not cases else CHAINS)
    sizes = model.d, model.widths, problem.n, problem.test_points, chains
    teacher_widths = teacher.widths if problem.mismatched else ()
    form = choose_form(config, model)
    costs = adjust(Costs(*sizes, form, teacher_widths, gradients=kernel.gradients))
    precision = choose_precision(config, problem, platform, largest)
    if config.auto:  # Such chains need no partner, and a CPU's block of rows stays in its cache.
        block = 2**14 if hardware.accelerates(devices[0]) else 2**10
        kernel, costs = with_variances(kernel), replace(costs, chains=1, block=block)
    where = hardware.Hardware(devices, precision, hardware.device_memory(devices))
    masks = sampler in ("collapsed", "rotation", "guided") and problem.law.standard
    size = bucket(costs, effort, where.speed) if effort and masks else None
    padded = replace(costs, n=size or costs.n)
    batching = _choose_batching(config, padded, case_bytes(kernel, padded, where), where, cases)
    return Resources(kernel, costs, where, batching, size)


def case_bytes(kernel: Kernel, costs: Costs, where: hardware.Hardware) -> int:
    return costs.case_bytes(kernel.copies, itemsize=8 if where.precision == "float64" else 4)


def choose_sampler(config: SamplingOptions, model: Model) -> str:
    """Name the sampler to use, and refuse one that the model does not allow."""
    name, best = config.sampler, _best(config, model)
    if name == "blocks" and model.deep:
        raise ConfigError("blocks needs one hidden layer; use crank", "sampler", "depth")
    if name == "extensive":
        model.prior.require_gaussian("extensive", "sampler")
        if config.auto or not extensive.applies(model):
            raise ConfigError(
                "extensive needs the identity readout without flips, one hidden layer with a "
                "gradient, no biases, sampled variances or side information, and a fixed second "
                "layer; use auto",
                "sampler",
            )
    smooth = {
        "weights": model.prior.has_gradient,
        "activation": model.activation.has_gradient,
        "readout": model.channel.has_gradient or name == "guided",
    }
    lacking = next((option for option in smooth if not smooth[option]), None)
    if lacking and name not in ("auto", "single-site", "blocks", "crank"):
        jumping = "law of the weights" if lacking == "weights" else lacking
        reason = f"{name} needs a gradient, and this {jumping} jumps; use {best}"
        raise ConfigError(reason, "sampler", lacking)
    if name == "sites" and not _allows_sites(config, model):
        reason = "sites needs a learnt second layer, a channel with one mode and known variances"
        raise ConfigError(f"{reason}; use rotation", "sampler")
    return best if name == "auto" else name


def _best(config: SamplingOptions, model: Model) -> str:
    if model.mixture and not (config.auto and model.has_gradient):
        return "single-site"
    if not (model.activation.has_gradient and model.prior.has_gradient):
        committee = not model.learns_last_layer and model.p <= FEW_UNITS
        return "crank" if model.deep or committee else "blocks"
    if not model.has_gradient:
        return "guided"
    if model.linear:
        return "collapsed"
    wide = _allows_sites(config, model) and model.p >= PRECONDITIONED_WIDTH * config.samples
    return "sites" if wide and model.unknowns(0) >= FEWEST_PRECONDITIONED_WEIGHTS else "rotation"


def _allows_sites(config: SamplingOptions, model: Model) -> bool:
    return model.learns_last_layer and not (model.many_modes or config.auto)


def choose_form(config: SamplingOptions, model: Model) -> str:
    """Name the form of the posterior that is sampled."""
    forms = {"collapsed": "collapsed", "sites": "preconditioned"}
    return forms.get(choose_sampler(config, model), "joint")


def get_kernel(sampler: str) -> Kernel:
    if sampler in _KERNELS:
        return _KERNELS[sampler]
    # Imported on demand, so that a JAX release that breaks NumPyro leaves the rest working.
    from bnn_equiv.sampling.numpyro_kernels import HMC, NUTS

    return NUTS if sampler == "nuts" else HMC
