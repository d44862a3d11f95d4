"""What `help`, editors and type checkers see of the public names."""

import ast
import doctest
import inspect
import pickle
import re

import jedi
import mypy.api
import pytest

import bnn_equiv
from bnn_equiv import ConfigError
from scripts import options
from tests.helpers import ROOT

VALID = """
import pathlib, numpy as np
from bnn_equiv import compare, problem, report, sample, sweep, theory, train
compare(pathlib.Path("a.toml"), n=1e3, d=np.int64(4), p=(4, 3), noise=None, no_quiet=True).estimates
compare(activation=np.tanh, observables={"norm": len}, covariance=np.eye(3), out=pathlib.Path())
sample(data=(np.eye(2), [1, 2]), noise="auto", standardize=np.True_, target=2, from_="fit")
theory(alpha=np.linspace(0, 4, 41), side_information=np.inf)
train(method=[np.tanh, "ridge"], no_bayes=True)
sweep(job="theory", grid={"d": [2]}, points=[{"p": 1}], alpha=[1, 2], slurm={"gpus": 1}).results
report("a", compare(), group_by=["d", "p"]).fits
problem(d=16, alpha=2, teacher_p=4, test_points=8).dataset(seed=0, index=3)
"""
INVALID = [
    "compare(dd=3)",
    "compare(d=[None])",
    "theory(seed=1)",
    "problem(out='a')",
    "compare().no_such_thing",
]


@pytest.mark.parametrize("file", options.FILES)
def test_what_is_generated_is_up_to_date(file):
    stored = (ROOT / file).read_text(encoding="utf-8")
    assert stored == options.FILES[file](), "run scripts/python scripts/options.py"


@pytest.mark.parametrize("name", options.COMMANDS)
def test_a_command_shows_its_options_and_refuses_others(name):
    function = getattr(bnn_equiv, name)
    parameters = inspect.signature(function).parameters
    for option, field in options.COMMANDS[name].offered().items():
        if option != "slurm":
            assert parameters[option.replace("from", "from_")].default == field.default
            assert field.description in " ".join(function.__doc__.split())
    assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(ConfigError, match=r"quiett: .*no such option\. Did you mean 'quiet'"):
        function(quiett=True, **({"grid": {"d": [2]}} if name == "sweep" else {}))


def test_the_defaults_of_a_signature_can_be_passed():
    arguments = inspect.signature(bnn_equiv.theory).bind()
    arguments.apply_defaults()
    assert bnn_equiv.theory(**arguments.kwargs).config == bnn_equiv.theory().config


def test_an_editor_and_ipython_complete_an_option():
    code, expected = "import bnn_equiv\nbnn_equiv.compare(target_", {"target_se=", "target_rel_se="}
    editor = jedi.Script(
        code, project=jedi.Project(ROOT), environment=jedi.InterpreterEnvironment()
    )
    assert {each.name for each in editor.complete()} == expected
    ipython = jedi.Interpreter("bnn_equiv.compare(target_", [{"bnn_equiv": bnn_equiv}])
    assert {each.name for each in ipython.complete()} == expected


@pytest.mark.thorough
def test_a_type_checker_refuses_the_wrong_calls_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (file := tmp_path / "calls.py").write_text(code := VALID + "\n".join(INVALID))
    printed = "".join(mypy.api.run([str(file)])[:2])
    refused = {int(line) for line in re.findall(r"calls\.py:(\d+): error", printed)}
    assert [code.split("\n")[line - 1] for line in sorted(refused)] == INVALID, printed


def explained(public):
    """The names that have an entry in the docstring, or in that of a base class."""
    texts = [inspect.cleandoc(x.__doc__ or "") for x in getattr(public, "__mro__", [public])]
    sections = [
        re.split(r"(?:Parameters|Attributes)\n-+\n", text, maxsplit=1)[1:] for text in texts
    ]
    listed = "\n".join(text for section in sections for text in section)
    entries = re.findall(r"^([*\w, ]+?)(?: :.*)?\n +\S", listed, re.MULTILINE)
    return {word for entry in entries for word in re.findall(r"\w+", entry)}


@pytest.mark.parametrize("name", bnn_equiv.__all__)
def test_a_public_name_explains_its_parameters_and_has_an_example(name):
    public = getattr(bnn_equiv, name)
    assert inspect.signature(public).parameters.keys() - explained(public) == set()
    examples = doctest.DocTestParser().get_examples(public.__doc__)
    assert ast.parse("".join(each.source for each in examples)).body, "there is no example"
