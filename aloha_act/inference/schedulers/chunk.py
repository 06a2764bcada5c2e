"""Open-loop execution of whole chunks."""

from aloha_act.inference.schedulers.base import DelayForecast, Executor
from aloha_act.policies.chunk import Chunk
from aloha_act.robot.joints import Float64Array

# A delay is measured too short if the arms held meanwhile, so the previous one counts too.
FORECAST_WINDOW_SIZE = 2


class ChunkExecutor(Executor):
    """Sends each action on its own tick, and requests the next chunk in time to leave no gap."""

    def __init__(self, first_tick: int) -> None:
        super().__init__(first_tick)
        self._chunk: Chunk | None = None
        self._next_request_tick: int | None = first_tick  # None while a request is pending
        self._forecast = DelayForecast(FORECAST_WINDOW_SIZE, discard_warm_up=False)

    def should_request_chunk(self, tick: int) -> bool:
        if self._next_request_tick is None or tick < self._next_request_tick:
            return False
        self._next_request_tick = None
        return True

    def add_chunk(self, chunk: Chunk, arrival_tick: int) -> None:
        self._forecast.add_delay(arrival_tick - chunk.tick)
        self._chunk, self._next_request_tick = chunk, chunk.end - self._forecast.delay_ticks

    def _select_action(self, tick: int) -> Float64Array | None:
        chunk = self._chunk
        return chunk.actions[tick - chunk.tick] if chunk and tick < chunk.end else None
