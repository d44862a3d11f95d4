"""Batches that hold several schedules."""

from collections import Counter

import numpy as np
import pytest

from bnn_equiv.sampling.schedule import MOVE, PackedBatch, Schedule, Temperatures, pack


def random_schedule(rng):
    steps, warmup, draws = map(int, rng.integers(1, 9, 3))
    way = rng.choice(["annealed_burn_in", "forward", "reverse", "tempered"])
    value = int(rng.integers(5)) if way == "annealed_burn_in" else Temperatures((2, 3), (1, 4), 1.5)
    return Schedule(steps, warmup, draws, **{str(way): value})


@pytest.mark.parametrize("seed", range(20))
def test_every_case_gets_a_row_and_mixing_leaves_less_than_one_batch_of_padding(seed):
    rng = np.random.default_rng(seed)
    cases = {random_schedule(rng): int(rng.integers(1, 40)) for _ in range(6)}
    size = int(rng.integers(1, 30))
    for mix in True, False:
        batches, rows = pack(cases, size, mix=mix), Counter()
        for batch in batches:
            assert sum(batch.counts) == size
            rows.update(dict(zip(batch.schedules, batch.counts, strict=True)))
        assert all(rows[schedule] >= count for schedule, count in cases.items())
        counts = [sum(cases.values())] if mix else cases.values()
        assert len(batches) == sum(-(-count // size) for count in counts)


@pytest.mark.parametrize("seed", range(10))
def test_each_column_idles_and_then_follows_its_own_schedule_to_the_common_end(seed):
    rng = np.random.default_rng(seed)
    packed = PackedBatch(tuple(random_schedule(rng) for _ in range(4)), (1, 1, 1, 1))
    cut = int(rng.integers(packed.transitions))
    table = np.concatenate([packed.table(0, cut), packed.table(cut, packed.transitions)])
    for column, schedule in zip(table.T, packed.schedules, strict=True):
        idle, own = np.split(column, [packed.transitions - schedule.transitions])
        numbers = np.arange(schedule.transitions)
        assert not idle["steps"].any()
        assert (idle["draw"] < 0).all()
        np.testing.assert_array_equal(own["number"], numbers)
        for name in MOVE.names:
            np.testing.assert_array_equal(own[name], schedule.moves(numbers)[name])


def test_a_batch_waits_for_its_longest_trajectory():
    packed = PackedBatch((Schedule(2, 3, 7), Schedule(5, 1, 3)), (1, 1))
    assert (packed.transitions, packed.all_steps, packed.draws) == (10, 6 * 2 + 4 * 5, 7)
