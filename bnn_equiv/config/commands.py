"""The registry of the commands that make a result, and the options of those that run and read them.

The command line, the Python functions, sweeps and the page of options all read the registry.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import PlainValidator

from bnn_equiv.config.errors import NOT_BOTH, refuse
from bnn_equiv.config.options import Folder, Options, Switch, one_of, option
from bnn_equiv.config.sample import SampleConfig, TrainConfig
from bnn_equiv.config.sampling import CompareConfig, StartsConfig
from bnn_equiv.config.theory import GepConfig, TheoryConfig

if TYPE_CHECKING:
    from bnn_equiv.commands.preparation import Job
    from bnn_equiv.results.result import Result


_first_process: list[int] = []
"""The id of the process of the first compiled run. A fork copies this, but not JAX's threads."""


class Command(NamedTuple):
    options: type[Options]
    module: str
    """It has `prepare(config, loader)` and `execute(job)`. It is imported only when it is needed,
    since start-up is much of a short run."""
    help: str
    example: str
    """One line of Python, for its function's docstring."""
    compiles: bool = True
    """Whether it has compiled programs that are worth keeping between runs."""
    splits: bool = False
    """Whether its datasets can be run in parts, whose records `execute` takes as a head start."""

    def run(self, config: Any, *head_start: Any) -> "Result":
        if self.compiles and not _first_process:
            _first_process.append(os.getpid())
        if _first_process not in ([], [os.getpid()]):
            raise RuntimeError(
                "JAX would hang in this process, which was forked after a run. Spawn your workers "
                'instead: multiprocessing.get_context("spawn").Pool()'
            )
        return import_module(self.module).execute(self.prepare(config), *head_start)

    def prepare(self, config: Any, *loader: Any) -> "Job":
        return import_module(self.module).prepare(config, *loader)


_PILOT = "in about a minute at most. A pilot chooses the sampling options that are not given."
_GAPS = f"With no limit given, it aims for 5% of each gap, {_PILOT}"

COMMANDS = {
    "compare": Command(
        CompareConfig,
        "bnn_equiv.commands.compare",
        "Measure the gaps in error, free entropy and mutual information. The result has these for "
        f"the network and its GLM, the path in t, and the theory beside them. {_GAPS}",
        'gap = compare(d=16, alpha=2, noise=0.1, target_rel_se=0.02).estimates["error_gap"]',
        splits=True,
    ),
    "error": Command(
        StartsConfig,
        "bnn_equiv.commands.compare",
        f"Measure the Bayes errors of the network and its GLM alone. {_GAPS}",
        'gap = error(d=4, readout="probit", datasets=64).estimates["error_gap"]',
        splits=True,
    ),
    "sample": Command(
        SampleConfig,
        "bnn_equiv.commands.sample.command",
        "Predict from the posterior of one dataset, and weigh its evidence. In Python, a table may "
        f"be a DataFrame or an array. With no limit given, it aims for both targets, {_PILOT}",
        'fit = sample(data="train.csv", predict="test.csv")',
    ),
    "theory": Command(
        TheoryConfig,
        "bnn_equiv.commands.theory",
        "Compute the limit formulas, with no sampling. The result has the overlap, Bayes error, "
        "free entropy and mutual information of a network's equivalent GLM, or of another model.",
        'curve = theory(alpha=[0.5, 1, 2, 4], model="committee").records',
        compiles=False,
    ),
    "train": Command(
        TrainConfig,
        "bnn_equiv.commands.train",
        "Measure how far practical learners are from the Bayes error, on your data or a teacher's. "
        "A method of your own is a function from (X, y) to a function from inputs to predictions.",
        'excess = train(d=40, method=["ridge", "ntk", "sgd"]).estimates["sgd_excess"]',
    ),
    "gep": Command(
        GepConfig,
        "bnn_equiv.commands.gep",
        "Measure how far a network's pre-output is from its Gaussian stand-in. Nothing is learnt. "
        "The result also has the errors of the proof's three approximations.",
        'distance = gep(d=64, p=16).estimates["remainder_distance"]',
    ),
}


class SweepConfig(Options):
    """These are the sweep's own options. All others go to its job."""

    job: Annotated[str, one_of(tuple(COMMANDS))] = option(
        "compare", f"Each point's command: {', '.join(COMMANDS)}."
    )
    slurm: Switch = option(False, "Submit unfinished points to Slurm, and return.")
    status: Switch = option(False, "Only show each point's state and rebuild summary.csv.")
    dry_run: Switch = option(False, "Only check every point and show the plan.")


JOB_OPTIONS = [
    {k: x for k, x in job.options.by_name().items() if k not in {"from", *Options.by_name()}}
    for job in COMMANDS.values()
]
"""A sweep passes these options on to each job."""

FIGURES = (
    *("error", "gap", "error_gap", "gap_times_d", "path", "terms", "learning_curve"),
    *("diagnostics", "learners", "curves", "trace", "gep", "misclassification", "evidence"),
)
IMAGE_FORMATS, TABLE_FORMATS = ("pdf", "svg", "png"), ("md", "csv", "tex")
_OF_ONE_RESULT = "path", "terms", "learning_curve", "curves", "trace"
"""These figures show what changes within a result, and are not drawn against an option."""


def _keys(value: object) -> str:
    """Accept one key, or several as a list or with commas between them."""
    keys: Any = value if isinstance(value, list | tuple) else [value]
    if not keys or not all(isinstance(key, str) and key.strip() for key in keys):
        raise ValueError(f"expected a name, such as d or error_gap; got {value!r}")
    return ",".join(keys)


Keys = Annotated[str | None, PlainValidator(_keys), "str | Sequence[str]"]
Scale = Annotated[str | None, one_of(("linear", "log"))]


class ReportConfig(Options):
    figure: Annotated[str | None, one_of(FIGURES)] = option(
        None, f"One of {', '.join(FIGURES)}; by default all that apply."
    )
    y: Keys = option(None, "Estimates to draw and tabulate, such as error_gap; replaces figure.")
    x: Keys = option(None, "The x axis's option; by default a swept one.")
    group_by: Keys = option(None, "Options that make a series; by default all others that vary.")
    xscale: Scale = option(None, "linear or log; by default log for a fit or a wide range.")
    yscale: Scale = option(None, "linear, or log of absolute values; by default log for a fit.")
    fit: Switch | None = option(None, "Fit power laws; by default for a gap against a size.")
    out: Folder | None = option(
        None, "Write a figure (.pdf, .svg, .png), a table (.md, .csv, .tex), or a folder of all."
    )
    overwrite: Switch = option(False, "Replace files that no report wrote.")

    def _check(self) -> None:
        refuse(self.y and self.figure, NOT_BOTH, "y", "figure")
        axes = self.departures("xscale", "yscale", "fit")
        reason = "this figure has axes of its own; leave it out"
        refuse(self.figure in _OF_ONE_RESULT and axes, reason, "figure")
        unfitted = self.figure in ("error", "learners", "diagnostics", "gap_times_d")
        reason = "this figure has no fit; name the estimate with y"
        refuse(self.fit and unfitted, reason, "fit", "figure")
