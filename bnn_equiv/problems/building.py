"""From a config to a problem, with the user's files read and their functions tried."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_equiv.config.errors import ConfigError
from bnn_equiv.config.model import ModelOptions, ProblemConfig, ProblemOptions
from bnn_equiv.config.options import FUNCTIONS, Options
from bnn_equiv.config.resolve import resolve
from bnn_equiv.data.read import digest, read_covariance, read_rows
from bnn_equiv.model.activations import Activation, get_activation
from bnn_equiv.model.channels import Channel, get_channel
from bnn_equiv.model.inputs import Inputs
from bnn_equiv.model.network import Model
from bnn_equiv.numerics.arrays import untraced
from bnn_equiv.numerics.host import evaluate, on_host
from bnn_equiv.problems.problem import Problem

Sizable = TypeVar("Sizable", bound=ModelOptions)


def problem(**options: Any) -> Problem:
    """The work of `bnn_equiv.problem`, which documents the options."""
    for name in options.keys() & Options.by_name():
        raise ConfigError("this is an option of a run, and a problem runs nothing", name)
    config = sized(resolve(None, options, ProblemConfig))
    for note in load_law(config).notes:
        warnings.warn(note, stacklevel=3)
    return untraced(lambda: build_problem(config, config.test_points))


def sized(config: Sizable) -> Sizable:
    """With d taken from a table, if it was left to one."""
    if not config.awaits_d:
        return config
    law = _read(config, None)
    d = (law.root if law.rows is None else law.rows).shape[-1]
    return config.model_copy(update={"d": d}).completed()


def load_law(config: ModelOptions) -> Inputs:
    law = _read(config, config.d)
    notes = law.notes
    if config.input_kind == "mixture":
        law = replace(law, components=config.components, separation=config.separation)
    if law.digests and not 0.1 <= (mean_square := law.mean_square(config.d)) <= 10:
        notes += (
            f"The inputs have a mean square of {mean_square:.3g}, and are used as they are. The "
            "weights' prior suits about 1.",
        )
    return replace(law, kind=config.input_kind, notes=notes)


def build_problem(
    config: ProblemOptions,
    test_points: int | None,
    get_activation: Callable[..., Activation] = get_activation,
    get_channel: Callable[..., Channel] = get_channel,
) -> Problem:
    """For a config that is `sized`. Each model stands at the t of its kind."""
    law = load_law(config)

    def model(options: ModelOptions, kind: str) -> Model:
        made = Model.from_config(options, get_activation, get_channel, law.mean_square(config.d))
        return replace(made, t=float(kind == "glm"))

    teacher = student = untempered = model(config, config.student_model)
    if config.temperature != 1:
        heated = model(config.heated, config.student_model)
        likelihood = replace(heated.likelihood, temperature=config.temperature)
        student = replace(heated, likelihood=likelihood)
    if config.mismatched:
        try:
            teacher = model(config.of_teacher, config.teacher_model or config.student_model)
        except ConfigError as error:  # The student's functions have passed.
            names = (f"teacher_{x}" if x in FUNCTIONS else x for x in error.options)
            raise ConfigError(error.reason, *names) from error
    possible, given = student.channel.outcomes, teacher.channel.outcomes
    if possible and not (given and set(given) <= set(possible)):
        reason = f"the student knows only the labels {possible}, and the teacher gives others"
        raise ConfigError(reason, "readout", "teacher_readout")
    if law.rows is not None:
        check_zero_rows(student, law.rows, "inputs")
    usual = min(max(4 * config.d, 32), 256)
    return Problem(
        n=config.samples,
        test_points=count_test_points(config, law, test_points, usual),
        teacher=teacher,
        student=student,
        law=law,
        mismatched=config.mismatched,
        crossed=config.crossed,
        untempered=None if student is untempered else untempered,
    )


def count_test_points(config: ModelOptions, law: Inputs, given: int | None, usual: int) -> int:
    """Of the user's rows, no more than are left beside the training rows."""
    wanted = given or usual
    if law.rows is None:
        return wanted
    if (spare := len(law.rows) - config.samples) < (given or 1):
        needed = f"n = {config.samples:,} and {given or 1:,} held out to test on"
        options = ("inputs", "n", "test_points") if given else ("inputs", "n")
        raise ConfigError(f"{len(law.rows):,} rows are too few for {needed}", *options)
    return min(wanted, spare)


def check_zero_rows(model: Model, rows: np.ndarray, option: str) -> None:
    """A row of zeros calls the user's functions at exactly 0, which their own trial passes over,
    since other inputs never meet it. One NaN in the gradient would stop every chain."""
    zeros = np.flatnonzero(~rows.any(axis=1))
    if not (len(zeros) and model.fingerprints and model.has_gradient):
        return
    suspects: dict[str, Callable[[Array], Array]] = {"activation": model.activation.function}
    if evaluate(model.activation.function, np.zeros(1)) == 0:  # The pre-output is then 0 too.
        channel, noise = model.channel, model.noise
        suspects["readout"] = lambda s: channel.log_likelihood(
            channel.labels(jnp.ones_like(s), jnp.ones_like(s), noise), s, noise
        )
    for name, function in suspects.items():
        with on_host():
            value, pull_back = jax.vjp(function, jnp.zeros(1))
            finite = np.isfinite([value, *pull_back(jnp.ones_like(value))]).all()
        if not finite:
            raise ConfigError(
                f"row {zeros[0] + 1} of the inputs is all zeros, and the {name} or its gradient is "
                "NaN or infinite at 0. If it uses jnp.where, both branches must be finite there",
                name,
                option,
            )


def _read(config: ModelOptions, d: int | None) -> Inputs:
    if config.exponent is not None:
        spectrum = np.arange(1.0, config.d + 1) ** -config.exponent
        return Inputs(root=np.sqrt(spectrum / spectrum.mean()))
    option = "inputs" if config.input_kind == "rows" else "covariance"
    if (source := getattr(config, option)) is None:
        return Inputs()
    if isinstance(source, str) and (file := Path(source).expanduser()).is_file():
        state = file.stat()
        return _read_table(option, source, d, (file.resolve(), state.st_ctime_ns, state.st_size))
    return _read_table.__wrapped__(option, source, d)


@lru_cache(maxsize=4)
def _read_table(option: str, source: Any, d: int | None, version: object = None) -> Inputs:
    """A sweep asks for one file at every point, so each `version` of it is read once."""
    if option == "covariance":
        given, root = read_covariance(source, d)
        return Inputs(root=root, digests=((option, tuple(digest(given))),))
    rows, notes = read_rows(source)
    if d not in (None, rows.shape[1]):
        raise ConfigError(f"the rows have {rows.shape[1]} entries; leave d out", "inputs", "d")
    return Inputs(rows=rows, digests=((option, tuple(digest(rows))),), notes=tuple(notes))
