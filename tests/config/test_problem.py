"""What the wider model refuses, and how its files are read."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.cli.main import main
from bnn_equiv.config.resolve import describe, resolve
from bnn_equiv.execution.resources import choose_precision
from tests.helpers import make_problem

MATRIX = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 0.3]])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("error --p 4,3 --depth 3", "2 widths do not make 3 layers"),
        ("compare --depth 2 --estimator gp", "one hidden layer"),
        ("error --side-information -1", "from 0 up"),
        ("error --side-information nan", "finite"),
        ("error --side-information 1 --teacher-model glm", "no hidden weights"),
        ("error --side-information 1 --teacher-p 3", "other widths"),
        ("error --inputs gausian", "Did you mean 'gaussian'"),
        ("error --inputs orthogonal", "at most d = 32"),
        ("error --inputs orthogonal --n 3 --covariance power:1", "no covariance"),
        ("error --covariance power:-1", "from 0 up"),
        ("error --components 3", "for mixture"),
        ("error --readout probit --teacher-readout tanh", "knows only the labels"),
        ("error --teacher-activation nowhere.py:f", "--teacher-activation"),
        ("error --sampler blocks --depth 2", "use crank"),
        ("error --overlaps --depth 2", "one hidden layer"),
        ("error --overlaps --teacher-p 2", "one width"),
        ("error --student-model glm --observables a.py:f", "network's draws"),
        ("sample --data x.csv --teacher-p 2", "no teacher"),
        ("sample --data x.csv --inputs mixture", "its own inputs"),
        ("theory --inputs mixture", "no formula"),
        ("theory --side-information 1", "only at 0 and inf"),
        ("theory --side-information inf --depth 2", "one hidden layer"),
        ("theory --inputs orthogonal --alpha 2", "at most 1"),
        ("theory --model committee --covariance power:1", "solved without"),
        ("gep --noise 1", "no labels"),
        ("gep --depth 2", "one hidden layer"),
    ],
)
def test_a_meaningless_combination_is_refused_with_its_reason(line, reason):
    done = CliRunner().invoke(main, line.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert reason in done.stderr


@pytest.mark.parametrize(
    ("covariance", "reason"),
    [
        ([[1, 0.5], [0.4, 1]], r"not symmetric: entry \(1, 2\)"),
        ([[1, 2], [2, 1]], "not positive semi-definite: it has the eigenvalue -1"),
        ([1, -1e-3], "not positive semi-definite"),
        (MATRIX, "wrong size, 3 × 3, for d = 2"),
        (MATRIX[:2], "wrong size, 2 × 3; give a square"),
        ([0, 0], "largest entry is 0"),
        ([1, np.nan], "row 2"),
    ],
)
def test_a_bad_covariance_is_named_as_such(covariance, reason):
    with pytest.raises(ConfigError, match=f"covariance: .*{reason}"):
        make_problem(d=2, covariance=covariance)


WRITERS = {
    "c.txt": np.savetxt,
    "c.npy": np.save,
    "c.npz": lambda file, x: np.savez(file, Sigma=x),
    "plain.csv": lambda file, x: pd.DataFrame(x).to_csv(file),
    "named.csv": lambda file, x: pd.DataFrame(x, list("zya"), list("zya")).to_csv(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_usual_file_gives_the_same_matrix_and_its_size(name, tmp_path):
    WRITERS[name](tmp_path / name, MATRIX)
    (tmp_path / "run.toml").write_text(f'covariance = "{name}"\nalpha = 2')
    problem = make_problem(covariance=tmp_path / name)
    assert problem.student.d == 3
    assert problem.law.root @ problem.law.root == pytest.approx(MATRIX)
    assert problem.fingerprints == make_problem(covariance=MATRIX).fingerprints
    assert bnn_equiv.theory(tmp_path / "run.toml").config["d"] == 3


def test_rows_must_be_enough_and_an_edit_shows(tmp_path):
    np.savetxt(file := tmp_path / "rows.txt", MATRIX)
    before = make_problem(inputs=file, n=2).fingerprints
    with pytest.raises(ConfigError, match="3 rows are too few for n = 6"):
        make_problem(inputs=file)
    with pytest.raises(ConfigError, match="have 3 entries"):
        make_problem(inputs=file, d=2)
    np.savetxt(file, -MATRIX)
    assert make_problem(inputs=file, n=2).fingerprints != before


def test_a_description_resolves_to_the_same_problem():
    options = {"p": "5,3", "side_information": np.inf, "covariance": "Power:1.0", "d": 4}
    config = resolve(None, options | {"teacher_activation": "erf"})
    assert (config.widths, config.depth, config.covariance) == ((5, 3), 2, "power:1")
    assert resolve(None, describe(config)) == config


def test_a_teacher_that_is_spelt_out_like_the_student_is_matched():
    same = {"teacher_p": 32, "teacher_noise": 0.1, "teacher_model": "network"}
    assert make_problem(**same, teacher_activation="tanh", depth=2).matched
    assert make_problem(teacher_p=[32], depth=2).teacher.widths == (32,)


def test_the_precision_follows_the_last_layers_mean_on_scaled_inputs():
    options = {"d": 100, "activation": "relu", "covariance": [30] * 100}
    assert choose_precision(resolve(None, options), make_problem(**options), "cpu") == "float64"


def test_the_points_of_a_stored_theory_sweep_keep_their_names():
    points = [{"alpha": 2}, {"alpha": 2, "model": "committee"}]
    found = bnn_equiv.sweep(job="theory", points=points, dry_run=True).records["point"]
    assert found.tolist() == ["d32-p32-413214c2a6", "d32-p2-715a05557d"]
