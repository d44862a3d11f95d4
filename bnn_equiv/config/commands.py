"""Each command's options."""

from bnn_equiv.config.gep import GepConfig
from bnn_equiv.config.options import Options
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import Config
from bnn_equiv.config.theory import TheoryConfig
from bnn_equiv.config.train import TrainConfig

OPTIONS: dict[str, type[Options]] = {
    "compare": Config,
    "error": Config,
    "sample": SampleConfig,
    "theory": TheoryConfig,
    "train": TrainConfig,
    "gep": GepConfig,
}
