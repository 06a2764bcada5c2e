"""ACT's temporal ensemble (arXiv 2304.13705, Algorithm 2), for chunks that may arrive late."""

import numpy as np

from aloha_act.inference.schedulers.base import Executor
from aloha_act.policies.chunk import Chunk
from aloha_act.robot.joints import Float64Array


class TemporalEnsemble:
    """The weighted mean of all predictions for a tick, in which the oldest has the most weight.

    A chunk observed n ticks after another has exp(-decay n) times its weight. With a chunk on
    every tick that is the paper's exp(-m i), and `decay` keeps its meaning with fewer chunks.
    """

    def __init__(self, decay: float = 0.01) -> None:
        self._decay = decay
        self._origin_tick: int | None = None  # of the first chunk
        self._first_tick = 0  # of `_mean` and `_log_weight`
        self._mean: Float64Array = np.empty((0, 0))  # (tick_count, action_size), a running mean
        self._log_weight: Float64Array = np.empty(0)

    def add_chunk(self, chunk: Chunk, arrival_tick: int, fade_ticks: int = 1) -> None:
        """Add the actions of `chunk` from `arrival_tick` on to the mean.

        Their weight ramps up and down over `fade_ticks`. When chunks are few, each has a large
        fraction of the weight, and would otherwise cause a step in the command.
        """
        if self._origin_tick is None:
            self._origin_tick = chunk.tick
        actions = chunk.actions[arrival_tick - chunk.tick :]
        steps = np.arange(1, len(actions) + 1)
        fade = np.minimum(np.minimum(steps, steps[::-1]) / fade_ticks, 1)
        log_weight = np.log(fade) - self._decay * (chunk.tick - self._origin_tick)

        mean = np.array(actions, float)
        remaining = slice(arrival_tick - self._first_tick, None)
        if overlap := len(self._log_weight[remaining]):
            log_total = np.logaddexp(self._log_weight[remaining], log_weight[:overlap])
            fraction = np.exp(log_weight[:overlap] - log_total)[:, None]
            mean[:overlap] = (1 - fraction) * self._mean[remaining] + fraction * actions[:overlap]
            log_weight[:overlap] = log_total
        self._first_tick, self._mean, self._log_weight = arrival_tick, mean, log_weight

    def get_action(self, tick: int) -> Float64Array | None:
        """Return the mean for `tick`, or None if no chunk covers it."""
        index = tick - self._first_tick
        return self._mean[index] if 0 <= index < len(self._mean) else None


class EnsembleExecutor(Executor):
    """Requests a chunk on every tick, and sends the temporal ensemble of those that arrive."""

    def __init__(self, first_tick: int) -> None:
        super().__init__(first_tick)
        self._ensemble = TemporalEnsemble()
        self._last_arrival_tick = first_tick

    def should_request_chunk(self, tick: int) -> bool:
        return True

    def add_chunk(self, chunk: Chunk, arrival_tick: int) -> None:
        fade_ticks = max(1, arrival_tick - self._last_arrival_tick)
        self._ensemble.add_chunk(chunk, arrival_tick, fade_ticks)
        self._last_arrival_tick = arrival_tick

    def _select_action(self, tick: int) -> Float64Array | None:
        return self._ensemble.get_action(tick)
