"""The options of `theory` and `gep`, which study a model without sampling it."""

import math
from typing import Annotated, Any, Self

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.options import (
    FORMS,
    RATIOS,
    Float,
    Int,
    Seed,
    one_of,
    one_or_several,
    option,
    parser,
)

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
    """α and n/d² are not rounded to a whole n."""

    refused = "components", "separation"

    model: Annotated[str, one_of(("glm", "extensive", "committee"))] = option(
        "glm", "glm (the network at n ~ d), extensive (at n ~ d²) or committee (two sign units)."
    )
    alpha: Annotated[Any, _ALPHAS, "float | Iterable[float] | str"] = option(
        None, "n/d, in place of n; 0.5,1,2 for several."
    )
    quadratic_alpha: Annotated[Any, _ALPHAS, "float | Iterable[float] | str"] = option(
        None, "n/d², in place of n; 0.5,1,2 for several."
    )
    noise: Float = option(0.1, "Variance of the label noise; 0 for none.", ge=0, le=1e12)

    @property
    def axis(self) -> str:
        """This is the ratio at which the model's limit is taken."""
        return "quadratic_alpha" if self.model == "extensive" else "alpha"

    @property
    def ratios(self) -> tuple[float, ...]:
        """These are the values along `axis`, however they were given."""
        for name in FORMS[0]:
            if (given := getattr(self, name)) is not None:
                power = (RATIOS[name].power if name in RATIOS else 0) - RATIOS[self.axis].power
                values = given if isinstance(given, tuple) else (given,)
                return tuple(
                    x * self.d**power if power >= 0 else x / self.d**-power for x in values
                )
        return (2.0,)

    @property
    def several(self) -> bool:
        return isinstance(self.alpha, tuple) or isinstance(self.quadratic_alpha, tuple)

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
        if self.model == "extensive":
            self._check_extensive()
        return super().completed()

    def _sizes(self) -> dict[str, Any]:
        sizes: dict[str, Any] = dict.fromkeys(("n", *RATIOS))
        sizes[self.axis] = self.ratios if self.several else self.ratios[0]
        if self.model == "extensive":
            return sizes | {"p": None, "width_ratio": self.width_ratio or self.widths[0] / self.d}
        if self.model == "committee":
            return sizes | COMMITTEE
        widths = self.widths
        return sizes | {"p": widths[0] if len(set(widths)) == 1 else widths, "depth": len(widths)}

    def _check_sized(self) -> None:
        if self.input_kind == "orthogonal" and max(self.ratios) > 1:
            raise ConfigError("orthogonal inputs need alpha of at most 1", "inputs", "alpha")
        if self.covariance is not None and self.d > MAX_SPECTRUM:
            raise ConfigError(f"a spectrum may have {MAX_SPECTRUM:,} entries", "d", "covariance")

    def _check_extensive(self) -> None:
        if self.depth > 1 or (isinstance(self.p, tuple) and len(self.p) > 1):
            raise ConfigError("the theory at n ~ d² is for one hidden layer", "depth", "p")
        for name in self.departures("flip", "side_information", "inputs", "covariance"):
            raise ConfigError("the theory at n ~ d² is solved without it", name, "model")
        signs = self.activation == self.readout == "sign" and self.second_layer in ("ones", "signs")
        if self.readout != "identity" and not (signs and self.noise == 0):
            raise ConfigError(
                "at n ~ d² the readout is the identity, except in the committee machine, which has "
                "the activation and the readout sign, a second layer of ones and noise 0",
                "readout",
                "model",
            )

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


_OF_LABELS = "noise", "readout", "flip", "side_information"


class GepConfig(ModelOptions):
    refused = *_OF_LABELS, "depth"

    datasets: Int = option(64, "Networks, each with its own inputs.", ge=2, le=10**6)
    test_points: Int | None = option(
        None, "Inputs on which the two laws are compared; 4,096 if not given.", ge=2, le=10**7
    )
    seed: Seed = option(0, "Seed of all random numbers.")

    @property
    def samples(self) -> int:
        """This is the number of inputs on which the three errors are taken."""
        given = self.n or self.alpha or self.quadratic_alpha
        return super().samples if given else max(self.d, 2)

    def _check_sized(self) -> None:
        super()._check_sized()
        for name in self.departures(*_OF_LABELS):
            raise ConfigError("gep draws no labels and learns nothing; leave this out", name)
        if self.depth > 1:
            raise ConfigError("the principle is stated for one hidden layer", "depth", "p")
        if self.samples < 2:
            raise ConfigError("a covariance needs two inputs", "n")
