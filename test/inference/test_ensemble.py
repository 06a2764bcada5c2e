import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aloha_act.inference.schedulers.chunk import ChunkExecutor
from aloha_act.inference.schedulers.ensemble import EnsembleExecutor, TemporalEnsemble
from aloha_act.policies.chunk import Chunk

LATE_IN_2027 = 91_000_000_000  # ticks


def create_constant_chunk(tick, value, horizon=100):
    return Chunk(tick, np.full((horizon, 14), float(value)))


@given(st.integers(1, 30), st.integers(1, 70), st.integers(0, 2**32 - 1))
def test_with_a_chunk_on_every_tick_it_is_the_papers_algorithm_2(horizon, ticks, seed):
    chunks = np.random.default_rng(seed).integers(-2, 3, (ticks, horizon, 14)).astype(float)
    buffers = [[] for _ in range(ticks + horizon)]
    executor = EnsembleExecutor(LATE_IN_2027)
    for t, chunk in enumerate(chunks):
        for row, action in enumerate(chunk):
            buffers[t + row].append(action)
        weights = [math.exp(-0.01 * i) for i in range(len(buffers[t]))]
        expected = sum(w * a for w, a in zip(weights, buffers[t], strict=True)) / sum(weights)
        executor.add_chunk(Chunk(LATE_IN_2027 + t, chunk), LATE_IN_2027 + t)
        assert executor.get_action(LATE_IN_2027 + t) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("decay", "ticks", "expected"),
    [(0.01, (0, 1, 2), 2.323339), (math.log(2), (0, 1, 2), 12 / 7), (0.01, (0, 10, 50), 2.084839)],
)
def test_the_oldest_prediction_weighs_most_by_its_age(decay, ticks, expected):
    ensemble = TemporalEnsemble(decay)
    for tick, value in zip(ticks, (1, 2, 4), strict=True):
        ensemble.add_chunk(create_constant_chunk(tick, value), arrival_tick=tick)
    assert ensemble.get_action(ticks[-1]) == pytest.approx(expected, abs=1e-6)


def test_rare_chunks_fade_in_and_out():
    ensemble = TemporalEnsemble(decay=0)
    ensemble.add_chunk(create_constant_chunk(0, 0, horizon=8), arrival_tick=0, fade_ticks=4)
    before = ensemble.get_action(3)[0]
    ensemble.add_chunk(create_constant_chunk(2, 1, horizon=8), arrival_tick=4, fade_ticks=4)
    after = [ensemble.get_action(tick)[0] for tick in range(4, 9)]
    assert [before, *after] == pytest.approx([0, 1 / 5, 2 / 5, 3 / 5, 3 / 4, 1])


@pytest.mark.parametrize("executor_class", [EnsembleExecutor, ChunkExecutor])
def test_with_no_current_chunk_the_last_command_is_repeated(executor_class):
    executor = executor_class(10)
    assert not executor.is_expected(create_constant_chunk(9, 5))  # observed before this rollout
    assert executor.get_action(10) is None
    executor.add_chunk(create_constant_chunk(10, 1, horizon=3), 11)
    assert executor.get_action(12)[0] == 1
    executor.add_chunk(create_constant_chunk(12, 7, horizon=3), 40)  # every action has expired
    assert executor.get_action(40)[0] == 1


@pytest.mark.parametrize(("delay", "expected"), [(0, [0, 10, 20, 30]), (3, [0, 7, 14, 21, 28])])
def test_plain_chunks_are_requested_just_in_time(delay, expected):
    executor, request_ticks = ChunkExecutor(0), []
    for tick in range(31):
        if executor.should_request_chunk(tick):
            request_ticks.append(tick)
        if tick == request_ticks[-1] + delay:
            executor.add_chunk(create_constant_chunk(request_ticks[-1], 0, horizon=10), tick)
    assert request_ticks == expected
