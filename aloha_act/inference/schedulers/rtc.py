"""Real-Time Chunking's schedule (arXiv 2506.07339, Algorithm 1), and the paper's baselines.

A chunk has H actions. The next is requested when s of them have been sent, and arrives d ticks
later.
"""

import numpy as np

from aloha_act.common.choices import RtcMethod
from aloha_act.inference.schedulers.base import DelayForecast, Executor
from aloha_act.policies.chunk import Chunk, Prefix
from aloha_act.robot.joints import Float64Array

FORECAST_WINDOW_SIZE = 10  # chunks


class RtcExecutor(Executor):
    """Advances through a chunk by the actions that it has sent, not by the elapsed ticks.

    After the arms have held, they therefore resume from where they stopped.
    """

    def __init__(self, first_tick: int, method: RtcMethod, min_horizon: int | None = None) -> None:
        """`min_horizon` is the minimum of s, by default H / 2."""
        super().__init__(first_tick)
        self._method, self._min_horizon = method, min_horizon
        self._forecast = DelayForecast(FORECAST_WINDOW_SIZE, discard_warm_up=True)
        self._actions: Float64Array = np.empty((0, 0))  # of the current chunk
        self._sent_count = 0  # of those actions
        self._last_sent_tick: int | None = None
        self._horizon = self._delay_ticks = 0  # s and d for the next chunk
        self._request_tick: int | None = None  # while a request is pending
        self._request_index = 0  # of the action at that tick

    def should_request_chunk(self, tick: int) -> bool:
        # Live, the action of `tick` has been sent already.
        index = self._sent_count - (self._last_sent_tick == tick)
        if self._request_tick is not None or index < self._horizon:
            return False
        self._request_tick, self._request_index = tick, index
        return True

    def get_prefix(self) -> Prefix | None:
        length = {"rtc": len(self._actions), "hard-mask": self._delay_ticks}.get(self._method, 0)
        overlap = self._actions[self._request_index :][:length]
        return Prefix(overlap, min(self._delay_ticks, len(overlap))) if len(overlap) else None

    def is_expected(self, chunk: Chunk) -> bool:
        return chunk.tick == self._request_tick

    def is_late(self, chunk: Chunk, arrival_tick: int) -> bool:
        return False  # actions that have not been sent do not expire

    def add_chunk(self, chunk: Chunk, arrival_tick: int) -> None:
        delay_ticks, chunk_size = arrival_tick - chunk.tick, len(chunk.actions)
        has_overlap = self._request_index < len(self._actions)
        self.overrun_count += has_overlap and delay_ticks > self._delay_ticks
        self._forecast.add_delay(delay_ticks)
        self._actions, self._request_tick = chunk.actions, None
        self._sent_count -= self._request_index

        min_horizon = self._min_horizon or max(chunk_size // 2, 1)
        if self._method == "sync":
            self._actions = self._actions[:min_horizon]
            self._horizon = len(self._actions)
        else:  # d <= s <= H - d
            self._delay_ticks = min(self._forecast.delay_ticks, chunk_size // 2)
            self._horizon = min(max(self._delay_ticks, min_horizon), chunk_size - self._delay_ticks)

    def _select_action(self, tick: int) -> Float64Array | None:
        if self._sent_count >= len(self._actions):
            return None
        action: Float64Array = self._actions[self._sent_count]
        self._sent_count, self._last_sent_tick = self._sent_count + 1, tick
        return action
