"""What an accelerator needs, as far as a CPU can show it."""

import json
import math
import re
from threading import Event
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from benchmarks.cuda import as_on_a_card
from bnn_equiv.commands.compare import next_round, set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sample import TrainConfig
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.execution import hardware
from bnn_equiv.execution.costs import Costs
from bnn_equiv.execution.executor import ROUND_SECONDS, Executor
from bnn_equiv.execution.resources import allocate, case_bytes
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.learners.learner import OwnLearner
from bnn_equiv.learners.trainer import allocate_training, prepare_methods
from bnn_equiv.pilot.trials import Pilot, share_of
from bnn_equiv.problems.building import sized
from bnn_equiv.problems.cases import NETWORK, DatasetStream
from bnn_equiv.runs.budget import Budget, Need, Rounds, gather
from bnn_equiv.runs.context import running
from bnn_equiv.runs.progress import Clock
from bnn_equiv.sampling.driver import Batch
from bnn_equiv.sampling.schedule import Schedule
from bnn_equiv.sampling.summary import ChainSummary
from tests.helpers import TINY, make_problem, run_python

FULL = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9663676416 bytes."
RUN = TINY | {"precision": "float64", "datasets": 10}
SAMPLE = TINY | {"precision": "float64", "draws": 40, "evidence": False}


@pytest.fixture(scope="module")
def undisturbed():
    return bnn_equiv.compare(**RUN).records


@pytest.mark.thorough
def test_four_devices_that_run_as_cards_give_the_records_of_one_cpu(undisturbed):
    printed = run_python(
        "import json, jax\n"
        "jax.config.update('jax_num_cpu_devices', 4)\n"
        "import bnn_equiv\n"
        "from bnn_equiv.execution import hardware\n"
        "hardware.accelerates = lambda _: True\n"
        "from bnn_equiv.sampling.driver import Batch\n"
        "shares, collect = set(), Batch.collect\n"
        "def watch(batch):\n"
        "    shards = batch.chains.state.position.addressable_shards\n"
        "    shares.update((shard.device.id, len(shard.data)) for shard in shards)\n"
        "    return collect(batch)\n"
        "Batch.collect = watch\n"
        f"result = bnn_equiv.compare(**{RUN}, device='cpu', batch_size=3)\n"
        "found = [sorted(shares), result.records.astype(float).values.tolist()]\n"
        f"drawn = bnn_equiv.sample(**{SAMPLE}, device='cpu')\n"
        "print(json.dumps([*found, drawn.estimates['test_error'].value]))"
    )
    shares, records, test_error = json.loads(printed)
    assert test_error == pytest.approx(bnn_equiv.sample(**SAMPLE).estimates["test_error"].value)
    assert shares == [[0, 3], [1, 3], [2, 3], [3, 3]]
    np.testing.assert_allclose(records, undisturbed.astype(float), rtol=1e-6, atol=1e-8)


@pytest.mark.thorough
def test_batches_are_halved_until_they_fit_and_no_record_changes(monkeypatch, undisturbed):
    begin, sizes = Batch.__init__, []

    def cramped(batch, programs, shared, cases, *rest):
        sizes.append(len(cases.t))
        if len(sizes) > 20 and len(cases.t) > 16:
            raise jax.errors.JaxRuntimeError(FULL)
        begin(batch, programs, shared, cases, *rest)

    monkeypatch.setattr(Batch, "__init__", cramped)
    records = bnn_equiv.compare(**RUN, batch_size=32).records
    assert list(dict.fromkeys(sizes)) == [32, 16]
    pd.testing.assert_frame_equal(records, undisturbed, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (MemoryError(), bnn_equiv.ConfigError),
        (ValueError(FULL), bnn_equiv.ConfigError),
        (ValueError("other"), ValueError),
    ],
)
def test_only_a_lack_of_memory_is_retried_and_not_for_ever(monkeypatch, error, raised):
    sizes = []

    def fail(executor):
        sizes.append(executor.batching.size)
        raise error

    monkeypatch.setattr(Executor, "_compile", fail)
    with pytest.raises(raised, match=r"other|d, p, n: the memory ran out"):
        bnn_equiv.compare(**RUN, batch_size=5)
    assert list(dict.fromkeys(sizes)) == ([5] if raised is ValueError else [5, 2, 1])


def test_a_batch_is_sized_to_the_fullest_device(monkeypatch):
    def size(*free):
        cards = [
            SimpleNamespace(
                platform="gpu", memory_stats=lambda x=x: {"bytes_limit": 2 * x, "bytes_in_use": x}
            )
            for x in free
        ]
        monkeypatch.setattr(hardware, "find_devices", lambda kind: tuple(cards))
        resources = allocate(resolve(None, {"d": 400}), make_problem(d=400, p=400, n=800))
        each = case_bytes(*resources[:3])
        assert min(free) / 2 < resources.batching.most / len(free) * each < min(free)
        return resources.batching.most

    assert size(10**9, 10**10, 10**10) == 3 * size(10**9)


PROGRAMS = {
    "collapsed": {},
    "collapsed, wide": {"p": 300, "n": 260},
    "rotation": {"readout": "tanh"},
    "sites": {"readout": "probit", "sampler": "sites"},
    "guided, with flips": {"readout": "sign", "flip": 0.1},
    "blocks": {"activation": "sign"},
    "nuts": {"sampler": "nuts"},
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_real_programs_lower_with_full_precision_and_no_host_callback(name, as_accelerator):
    as_accelerator()
    products = []
    sampler = Sampler(
        *set_up(resolve(None, {"d": 4, "p": 3, "n": 5} | PROGRAMS[name], ErrorConfig))
    )
    for program, arguments in sampler.executor.calls().values():
        text = jax.export.export(program, platforms=["cuda", "tpu"])(*arguments).mlir_module()
        products += [
            line for line in text.splitlines() if "dot_general" in line and " = stablehlo" in line
        ]
        assert not re.search(r"@\w*(callback|lapack)|stablehlo\.(send|recv|infeed|outfeed)", text)
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_a_device_that_states_no_limit_gets_the_hosts_and_slurms_grant_counts(monkeypatch):
    card = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_in_use": 0})
    monkeypatch.setattr(hardware, "cores", lambda: 3)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # This stands for all of a node's.
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "10")
    assert hardware.device_memory((card,)) == 30 * 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "7")
    assert hardware.host_memory() == 7 * 2**20


def test_a_tpu_is_refused_float64_in_train(monkeypatch):
    monkeypatch.setattr(hardware, "find_devices", lambda _: (SimpleNamespace(platform="tpu"),))
    with pytest.raises(bnn_equiv.ConfigError, match="a TPU has no float64"):
        bnn_equiv.train(**TINY, method="ridge", precision="float64")


def test_a_users_learner_gets_products_of_full_precision():
    def learner(X, y):
        text = jax.jit(jax.numpy.dot).lower(X.T, y).as_text()
        return lambda new: np.full(len(new), "HIGHEST" in text)

    assert OwnLearner.of(learner)(np.eye(2), np.ones(2), np.eye(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("kind", "precision", "warnings"),
    [
        ("Tesla T4", "float64", 1),
        ("NVIDIA RTX A1000", "float64", 1),
        ("Tesla T4", "float32", 0),
        ("NVIDIA A100-SXM4-40GB", "float64", 0),
        ("NVIDIA H100 80GB HBM3", "float64", 0),
    ],
)
def test_float64_on_a_card_that_is_slow_in_it_gets_a_warning(kind, precision, warnings, capsys):
    card = Mock(platform="gpu", device_kind=kind)
    executor = Mock(hardware=hardware.Hardware((card,), precision), programs={})
    with running("error", resolve(None, {}), {}, Clock()) as run:
        run.compile(executor, executor)
    assert capsys.readouterr().err.count(f"float64, in which the {kind} is") == warnings


@pytest.mark.parametrize(
    ("kind", "method", "precision"),
    [
        ("Tesla T4", "sgd,gamp,mean-field", "float32"),
        ("Tesla T4", "sgd,ridge", "float64"),
        ("NVIDIA A100-SXM4-40GB", "sgd", "float64"),
    ],
)
def test_train_spares_a_slow_card_float64_where_no_method_needs_it(
    monkeypatch, kind, method, precision
):
    card = SimpleNamespace(platform="gpu", device_kind=kind, memory_stats=lambda: None)
    config, problem = sized(resolve(None, TINY | {"method": method}, TrainConfig)), make_problem()
    methods = prepare_methods(config, problem)
    monkeypatch.setattr(hardware, "find_devices", lambda _: (card,))
    assert allocate_training(config, problem, methods)[0].precision == precision


@pytest.mark.thorough
@pytest.mark.exhaustive
def test_those_methods_lose_nothing_in_float32():
    options = {"d": 16, "p": 16, "n": 32, "method": "sgd,gamp,mean-field", "datasets": 8}
    single, double = (
        bnn_equiv.train(**options, steps=200, precision=each, quiet=True)
        for each in ("float32", "float64")
    )
    assert single.warnings == double.warnings
    for name, estimate in double.estimates.items():
        assert abs(single.estimates[name].value - estimate.value) <= estimate.se / 100


@pytest.mark.parametrize(
    ("wanted", "ends"), [(128, [128]), (40_000, [10_240, 20_480, 30_720, 40_960]), (2, [2])]
)
def test_a_cards_rounds_are_as_few_as_fit_and_of_whole_batches(wanted, ends):
    executor, found = Sampler(*as_on_a_card({"d": 32})).executor, [0]
    while found[-1] < wanted:
        need = Need(found[-1], wanted, math.inf)
        found.append(Rounds.filling([executor], 0.1, need).around(found[-1])[1])
    assert found[1:] == ends


def test_a_cards_round_takes_half_of_a_short_time_limit_at_most():
    executor = Sampler(*as_on_a_card({"d": 32})).executor
    assert Rounds.filling([executor], 16.0, Need(0, math.inf, 10)).first == 5 * 64 / 16


def rounds_of(monkeypatch, seconds_for, memory=80e9, **options):
    """Give the datasets in each round of a card that takes `seconds_for` a round of so many. A
    dataset is 10 s of a core's work, so that the speed which is assumed would give 128."""
    now, rounds = [0.0], []
    monkeypatch.setattr("bnn_equiv.runs.budget.time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(Executor, "compile", lambda executor: executor.programs.update(some=None))

    def make(numbers):
        rounds.append(len(numbers))
        now[0] += seconds_for(len(numbers))
        return pd.DataFrame({"x": numbers})

    estimator = Mock(operations=lambda costs, _: 10 * costs.rate)
    with running("error", resolve(None, {"quiet": True}), {}, Clock()) as run:
        sampler = Sampler(*as_on_a_card({"d": 600} | options, memory), run)
        gather(run, Budget((), 20_000), lambda x: next_round(estimator, sampler, None, x), make)
    return rounds


@pytest.mark.parametrize("options", [{"memory": 2e9}, {"memory": 512e9}, {"batch_size": 16}])
@pytest.mark.parametrize("cores", [150, 300])
def test_a_cards_rounds_follow_its_measured_speed_and_not_its_memory(monkeypatch, cores, options):
    first, *later = rounds_of(monkeypatch, lambda count: 10 * count / cores, **options)
    assert 128 - 16 < first <= 128
    assert np.median(later) == pytest.approx(ROUND_SECONDS * cores / 10, rel=0.05)


def test_slow_rounds_still_have_enough_batches_to_fill_one_with_their_checks(monkeypatch):
    assert np.median(rounds_of(monkeypatch, lambda count: 100.0 * count)) == 8 * 16


def test_the_first_round_and_the_chunks_follow_the_speed_of_the_pilots_chains(monkeypatch):
    sampler, now = Sampler(*as_on_a_card({"d": 32, "batch_size": 4})), [0.0]
    schedule, costs = Schedule(10, 0, 10**6), sampler.costs
    each = 4 * costs.chains_of(schedule) / schedule.transitions / (2 * costs.rate)
    chunks = []

    def as_two_cores(programs, shared, cases, schedule, snapshot):
        done = snapshot["done"] if snapshot else 0

        def advance(end, chunk):
            chunks.append(chunk * each)
            now[0] += each * (end - done)
            yield end

        return Mock(done=done, advance=advance, collect=lambda: (ChainSummary(*[{}] * 10), {}))

    clock = SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr("bnn_equiv.execution.sampler.time", clock)
    monkeypatch.setattr("bnn_equiv.execution.sampler.Batch", as_two_cores)
    cases = DatasetStream(0).cases(sampler.problem.student, NETWORK, np.arange(4), 1.0)
    # Half of the first batch was made before an interruption, and takes no time.
    for journal in {sampler._key(cases, schedule): {"done": schedule.transitions // 2}}, None:
        sampler.executor.monitor.journal = journal
        sampler._run(cases, schedule, Mock(), Event())
    assert sampler.executor.speed == pytest.approx(2, rel=0.01)
    assert chunks[0] > 10 > 1 > chunks[1]
    assert Rounds.filling([sampler.executor], 1.0, Need(0, math.inf, math.inf)).first == 2 * 20


def test_a_cards_pilot_follows_neither_its_memory_nor_the_clock():
    def allowance(memory, measured):
        sampler = Sampler(*as_on_a_card({"d": 400}, memory))
        sampler.executor.speed = measured
        return Pilot(sampler, resolve(None, {}), None).share

    assert allowance(4e9, 64) == allowance(512e9, 64) == allowance(512e9, 1)


@pytest.mark.parametrize("d", [8, 32, 128])
def test_a_default_run_on_a_card_compiles_once_and_a_long_one_fills_the_card(d):
    sampler = Sampler(*as_on_a_card({"d": d}))
    executor = sampler.executor
    executor.compile = Mock(side_effect=lambda: executor.programs.update(some=None))
    Pilot(sampler, resolve(None, {}), None).prepare()
    Rounds.filling([executor], 0.1, Need(0, 128, 40))
    assert executor.programs
    Rounds.filling([executor], 0.1, Need(128, math.inf, 3600))
    assert executor.batching.size == executor.batching.most >= 128


def test_a_batch_too_small_to_fill_a_card_is_forecast_to_take_as_long():
    sampler = Sampler(*as_on_a_card({"d": 32}))
    full = sampler.seconds([(Schedule(5, 5, 5), sampler.executor.batching.size)])
    sampler.executor.resize(4)
    assert sampler.seconds([(Schedule(5, 5, 5), 4)]) == full
    assert sampler.seconds([(Schedule(5, 5, 5), 16)]) == 2 * full


def test_the_pilots_limits_grow_with_the_time_limit_and_the_device():
    costs = Costs(400, (400,), 800, 256, 2, "collapsed")
    laptop = share_of(costs, None, 1)
    for limit, speed, factor in (math.inf, 1, 1), (600, 1, 1), (6000, 1, 10), (None, 256, 256):
        assert share_of(costs, limit, 1, speed) == pytest.approx(factor * laptop)
    # A card is no faster at steps that are too small to keep it busy.
    tiny = Costs(2, (2,), 2, 32, 2, "collapsed")
    assert share_of(tiny, 10, 1, 256) <= share_of(tiny, 20, 1)


def test_the_clock_cuts_a_cards_round_in_whole_batches_and_no_round_is_less_than_one():
    executor = Sampler(*as_on_a_card({"d": 32})).executor
    executor.batching = executor.batching._replace(size=100, least=100)
    rounds = Rounds.filling([executor], 0.1, Need(200, 208, 0.001))
    assert (rounds.batch, rounds.around(200)) == (100, (200, 300))
