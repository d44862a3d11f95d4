"""What an accelerator needs, as far as a CPU can show it."""

import json
import re
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import bnn_equiv
from bnn_equiv.commands.compare import set_up
from bnn_equiv.config.resolve import resolve
from bnn_equiv.config.sampling import ErrorConfig
from bnn_equiv.execution import hardware
from bnn_equiv.execution.executor import Executor
from bnn_equiv.execution.resources import allocate
from bnn_equiv.execution.sampler import Sampler
from bnn_equiv.sampling.driver import Driver
from tests.helpers import TINY, make_problem, run_python

FULL = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9663676416 bytes."
RUN = TINY | {"precision": "float64", "datasets": 10}


@pytest.fixture(scope="module")
def undisturbed():
    return bnn_equiv.compare(**RUN).records


@pytest.mark.thorough
def test_four_devices_give_the_records_of_one(undisturbed):
    printed = run_python(
        "import json, jax\n"
        "jax.config.update('jax_num_cpu_devices', 4)\n"
        "import bnn_equiv\n"
        "from bnn_equiv.sampling.driver import Batch\n"
        "shares, collect = set(), Batch.collect\n"
        "def watch(batch):\n"
        "    shards = batch.chains.state.position.addressable_shards\n"
        "    shares.update((shard.device.id, len(shard.data)) for shard in shards)\n"
        "    return collect(batch)\n"
        "Batch.collect = watch\n"
        f"result = bnn_equiv.compare(**{RUN}, device='cpu', batch_size=3)\n"
        "print(json.dumps([sorted(shares), result.records.astype(float).values.tolist()]))"
    )
    shares, records = json.loads(printed)
    assert shares == [[0, 3], [1, 3], [2, 3], [3, 3]]
    np.testing.assert_allclose(records, undisturbed.astype(float), rtol=1e-6, atol=1e-8)


@pytest.mark.thorough
def test_batches_are_halved_until_they_fit_and_no_record_changes(monkeypatch, undisturbed):
    sample_to, sizes = Driver.sample_to, []

    def cramped(driver, shared, cases, *rest):
        sizes.append(len(cases.t))
        if len(sizes) > 20 and len(cases.t) > 16:
            raise jax.errors.JaxRuntimeError(FULL)
        return sample_to(driver, shared, cases, *rest)

    monkeypatch.setattr(Driver, "sample_to", cramped)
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
        resources = allocate(resolve(None, {"d": 64}), make_problem(d=64))
        each = resources.costs.case_bytes(resources.kernel.copies, 4)
        assert min(free) / 2 < resources.batching.size / len(free) * each < min(free)
        return resources.batching.size

    assert size(10**8, 10**9, 10**9) == 3 * size(10**8)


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
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_real_programs_lower_with_full_precision_and_no_host_callback(name, platform):
    sampler = Sampler(
        *set_up(resolve(None, {"d": 4, "p": 3, "n": 5} | PROGRAMS[name], ErrorConfig))
    )
    for program, arguments in sampler.executor.calls().values():
        text = jax.export.export(program, platforms=[platform])(*arguments).mlir_module()
        products = [
            line for line in text.splitlines() if "dot_general" in line and " = stablehlo" in line
        ]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
        assert not re.search(r"@\w*(callback|lapack)|stablehlo\.(send|recv|infeed|outfeed)", text)
