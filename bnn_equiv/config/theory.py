"""The options of `theory`."""

import math
from typing import Annotated, Any, Self

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.options import option
from bnn_equiv.config.values import Float, one_of, one_or_several, parser

MAX_POINTS = 10_000
MAX_SPECTRUM = 10**6
LEAST_NOISE = 1e-12
_ALPHAS = one_or_several(parser(Float, ge=0, le=1e9), MAX_POINTS)

COMMITTEE = {
    "p": 2,
    "depth": 1,
    "noise": 0.0,
    "activation": "sign",
    "gain": 1.0,
    "readout": "sign",
    "flip": 0.0,
    "second_layer": "ones",
}
"""`model = "committee"` fixes these options."""


class TheoryConfig(ModelOptions):
    """d and p enter only the proved rates, a spectrum and the limit of random features. α is not
    rounded to a whole n."""

    model: Annotated[str, one_of(("glm", "committee"))] = option(
        "glm", "glm (the network's equivalent) or committee (two sign units, no noise)."
    )
    alpha: Annotated[Any, _ALPHAS, "float | Iterable[float] | str"] = option(
        None, "n/d, in place of n; 0.5,1,2 for several."
    )
    noise: Float = option(0.1, "Variance of the label noise; 0 for none.", ge=0, le=1e12)

    @property
    def alphas(self) -> tuple[float, ...]:
        """These are the values of α, however they were given."""
        if self.alpha is None:
            return (2.0 if self.n is None else self.n / self.d,)
        return self.alpha if isinstance(self.alpha, tuple) else (self.alpha,)

    def completed(self) -> Self:
        if 0 < self.noise < LEAST_NOISE:
            raise ConfigError(f"expected 0 or at least {LEAST_NOISE:g}, got {self.noise}", "noise")
        if self.input_kind in ("mixture", "rows"):
            raise ConfigError(
                "no formula is known for these inputs; measure it with error", "inputs"
            )
        if 0 < self.side_information < math.inf:
            reason = "a formula is known only at 0 and inf; measure it with error"
            raise ConfigError(reason, "side_information")
        if self.model == "committee":
            self._check_committee()
        return super().completed()

    def _sizes(self) -> dict[str, Any]:
        alpha = self.alphas[0] if self.alpha is None else self.alpha
        sizes = {"alpha": alpha, "n": None, "width_ratio": None}
        if self.model == "committee":
            return sizes | COMMITTEE
        widths = self.widths
        return sizes | {"p": widths[0] if len(set(widths)) == 1 else widths, "depth": len(widths)}

    def _check_sized(self) -> None:
        if self.input_kind == "orthogonal" and max(self.alphas) > 1:
            raise ConfigError("orthogonal inputs need alpha of at most 1", "inputs", "alpha")
        if self.covariance is not None and self.d > MAX_SPECTRUM:
            raise ConfigError(f"a spectrum may have {MAX_SPECTRUM:,} entries", "d", "covariance")

    def _check_committee(self) -> None:
        if self.width_ratio is not None:
            raise ConfigError(
                "a committee's size does not grow with d; leave it out", "width_ratio"
            )
        if self.p not in (None, 2, (2,)):
            raise ConfigError("the committee machine is solved for K = 2 units only", "p", "model")
        for name, fixed in COMMITTEE.items():
            if name != "p" and name in self.model_fields_set and getattr(self, name) != fixed:
                reason = f"the committee machine has {name} = {fixed}; leave it out"
                raise ConfigError(reason, name, "model")
        for name in self.departures("side_information", "inputs", "covariance"):
            raise ConfigError("the committee machine is solved without it", name, "model")
