"""Sweeps in this process. Most use `theory`, whose points are quick."""

import csv
import json
import random
import shutil

import pandas as pd
import pytest
from click.testing import CliRunner

import bnn_equiv
from bnn_equiv import ConfigError, load, sweep
from bnn_equiv.cli.main import main
from bnn_equiv.config.commands import Command
from bnn_equiv.execution.executor import forget_programs
from bnn_equiv.results.files import held
from tests.helpers import STORED, TINY, compilations

THEORY = {"job": "theory", "quiet": True}


def plan(*file, **options):
    return sweep(*file, **options, dry_run=True).records


def write(folder, text, name="sweep.toml"):
    (folder / name).write_text(text)
    return folder / name


def command(*arguments):
    return CliRunner().invoke(main, ["sweep", *map(str, arguments)])


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def ran(monkeypatch):
    """The config of each point that is run."""
    configs, run_job = [], Command.run
    monkeypatch.setattr(Command, "run", lambda job, x: configs.append(x) or run_job(job, x))
    return configs


def test_points_and_grid_multiply_and_later_layers_win(tmp_path):
    text = "n = 5\nnoise = 9\n[grid]\nd = [4, 1e1]\n[[points]]\nalpha = 0.25\n[[points]]\np = 7\n"
    table = plan(write(tmp_path, text))
    assert table[["d", "p", "n"]].to_numpy().tolist() == [
        [4, 4, 1],
        [10, 10, 3],
        [4, 7, 5],
        [10, 7, 5],
    ]
    assert table["alpha"].tolist() == [0.25, 0.25, 1.25, 0.5]
    assert plan(tmp_path / "sweep.toml", d=6, n=2)[["d", "p", "n"]].to_numpy().tolist() == [
        [6, 6, 2],
        [6, 7, 2],
    ]
    assert plan(**THEORY, grid={"p": [[16, 32], 8]})["p"].tolist() == ["[16, 32]", 8]


@pytest.mark.parametrize("seed", range(5))
def test_a_points_seed_and_folder_follow_from_its_model_and_not_from_its_place(seed):
    rng, axes = random.Random(seed), {"d": [2, 3, 5, 8], "noise": [0.1, 0.2, 1], "gain": [1, 2]}
    whole = plan(grid=axes, datasets=8).set_index([*axes])
    assert whole["seed"].is_unique
    assert whole["point"].is_unique
    fixed, *keys = rng.sample(sorted(axes), k=3)
    value = rng.choice(axes[fixed])
    part = plan(grid={k: rng.sample(axes[k], k=2) for k in keys}, **{fixed: value}, target_se=0.1)
    part = part.assign(**{fixed: value}).set_index([*axes])
    assert part[["seed", "point"]].equals(whole.loc[part.index, ["seed", "point"]])


def test_seeds_and_folders_stay_what_they_were_in_the_first_release():
    stored = load(STORED.with_name("format_1_sweep"))
    table = plan(**TINY, job="error", grid={"gain": [1, 2]})
    assert table[["seed", "point"]].equals(stored.records[["seed", "point"]])
    assert stored.counts == {"ok": 1, "partial": 1}


def test_the_base_seed_moves_all_seeds_and_one_in_the_grid_is_used_as_it_is():
    first, second = (set(plan(grid={"d": [2, 3]}, seed=seed)["seed"]) for seed in (0, 1))
    assert not first & second
    assert plan(grid={"seed": [5, 2**64 - 1]})["seed"].tolist() == [5, 2**64 - 1]
    assert plan(grid={"sampler": ["nuts", "hmc"]})["seed"].nunique() == 1


def test_points_that_round_to_one_are_run_once_and_budgets_are_kept_apart():
    same = sweep(d=4, grid={"alpha": [1, 1.01, 2]}, dry_run=True)
    assert same.records["n"].tolist() == [4, 8]
    assert "alpha = 1.01" in same.warnings[0]
    assert plan(grid={"datasets": [4, 8]})["point"].is_unique


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("d = 4", "needs a [grid]"),
        ("[grid]\nd = 4", "[grid] d: expected a list"),
        ("[grid]\nd = []", "[grid] d: expected a list"),
        ("[grid]\nnoize = [1]", "Did you mean 'noise'"),
        ("[gird]\nd = [1]", "Did you mean 'grid'"),
        ("[points]\nd = 4", "[[points]]"),
        ("[grid]\nd = [4]\nout = 'x'", "put it at the top"),
        ("[grid]\nd = [4]\n[[points]]\nd = 5", "in both"),
        ("[grid]\nn = [4]\nalpha = [2]", "one of the two"),
        ("job = 'tran'\n[grid]\nd = [4]", "sweep.toml: job: expected one of"),
        ("[grid]\nd = [4]\nnoise = [1, -1]", "at the point d = 4, noise = -1: noise: expected"),
        (
            "sampler = 'nuts'\n[grid]\nreadout = ['tanh', 'sign']",
            "readout = sign: sampler, readout",
        ),
        ("precision = 'float32'\n[grid]\nnoise = [1, 1e-6]", "float32 is not accurate"),
        ("[grid]\nd = [4, 1e6]", "GB of memory"),
        ("[grid]\nactivation = ['tanh', 'gone.py:f']", "cannot load gone.py:f"),
        ("job = 'sample'\n[grid]\ndata = ['gone.csv']", "gone.csv"),
        ("job = 'theory'\nalpha = [1, 2]\n[grid]\nd = [4]", "list the values in [grid]"),
        ("job = 'theory'\nside_information = inf\n[grid]\ndepth = [1, 2]", "one hidden layer"),
        ("[grid]\ndatasets = [4, 1e9]", "the memory holds the records"),
        (f"[grid]\nd = {[*range(1, 400)]}\nn = {[*range(1, 400)]}", "159,201 points"),
        ("[grid]\nd = [4]\n[slurm]\ntime = '2h'", "[slurm] time: expected minutes"),
        ("[grid]\nd = [4]\n[slurm]\narray = '0-9'", "leave this out"),
        ("[grid]\nd = [4]\n[slurm]\npoint_per_task = 2", "Did you mean 'points_per_task'"),
        ('[grid]\nd = [4]\n[slurm]\npartition = "a\\nrm x"', "one line of text"),
    ],
    ids=lambda value: value[:40],
)
def test_one_bad_point_stops_all_before_anything_is_run_or_written(tmp_path, ran, text, message):
    done = command(write(tmp_path, text), "--out", tmp_path / "out")
    assert (done.exit_code, done.stdout, ran) == (2, "", [])
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def test_the_negative_of_a_sweeps_own_switch_is_not_handed_to_its_job():
    found = sweep(**THEORY, grid={"alpha": [1]}, no_dry_run=False, no_overwrite=False)
    assert found.counts == {"pending": 1}
    assert "overwrite" not in found.manifest.points[0].options


def test_a_users_file_is_loaded_once_for_all_points(tmp_path):
    log = tmp_path / "log"
    logging = f"with open({str(log)!r}, 'a') as log: log.write('x')"
    mine = write(tmp_path, f"{logging}\ndef f(x): return x", "mine.py")
    assert len(plan(d=2, activation=f"{mine}:f", grid={"noise": [0.1, 0.2, 0.3]})) == 3
    assert log.read_text() == "x"


def test_a_grid_grows_and_its_summary_holds_each_points_own_numbers(tmp_path, ran):
    sweep(**THEORY, grid={"alpha": [1, 2]}, out=tmp_path)
    grid = {"noise": [0.5, 0.1], "alpha": [2, 1]}
    before = snapshot(tmp_path)
    assert sweep(**THEORY, grid=grid, out=tmp_path, dry_run=True).plan["to_run"] == 2
    assert snapshot(tmp_path) == before
    assert sweep(**THEORY, grid=grid, out=tmp_path, status=True).status == "incomplete"
    grown = sweep(**THEORY, grid=grid, out=tmp_path)
    assert [each.noise for each in ran] == [0.1, 0.1, 0.5, 0.5]
    table = pd.read_csv(tmp_path / "summary.csv")
    pd.testing.assert_frame_equal(table, grown.records, check_dtype=False, rtol=1e-14)
    for row in grown.records.itertuples():
        assert (
            row.theory_error == bnn_equiv.theory(alpha=row.alpha, noise=row.noise).theory["error"]
        )
        assert load(tmp_path / "points" / row.point).theory["error"] == row.theory_error
    assert load(tmp_path).to_dict() == grown.to_dict()


def test_without_a_folder_nothing_is_written_until_it_is_saved(tmp_path, monkeypatch, ran):
    monkeypatch.chdir(tmp_path)
    result = sweep(**THEORY, grid={"alpha": [1, 2]})
    assert not snapshot(tmp_path)
    result.save("later")
    assert sweep(**THEORY, grid={"alpha": [1, 2]}, out="later").records.equals(result.records)
    assert len(ran) == 2


def test_a_failed_point_stops_no_other_and_is_tried_again(tmp_path, monkeypatch):
    file, run_job = write(tmp_path, "job = 'theory'\n[grid]\nalpha = [1, 2, 3]"), Command.run
    with monkeypatch.context() as patch:
        patch.setattr(Command, "run", lambda job, x: 1 / (x.alpha - 2) and run_job(job, x))
        done = command(file, "--out", tmp_path / "out", "--json")
    assert done.exit_code == 1
    assert [row["status"] for row in json.loads(done.stdout)["points"]] == ["ok", "failed", "ok"]
    assert "alpha = 2.0 failed: ZeroDivisionError" in done.stderr
    (tmp_path / "out" / "summary.csv").unlink()
    assert command(tmp_path / "out", "--status").exit_code == 1
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["status"][1] == "failed"
    assert command(file, "--out", tmp_path / "out").exit_code == 0
    assert not list(tmp_path.rglob("failure.txt"))


def test_a_damaged_or_busy_point_is_named_and_spared(tmp_path):
    options = THEORY | {"grid": {"alpha": [1, 2]}, "out": tmp_path}
    first, second = (tmp_path / "points" / name for name in sweep(**options).records["point"])
    (first / "result.nc").write_bytes(b"cut")
    (second / "result.json").unlink()
    with held(second):
        assert load(tmp_path).records["status"].tolist() == ["failed", "running"]
    again = sweep(**options)
    assert again.records["status"].tolist() == ["failed", "ok"]
    assert "result.nc is damaged" in again.warnings[0]
    assert (first / "result.nc").read_bytes() == b"cut"
    (tmp_path / "sweep.json").write_text("{")
    with pytest.raises(ConfigError, match=r"sweep\.json is damaged"):
        sweep(**options)


def test_another_sweep_or_an_edited_function_needs_overwrite_which_spares_the_rest(tmp_path, ran):
    mine, out = write(tmp_path, "def f(x): return x", "mine.py"), tmp_path / "out"
    options = THEORY | {"grid": {"activation": ["tanh", f"{mine}:f"]}, "out": out}
    own = out / "points" / sweep(**options).records["point"][1]
    (own / "notes.txt").write_text("mine")
    mine.write_text("def f(x): return 2 * x")
    before = snapshot(out)
    with pytest.raises(ConfigError, match="your activation changed since 1 points"):
        sweep(**options)
    with pytest.raises(ConfigError, match=r"another sweep.*differs in noise"):
        sweep(**options, noise=1)
    assert snapshot(out) == before
    assert sweep(**options, overwrite=True).records["theory_rho"][1] == pytest.approx(2)
    assert len(ran) == 3
    sweep(**options, noise=1, overwrite=True)
    assert [file.name for file in own.iterdir()] == ["notes.txt"]
    assert len(list(out.rglob("result.nc"))) == 2


def test_points_of_one_name_keep_their_folders_when_the_grid_changes(tmp_path, ran):
    one, two, three = (lambda x, k=k: k * x for k in (1, 2, 3))
    sweep(**THEORY, grid={"activation": [one, two]}, out=tmp_path)
    table = sweep(**THEORY, grid={"activation": [three, two, one]}, out=tmp_path).records
    assert table["theory_rho"].tolist() == pytest.approx([3, 2, 1])
    assert (len(ran), table["activation"].nunique()) == (3, 3)

    options = TINY | {"job": "error", "out": tmp_path / "budgets"}
    sweep(**options, grid={"datasets": [4, 6]})
    assert sweep(**options, grid={"datasets": [2, 4, 6]}).records["datasets_done"].tolist() == [
        2,
        4,
        6,
    ]
    raised = sweep(**options, grid={"datasets": [8]}, status=True).records
    assert (raised["status"][0], raised["error_gap"].notna().all()) == ("partial", True)


def test_a_point_at_work_with_the_old_function_is_not_passed_off_as_the_new(tmp_path):
    mine, out = write(tmp_path, "def f(x): return x", "mine.py"), tmp_path / "out"
    options = THEORY | {"grid": {"activation": [f"{mine}:f"]}, "out": out}
    shutil.rmtree(own := out / "points" / sweep(**options).records["point"][0])
    mine.write_text("def f(x): return 2 * x")
    with held(own), pytest.raises(ConfigError, match="your activation changed"):
        sweep(**options)


def test_a_users_summary_is_never_replaced(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ConfigError, match="not part of a sweep"):
        sweep(**THEORY, grid={"alpha": [1]}, out=tmp_path, overwrite=True)
    assert snapshot(tmp_path) == {tmp_path / "summary.csv": b"mine"}


def test_users_text_stays_text_in_the_summary(tmp_path):
    names = ['=1+1,"é".py', "-2.py", "@x.py"]
    for name in names:
        write(tmp_path, "def f(x): return x", name)
    values = json.dumps([f"{name}:f" for name in names])
    sweep(write(tmp_path, f"[grid]\nactivation = {values}"), **THEORY, out=tmp_path / "out")
    with (tmp_path / "out" / "summary.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["activation"] for row in rows] == [f"'{name}:f" for name in names]
    assert float(rows[0]["theory_free_entropy"]) < 0
    assert pd.read_csv(tmp_path / "out" / "summary.csv").columns[0] == "activation"


def test_sampled_points_share_a_compilation_equal_single_runs_and_can_be_extended(tmp_path):
    options = TINY | {"job": "error", "grid": {"gain": [1, 2], "draws": [1, 30]}, "out": tmp_path}
    forget_programs()
    with compilations() as names:
        result = sweep(**options, datasets=40)
    assert sum("_advance" in name for name in names) == 1
    assert (result.status, result.counts) == ("unreliable", {"unreliable": 2, "ok": 2})
    row = sweep(**options, datasets=50).records.iloc[-1]
    single = bnn_equiv.error(**TINY, gain=2, draws=30, datasets=50, seed=row["seed"])
    assert (row["error_gap"], row["error_gap_se"]) == tuple(single.estimates["error_gap"].values())


def test_a_sweep_of_format_1_goes_on(tmp_path):
    """The stored files must never be made anew."""
    shutil.copytree(STORED.with_name("format_1_sweep"), tmp_path, dirs_exist_ok=True)
    first = load(tmp_path).records["error_gap"][0]
    result = sweep(**TINY, job="error", grid={"gain": [1, 2]}, datasets=4, out=tmp_path)
    assert (result.counts, result.records["error_gap"][0]) == ({"ok": 2}, first)


def test_a_tilde_stands_for_the_home_folder_in_a_status(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sweep(**THEORY, grid={"alpha": [1]}, out="~/study")
    assert sweep("~/study", status=True).counts == {"ok": 1}
    assert command("~/study", "--status").exit_code == 0


def test_points_that_differ_only_in_n_run_next_to_each_other(capsys):
    grid = {"alpha": [1, 2], "readout": ["identity", "probit"], "noise": [0.1, 0.2]}
    sweep(job="theory", grid=grid)
    order = [line for line in capsys.readouterr().err.splitlines() if line.startswith("point ")]
    assert ["probit" in line for line in order] == [False] * 4 + [True] * 4
