"""A command is offered exactly the options that it can take."""

import inspect
import re

import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.cli.main import flag, main
from bnn_equiv.config.commands import COMMANDS
from bnn_equiv.config.resolve import resolve
from scripts import options

_WORDS = "inf erf tanh ones rademacher power:1 glm sites on cpu float64 general prior extensive"
VALUES = 2, 3, 0.25, True, False, *_WORDS.split(), "gamp", "adam", "math:sin", __file__
"""Each option accepts one of these, other than its default."""
COMPANIONS = (
    {},
    {"inputs": "mixture"},
    {"start": "prior"},
    {"model": "perceptron"},
    {"predict": __file__},
    {"data": __file__},
    {"data": __file__, "predict": __file__},
)
"""An option may need others beside it."""


def accepts(config, name):
    field = config.by_name()[name]
    for companions in COMPANIONS:
        for value in VALUES:
            try:
                found = resolve(None, companions | {name: value}, config)
            except ConfigError:
                continue
            if found.model_dump(by_alias=True, warnings=False)[name] != field.default:
                return True
            if name in ("alpha", "quadratic_alpha", "width_ratio", "n", "p"):
                return True  # It was turned into another of its forms.
    return False


def rows_for(command):
    """A row holds for the commands of its section, unless it names some or excludes them."""
    for section in options.page().split("\n\nFor ")[1:]:
        for row, own in re.findall(r"^(\| `\S+`)(?: \((.*?)\))?", section, re.MULTILINE):
            named = command in re.findall(r"\w+", own)
            offered = command in section.partition(".")[0].split(", ")
            if offered and (not own or named != own.startswith("not ")):
                yield row


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_the_help_and_the_signature_offer_what_is_accepted(command):
    config = COMMANDS[command].options
    accepted = {name for name in config.by_name() if accepts(config, name)}
    manual = "\n".join(rows_for(command))
    usage = CliRunner().invoke(main, [command, "--help"]).output
    for text, start in (manual, r"^\| `"), (usage, "^  "):
        flags = re.findall(rf"{start}(--[\w-]+)", text, re.MULTILINE)
        assert set(flags) == set(map(flag, accepted))
    parameters = inspect.signature(getattr(bnn_equiv, command)).parameters
    assert {name.rstrip("_") for name in parameters} & config.by_name().keys() == accepted


def test_an_option_that_is_not_offered_is_refused_with_the_cause():
    result = CliRunner().invoke(main, ["gep", "--noise", "0.5"])
    assert (result.exit_code, "gep draws no labels" in result.output) == (2, True)
