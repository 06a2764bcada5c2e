"""The executors, called as the live node calls them: each tick yields the next tick's command."""

from itertools import chain, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aloha_act.inference.runner import Rollout
from aloha_act.inference.schedulers.base import DelayForecast
from aloha_act.inference.schedulers.config import SchedulerConfig, select_scheduler_config
from aloha_act.policies.chunk import Chunk
from aloha_act.robot.description import ALOHA_DESCRIPTION

FIRST_TICK = 1000


class ScheduledRun:
    """The policy counts up from the current command, so correct transitions give 0, 1, 2..."""

    def __init__(
        self, method, delays, ticks, chunk_size=50, horizon=None, lead=1, skipped_ticks=()
    ):
        self.rollout = rollout = Rollout(
            ALOHA_DESCRIPTION, SchedulerConfig(method, horizon), FIRST_TICK, seed=0
        )
        self.requests, self.sent = {}, {}
        delays, in_flight, due_tick = chain(delays, repeat(delays[-1])), None, None
        for tick in (t for t in range(ticks) if t not in skipped_ticks):
            if in_flight and tick + lead >= due_tick:
                assert rollout.add_chunk(in_flight, FIRST_TICK + tick + lead)
                in_flight = None
            if request := rollout.create_request(FIRST_TICK + tick, lambda: None):
                assert in_flight is None
                self.requests[tick] = request
                start = max((v for t, v in self.sent.items() if t < tick), default=-1) + 1
                in_flight = Chunk(
                    FIRST_TICK + tick, start + np.arange(chunk_size)[:, None] + np.zeros(14)
                )
                due_tick = tick + next(delays)
                if due_tick == tick:
                    rollout.add_chunk(in_flight, FIRST_TICK + tick)
                    in_flight = None
            assert not rollout.detect_fault(FIRST_TICK + tick)
            if (command := rollout.get_action(FIRST_TICK + tick + lead)) is not None:
                self.sent[tick + lead] = command[0]

    @property
    def steps(self):
        return np.diff(list(self.sent.values())).tolist()

    @property
    def prefixes(self):
        return [request.prefix for request in self.requests.values()][1:]


def test_delays_of_4_7_and_5_freeze_7_rows_and_leave_rows_7_to_24_soft():
    run = ScheduledRun("rtc", [12, 4, 7, 5], 130)
    assert list(run.requests) == [0, 37, 62, 87, 112]  # the first chunk starts on tick 12
    last = run.requests[112].prefix
    assert last.delay_ticks == 7
    assert last.actions[:, 0].tolist() == list(range(100, 125))
    assert run.requests[0].prefix is None
    assert run.rollout.overrun_count == 1  # the 7, when 4 was forecast


def test_the_forecast_discards_the_warm_up_at_once_and_a_spike_after_ten_chunks():
    forecast, forecasts = DelayForecast(window_size=10, discard_warm_up=True), []
    for delay in [40, 3, 20, *[4] * 10]:
        forecast.add_delay(delay)
        forecasts.append(forecast.delay_ticks)
    assert forecasts == [40, 3, *[20] * 10, 4]


def test_the_forecast_can_keep_the_warm_up():
    forecast, forecasts = DelayForecast(window_size=2, discard_warm_up=False), []
    for delay in [40, 3, 5, 4, 4]:
        forecast.add_delay(delay)
        forecasts.append(forecast.delay_ticks)
    assert forecasts == [40, 40, 5, 5, 4]


def test_a_slow_first_chunk_skips_no_row():
    run = ScheduledRun("rtc", [21, 3], 60, chunk_size=30)
    assert next(iter(run.sent.items())) == (21, 0)
    assert set(run.steps) == {1}


@given(
    st.sampled_from(["rtc", "hard-mask", "naive", "sync"]),
    st.lists(st.integers(2, 70), min_size=1, max_size=8),
    st.integers(2, 50),
    st.none() | st.integers(1, 60),
    st.sampled_from([0, 1]),
)
def test_however_late_chunks_arrive_no_action_is_skipped_or_repeated(
    method, delays, chunk_size, horizon, lead
):
    run = ScheduledRun(method, delays, 200, chunk_size, horizon, lead)
    assert set(run.steps) <= {0, 1} and max(run.sent.values()) > 0
    for prefix in filter(None, run.prefixes):
        assert prefix.delay_ticks <= min(len(prefix.actions), chunk_size // 2)


@pytest.mark.parametrize(
    ("delay", "horizon", "d", "s"),
    [(7, 10, 7, 10), (15, 10, 15, 15), (15, 45, 15, 35), (25, None, 25, 25), (0, None, 0, 25)],
)
def test_the_execution_horizon_lies_between_d_and_h_minus_d(delay, horizon, d, s):
    run = ScheduledRun("rtc", [delay], 200, horizon=horizon, lead=0)
    assert set(np.diff(list(run.requests)[1:])) == {s}
    assert {(p.delay_ticks, len(p.actions)) for p in run.prefixes} == {(d, 50 - s)}
    assert set(run.steps) == {1} and run.rollout.overrun_count == 0


def test_a_delay_over_half_a_chunk_is_an_overrun_and_a_pause():
    run = ScheduledRun("rtc", [30], 120, lead=0)
    assert run.prefixes[0].delay_ticks == 25
    assert run.steps[:56] == [1] * 49 + [0] * 5 + [1] * 2
    assert run.rollout.overrun_count == 2


def test_the_baselines_differ_from_rtc_only_in_their_prefix():
    rtc, hard, naive = (ScheduledRun(method, [6], 120) for method in ("rtc", "hard-mask", "naive"))
    assert rtc.sent == hard.sent == naive.sent
    assert naive.prefixes == [None] * 4
    for full_prefix, hard_prefix in zip(rtc.prefixes, hard.prefixes, strict=True):
        assert hard_prefix.delay_ticks == 6 and np.array_equal(
            hard_prefix.actions, full_prefix.actions[:6]
        )


def test_with_no_delay_the_baselines_are_identical():
    for method in ("hard-mask", "naive", "sync"):
        run = ScheduledRun(method, [0], 80, lead=0)
        assert list(run.requests) == [0, 25, 50, 75] and run.prefixes == [None] * 3
        assert set(run.steps) == {1}


def test_synchronous_chunks_wait_and_play_from_their_first_row():
    run = ScheduledRun("sync", [15], 95, lead=0)
    assert list(run.requests) == [0, 40, 80] and run.prefixes == [None, None]
    assert list(run.sent.values())[:42] == [*range(25), *[24] * 15, 25, 26]
    assert run.rollout.overrun_count == 0


def test_ticks_without_a_command_consume_no_actions():
    assert set(ScheduledRun("rtc", [6], 120, skipped_ticks={10, 11, 12, 36, 37}).steps) == {1}


def test_a_chunk_requested_before_a_reset_is_dropped():
    rollout = Rollout(ALOHA_DESCRIPTION, SchedulerConfig("rtc"), FIRST_TICK, seed=0)
    rollout.create_request(FIRST_TICK + 1, lambda: None)
    for tick in (
        FIRST_TICK - 3,
        FIRST_TICK,
    ):  # the last rollout may be notified of its end a tick late
        assert not rollout.add_chunk(Chunk(tick, np.ones((50, 14))), FIRST_TICK + 2)
    assert rollout.get_action(FIRST_TICK + 2) is None


def test_noise_is_determined_by_the_rollout_and_the_tick():
    def get_seeds(first_tick, seed):
        rollout = Rollout(ALOHA_DESCRIPTION, SchedulerConfig("ensemble"), first_tick, seed)
        return [rollout.create_request(first_tick + n, lambda: None).seed for n in range(50)]

    assert get_seeds(1, 7) == get_seeds(91_000_000_000, 7)
    assert len({*get_seeds(1, 7), *get_seeds(1, 8)}) == 100


def test_flow_policies_get_rtc_and_act_the_ensemble():
    assert [select_scheduler_config(flow).executor for flow in (True, False)] == ["rtc", "ensemble"]
