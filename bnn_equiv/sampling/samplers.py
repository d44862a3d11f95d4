"""This module chooses a model's sampler, and gives that sampler's kernel."""

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sampling import SamplingOptions
from bnn_equiv.model.network import Model
from bnn_equiv.sampling import extensive
from bnn_equiv.sampling.blocks import BLOCKS, PCN
from bnn_equiv.sampling.kernel import Kernel
from bnn_equiv.sampling.single_site import SINGLE_SITE
from bnn_equiv.sampling.split_hmc import GUIDED, SPLIT_HMC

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
