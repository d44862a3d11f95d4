import numpy as np
import pytest

from bnn_equiv import ConfigError, sweep
from bnn_equiv.config.resolve import describe, find, resolve
from bnn_equiv.config.sample import SampleConfig
from bnn_equiv.config.sampling import StartsConfig
from bnn_equiv.records.columns import CHECKED
from tests.helpers import ROOT


def toml(folder, text, encoding="utf-8"):
    file = folder / "run.toml"
    file.write_bytes(text.encode(encoding))
    return file


def test_defaults():
    config = resolve(None, {})
    assert (config.d, config.p, config.n, config.noise, config.seed) == (32, 32, 64, 0.1, 0)
    assert (config.activation, config.readout, config.sampler) == ("tanh", "identity", "auto")


@pytest.mark.parametrize(
    "value", [1000, 1e3, "1e3", "1000", " 1_000 ", np.int64(1000), np.array(1e3)]
)
def test_a_whole_number_may_be_written_in_many_ways(value):
    n = resolve(None, {"n": value}).n
    assert (n, type(n)) == (1000, int)


@pytest.mark.parametrize("value", [np.True_, np.array(True), np.False_])
def test_every_switch_may_be_a_numpy_bool(value):
    switches = [k for k, x in SampleConfig.by_name().items() if isinstance(x.default, bool)]
    assert "standardize" in switches
    for name in {*switches} - {"overlaps"}:
        for key, meant in (name, bool(value)), (f"no_{name}", not value):
            config = resolve(None, {key: value, "data": "table.csv"}, SampleConfig)
            assert describe(config)[name] is meant


def test_a_long_seed_keeps_every_digit():
    assert resolve(None, {"seed": str(2**63 + 1)}).seed == 2**63 + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": float("nan")}, "noise: expected a finite number"),
        ({"noise": "inf"}, "noise: expected a finite number"),
        ({"noise": 0}, "noise: .* above 0"),
        ({"noise": -1}, "noise: .* above 0"),
        ({"noise": "0,1"}, "noise: .*decimal mark"),
        ({"time_limit": "1e999"}, "time_limit: .* finite"),
        ({"n": True}, "n: expected a number"),
        ({"n": np.True_}, "n: expected a number"),
        ({"n": 2.5}, "n: expected a whole number, got 2.5"),
        ({"d": 0}, "d: expected a number from 1 up, got 0"),
        ({"d": "1e999999999"}, "d: expected a finite number"),
        ({"d": 1e10}, "d: expected a number up to 1,000,000,000"),
        ({"seed": 2**64}, "seed: .* up to 18,446,744,073,709,551,615"),
        ({"p": "4,0"}, "p: expected a number from 1 up"),
        ({"no_quiet": True, "quiet": True}, "no_quiet, quiet: give one"),
        ({"p": [[4, 4]]}, "p: expected a number"),
        ({"datasets": 1}, "datasets: .* from 2"),
        ({"chains": 1}, "chains: .* from 2"),
        ({"seed": -1}, "seed: .* from 0"),
        ({"nosie": 1}, "nosie: no such option. Did you mean 'noise'"),
        ({"nosie": None}, "nosie: no such option"),
        ({"test-points": 4}, "Did you mean 'test_points'"),
        ({"activation": "tahn"}, "activation: .*Did you mean 'tanh'"),
        ({"sampler": 3}, "sampler: expected one of auto"),
        ({"quiet": "no"}, "quiet: expected true or false"),
        ({"json": 1}, "json: expected true or false"),
        ({"out": ""}, "out: expected the path"),
        ({"out": "\ud800"}, "out: .*can't encode"),
        ({"n": 4, "alpha": 2}, "n, alpha: give one"),
        ({"p": 4, "width_ratio": 2}, "p, width_ratio: give one"),
        ({"alpha": 0.001}, "alpha: .* rounds to n = 0"),
        ({"sampler": "collapsed", "readout": "tanh"}, "sampler, readout: .*identity"),
        ({"observables": ["norm"]}, "observables: expected a function"),
        ({"observables": ["a.py:f", "b.py:f"]}, "observables: two of them"),
        ({"observables": {"a/b": len}}, "observables: 'a/b' is no name"),
        ({"observables": {CHECKED: len}}, "observables: .* is taken"),
        ({"observables": {"glm_error_upper": len}}, "observables: .* is taken"),
        ({"observables": {"overlap_self": len}, "overlaps": True}, "observables: .* is taken"),
    ],
)
def test_bad_values_are_named(options, message):
    with pytest.raises(ConfigError, match=message) as caught:
        resolve(None, options)
    assert isinstance(caught.value, ValueError)


def test_ratios_round_to_the_nearest_size():
    rng = np.random.default_rng(0)
    for d, alpha, ratio in zip(rng.integers(2, 99, 50), *rng.uniform(0.3, 9, (2, 50)), strict=True):
        config = resolve(None, {"d": d, "alpha": alpha, "width_ratio": ratio})
        assert abs(config.n - alpha * d) <= 0.5
        assert abs(config.p - ratio * d) <= 0.5


def test_options_win_over_the_file_and_replace_its_other_form(tmp_path):
    file = toml(tmp_path, "d = 10\nn = 7\nwidth_ratio = 3\nnoise = 0.5\nseed = 4")
    config = resolve(file, {"alpha": 2, "p": 5, "noise": 0.2, "seed": None})
    assert (config.d, config.n, config.p, config.noise, config.seed) == (10, 20, 5, 0.2, 4)


def test_a_description_resolves_to_the_same_config():
    config = resolve(None, {"alpha": 1.5, "json": True, "observables": "a,b.py:f, m.n:g"})
    assert config.observables == {"f": "a,b.py:f", "g": "m.n:g"}
    assert resolve(None, describe(config)) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_are_read_however_they_were_saved(tmp_path, encoding, newline):
    file = toml(tmp_path, newline.join(["# Δ", "noise = 0.25", "n = 1e3", ""]), encoding)
    assert resolve(file, {}) == resolve(None, {"noise": 0.25, "n": 1000})


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("noise = nan", "utf-8", "noise: expected a finite"),
        ("n = true", "utf-8", "n: expected a number"),
        ("d = 3\nnoise = 0,1", "utf-8", "line 2.*noise = 0,1"),
        ("d = 3\nd = 4\n", "utf-8", "not valid TOML.*line 2"),
        ("d =\u00a03", "utf-8", "line 1.*retype"),
        ("[model]\nd = 3", "utf-8", r"\[model\]: the file is flat"),
        ("n = 3\nalpha = 1", "utf-8", "n, alpha: give one"),
        ("d = 3\n# é", "latin-1", "line 2 is not UTF-8"),
        ("é = 3", "cp1252", "line 1 is not UTF-8"),
        ("", "utf-8", "the file is empty"),
        (" \n", "utf-8-sig", "the file is empty"),
        pytest.param("#" * 2**21, "utf-8", "1 MiB", id="too large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, text, encoding, message):
    with pytest.raises(ConfigError, match=f"run.toml: .*{message}"):
        resolve(toml(tmp_path, text, encoding), {})


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.toml: cannot read"):
        resolve(tmp_path / "absent.toml", {})


def test_a_function_is_found_beside_its_config_file_and_read_afresh(tmp_path):
    file = toml(tmp_path, 'activation = "mine.py:phi"')
    for factor in 2, 3:
        (tmp_path / "mine.py").write_text(f"def phi(x): return {factor} * x")
        assert find(resolve(file, {}).activation, "activation")(1) == factor


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent.py:f", "FileNotFoundError"),
        ("no_such_module:f", "ModuleNotFoundError"),
        ("math:absent", "AttributeError"),
        ("math:pi", "not a function"),
    ],
)
def test_a_function_that_cannot_be_found_is_named(reference, message):
    with pytest.raises(ConfigError, match=f"activation: .*{message}"):
        find(reference, "activation")


def test_the_shipped_configs_are_valid():
    files = {file.stem: file for file in (ROOT / "configs").glob("*.toml")}
    sweeps = {"sizes": 6, "activations": 8, "committee": 2, "gep": 12}
    sweeps |= {"binary_perceptron": 10, "compressed_sensing": 8, "phase_retrieval": 8}
    for name, points in sweeps.items():
        assert len(sweep(files.pop(name), dry_run=True).records) == points
    published = [files.pop(name) for name in list(files) if name.startswith("published")]
    sizes = {resolve(file, {}, StartsConfig).n for file in published}
    assert sizes == {5000, 10_000, 11_250, 45_000}
    configs = {name: resolve(file, {}) for name, file in files.items()}
    assert configs["nuts"].sampler == "nuts"


def test_error_says_that_it_has_no_use_for_the_points_of_the_path():
    (caution,) = resolve(None, {"t_nodes": 5}, StartsConfig).unused()
    assert caution == "t_nodes is for nothing that was run, and is unused."
    assert resolve(None, {"t_nodes": 5}).unused() == []
