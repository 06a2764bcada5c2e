"""The executor interface, and the delay forecast that executors plan their requests with."""

from abc import ABC, abstractmethod
from collections import deque

from aloha_act.policies.chunk import Chunk, Prefix
from aloha_act.robot.joints import Float64Array


class Executor(ABC):
    """Decides when to request a chunk and which action to send. An instance serves one rollout."""

    def __init__(self, first_tick: int) -> None:
        self.overrun_count = 0  # chunks that arrived later than forecast
        self._first_tick = first_tick
        self._last_command: Float64Array | None = None

    @abstractmethod
    def should_request_chunk(self, tick: int) -> bool:
        """Return whether to infer on the observation of `tick`. If True, the caller must do so."""

    def get_prefix(self) -> Prefix | None:
        """Return the actions that the chunk just requested must be consistent with, if any."""
        return None

    def is_expected(self, chunk: Chunk) -> bool:
        """Return whether `chunk` is the response to a request of this rollout."""
        return chunk.tick >= self._first_tick

    def is_late(self, chunk: Chunk, arrival_tick: int) -> bool:
        """Return whether every action of `chunk` has expired by `arrival_tick`."""
        return arrival_tick >= chunk.end

    @abstractmethod
    def add_chunk(self, chunk: Chunk, arrival_tick: int) -> None:
        """Schedule an expected chunk. `arrival_tick` is the first tick that it can command."""

    def get_action(self, tick: int) -> Float64Array | None:
        """Return the action for `tick`, or else the last one. Return None before the first."""
        if (action := self._select_action(tick)) is not None:
            self._last_command = action
        return self._last_command

    @abstractmethod
    def _select_action(self, tick: int) -> Float64Array | None:
        """Return the action for `tick`, or None if no chunk covers it."""


class DelayForecast:
    """Forecasts the inference delay as the maximum of the last `window_size` delays.

    With `discard_warm_up`, the first delay counts only until there is a second.
    """

    def __init__(self, window_size: int, discard_warm_up: bool) -> None:
        self._delays: deque[int] = deque(maxlen=window_size)
        self._discard_warm_up = discard_warm_up

    def add_delay(self, delay_ticks: int) -> None:
        if self._discard_warm_up and self._delays:
            self._delays.clear()
            self._discard_warm_up = False
        self._delays.append(delay_ticks)

    @property
    def delay_ticks(self) -> int:
        return max(self._delays, default=0)
