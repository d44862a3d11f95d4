"""The options of `gep`."""

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions
from bnn_equiv.config.options import option
from bnn_equiv.config.values import Int, Seed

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
