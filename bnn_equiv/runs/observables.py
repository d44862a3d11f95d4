"""The observables of a run, and the names that they may not have."""

import re

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import OVERLAPS, SamplingOptions
from bnn_equiv.problems.observables import Observable, get_observables
from bnn_equiv.problems.overlaps import overlap_observables
from bnn_equiv.problems.problem import Problem

_QUANTITIES = "error|gibbs_error|misclassification|mutual_information|free_entropy"
_TAKEN_BY_RECORDS = re.compile(
    rf"audited|dataset|student_error|(network|glm)_({_QUANTITIES})(_lower|_upper|_variance)?"
    rf"|({_QUANTITIES})_gap"
)
_TAKEN_BY_SAMPLE = re.compile(
    r"chain|draw|row|dataset|column|loss|weight_norm|prediction|noise|log_bayes_factor|test_\w+"
    r"|(glm_)?log_evidence\w*"
)


def observables_of(config: SamplingOptions, problem: Problem) -> tuple[Observable, ...]:
    built_in = overlap_observables(problem.student) if config.overlaps else {}
    return get_observables(config.observables | built_in, problem)


def check_names(config: SamplingOptions) -> None:
    taken = _TAKEN_BY_SAMPLE if isinstance(config, SampleConfig) else _TAKEN_BY_RECORDS
    for name in config.observables:
        if taken.fullmatch(name) or (config.overlaps and name in OVERLAPS):
            raise ConfigError(f"the name {name!r} is taken; rename it", "observables")
