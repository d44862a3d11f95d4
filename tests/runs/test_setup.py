"""What `auto` chooses, and what is refused before any sampling."""

import os

import jax
import pytest
import threadpoolctl

import bnn_equiv
from bnn_equiv import ConfigError
from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.execution import compiler, executor, hardware
from bnn_equiv.execution.compiler import compiler_options
from bnn_equiv.execution.executor import Executor
from bnn_equiv.execution.resources import choose_precision, choose_sampler
from tests.helpers import TINY, make_model, make_problem, make_sampler


def estimator(**options):
    return set_up(resolve(None, options))[0]


def resources(**options):
    return set_up(resolve(None, options))[1]


def precision(platform="cpu", **options):
    return choose_precision(resolve(None, options), make_problem(**options), platform)


ILL_CONDITIONED = {"n": 400, "d": 20, "activation": "linear", "noise": 1e-5}


@pytest.mark.parametrize(
    "options",
    [
        ILL_CONDITIONED,
        {"noise": 1e3},
        {"d": 400, "sampler": "nuts"},
        {"activation": "relu", "n": 4000},
    ],
)
def test_float64_is_chosen_where_float32_is_unsafe_and_float32_is_refused(options):
    assert precision(**options) == "float64"
    with pytest.raises(ConfigError, match="precision: float32 is not accurate"):
        precision(**options, precision="float32")


def test_float32_serves_ordinary_problems_of_any_size():
    assert precision() == precision(d=1000) == precision("tpu") == "float32"


@pytest.mark.parametrize("options", [{"precision": "float64"}, ILL_CONDITIONED])
def test_a_tpu_is_refused_float64(options):
    with pytest.raises(ConfigError, match="TPU has no float64"):
        precision("tpu", **options)


def test_a_noise_beyond_float64_is_refused():
    with pytest.raises(ConfigError, match="noise: too small"):
        precision(noise=1e-12, activation="linear")


@pytest.mark.parametrize(
    ("changes", "sampler"),
    [
        ({}, "sites"),
        ({"readout": "probit"}, "sites"),
        ({"p": 300}, "rotation"),
        ({"readout": "identity"}, "collapsed"),
        ({"readout": "abs"}, "rotation"),
        ({"second_layer": "ones"}, "rotation"),
    ],
)
def test_auto_takes_sites_for_a_wide_network_with_a_smooth_channel(changes, sampler):
    options = {"d": 50, "p": 800, "n": 100, "readout": "tanh"} | changes
    assert choose_sampler(resolve(None, options), make_model(**options)) == sampler


@pytest.mark.parametrize(
    "options", [{"readout": "abs"}, {"second_layer": "ones"}, {"readout": "sign"}]
)
def test_sites_are_refused_where_they_do_not_apply(options):
    with pytest.raises(ConfigError, match="sites needs"):
        resources(**options, sampler="sites")


def test_the_general_estimator_steps_in_where_the_kernel_is_not_accurate():
    hard = {"d": 2, "n": 20, "gain": 2, "noise": 1e-3}
    assert estimator().name == "gp"
    assert estimator(**hard).name == "general"
    with pytest.raises(ConfigError, match="estimator: gp cannot"):
        estimator(**hard, estimator="gp")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"d": 10**6}, "d, p, n: .* GB of memory"),
        ({"d": 10**9, "noise": 10}, "d, p, n: .* GB of memory"),
        ({"test_points": 10**9}, "test_points: .* GB of memory"),
        ({"batch_size": 10**9}, "batch_size: the memory holds"),
        ({"datasets": 10**9}, "datasets: the memory holds"),
    ],
)
def test_sizes_past_the_memory_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        resources(**options)


def test_the_batch_fits_the_memory_whatever_the_draws(monkeypatch):
    large = {"d": 500, "chains": 8, "draws": 5000, "sampler": "nuts"}
    monkeypatch.setattr(hardware, "cores", lambda: 8)
    monkeypatch.setattr(hardware, "device_memory", lambda device: 8 * 10**9)
    built = resources(**large)
    each = built.costs.case_bytes(built.kernel.copies, itemsize=8)
    assert built.batching == resources(**large | {"draws": 5}).batching
    assert 4e9 < built.batching.size * built.batching.workers * each < 8e9
    monkeypatch.setattr(hardware, "device_memory", lambda device: 10**9)
    with pytest.raises(ConfigError, match="GB of memory"):
        resources(**large)


def test_a_compiler_option_that_xla_has_dropped_is_left_out(monkeypatch):
    cpu, gone = hardware.find_devices("cpu")[0], "xla_cpu_use_fusion_emitters"
    wanted, compile_ = compiler_options(cpu, 1e4), jax.stages.Lowered.compile

    def newer(lowered, options):
        return compile_(lowered, {k.replace(gone, "xla_long_gone"): x for k, x in options.items()})

    monkeypatch.setattr(jax.stages.Lowered, "compile", newer)
    monkeypatch.setattr(compiler, "_known", compiler._known.__wrapped__)
    assert wanted.pop(gone) is False
    assert compiler_options(cpu, 1e4) == wanted


def test_a_jobs_memory_limit_counts(monkeypatch, tmp_path):
    (tmp_path / "job").write_text("123456\n")
    (tmp_path / "root").write_text("max\n")
    files = [tmp_path / name for name in ("job", "root", "absent")]
    monkeypatch.setattr(hardware, "_limit_files", lambda: files)
    assert hardware.host_memory() == 123456


@pytest.mark.thorough
def test_the_memory_estimate_bounds_what_the_compiler_plans():
    made = make_sampler(d=48, p=40, n=150)
    estimate = made.executor.batching.size * made.costs.case_bytes(made.kernel.copies, itemsize=4)
    for program in made.executor.programs.values():
        assert executor.planned_bytes(program) < estimate < 20 * executor.planned_bytes(program)


@pytest.mark.thorough
def test_batches_are_halved_until_the_compilers_own_count_fits_the_memory():
    made = make_sampler(**TINY, batch_size=8).executor
    needed = made.batching.workers * max(map(executor.planned_bytes, made.programs.values()))
    made.hardware = made.hardware._replace(memory=needed)
    made.compile()
    assert made.batching.size == 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_are_limited_to_the_cores_that_the_job_has():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert resources(device="cpu").batching.workers == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_blas_does_not_spin_beside_the_workers(monkeypatch):
    def look(executor):
        pools = threadpoolctl.threadpool_info()
        raise InterruptedError(max((pool["num_threads"] for pool in pools), default=1))

    monkeypatch.setattr(Executor, "compile", look)
    with pytest.raises(InterruptedError, match=r"^1$"):
        bnn_equiv.compare(**TINY, device="cpu")
