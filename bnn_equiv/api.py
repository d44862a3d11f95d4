"""The commands as Python functions."""

from typing import Any

from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.resolve import File, resolve
from bnn_equiv.results.result import Result


def compare(config: File = None, **options: Any) -> Result:
    """Measure how far a Bayes-optimal network is from its equivalent GLM.

    Gives the Bayes error, free entropy and mutual information of both, their gaps with standard
    errors, the path in t, and the theory beside them:

        compare(d=32, alpha=2, noise=0.1, target_rel_se=0.02)

    `config` is a TOML file. The options are those of `bnn-equiv compare --help` with `_` for `-`,
    and win over the file. Bad input raises ConfigError. Check the result's `status`.
    """
    return _run("compare", config, options)


def error(config: File = None, **options: Any) -> Result:
    """Measure the Bayes errors of the network and its GLM alone. Called like `compare`."""
    return _run("error", config, options)


def sample(config: File = None, **options: Any) -> Result:
    """Sample the network's posterior on one dataset: predictions, evidences and draws.

        sample(data="train.csv", predict="test.csv", standardize=True, noise="auto")

    `data` and `predict` are files, DataFrames or arrays; without `data`, a teacher makes the
    dataset. Otherwise it is called like `compare`, and `from_` stands for `--from`.
    """
    return _run("sample", config, options)


def theory(config: File = None, **options: Any) -> Result:
    """Compute the limit of large n and d at a fixed α = n/d. Nothing is sampled.

    Gives the overlap, Bayes error, free entropy and mutual information of a network's equivalent
    GLM, or of the committee machine:

        theory(alpha=2, readout="probit").theory["misclassification"]
        theory(alpha=numpy.linspace(0, 4, 41), model="committee").records

    `config` is a TOML file. The options are those of `bnn-equiv theory --help` with `_` for `-`,
    and win over the file. Bad input raises ConfigError. Check the result's `status`.
    """
    return _run("theory", config, options)


def train(config: File = None, **options: Any) -> Result:
    """Measure how far practical learners are from the Bayes error, on the same datasets.

        train(d=40, method=["ridge", "ntk", "sgd"]).estimates["sgd_excess"]

    A method of your own is a function from (X, y) to a function from new inputs to predictions.
    It is called like `compare`, with the options of `bnn-equiv train --help`.
    """
    return _run("train", config, options)


def gep(config: File = None, **options: Any) -> Result:
    """Measure the Gaussian equivalence principle directly. Nothing is learnt.

    Gives the distance between the law of a network's pre-output and that of its Gaussian stand-in,
    and the errors of the proof's three approximations:

        gep(d=64, p=16).estimates["remainder_distance"]

    It is called like `compare`, with the options of `bnn-equiv gep --help`.
    """
    return _run("gep", config, options)


def _run(name: str, file: File, options: dict[str, Any]) -> Result:
    command = COMMANDS[name]
    return command.run(resolve(file, options, command.options))
