"""Time as integer nanoseconds, and samples looked up by their capture time."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

SECOND_NS = 1_000_000_000


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


class TickPeriod:
    """Selects the first tick that runs in each period, so that missed ticks skip no heartbeat."""

    def __init__(self, period_ticks: int) -> None:
        self._period_ticks = period_ticks
        self._last_index: int | None = None

    def is_due(self, tick: int) -> bool:
        last_index, self._last_index = self._last_index, tick // self._period_ticks
        return self._last_index != last_index


@dataclass(frozen=True)
class Clock:
    """A monotonic clock that equals the wall clock at the start of a run.

    All processes of a run share one offset, so their stamps compare exactly.
    """

    offset_ns: int = field(default_factory=lambda: time.time_ns() - time.monotonic_ns())

    def now_ns(self) -> int:
        return time.monotonic_ns() + self.offset_ns


T = TypeVar("T")


@dataclass(frozen=True)
class Stamped(Generic[T]):
    stamp_ns: int
    value: T


class TimestampedBuffer(Generic[T]):
    """The last `history` samples of one source, in order of capture time."""

    def __init__(self, history: int = 256) -> None:
        self._samples: deque[Stamped[T]] = deque(maxlen=history)

    def append(self, stamp_ns: int, value: T) -> None:
        """Add a sample, unless `stamp_ns` is not after the newest sample's."""
        if not self.has_reached(stamp_ns):
            self._samples.append(Stamped(stamp_ns, value))

    def has_reached(self, stamp_ns: int) -> bool:
        """Return whether every sample captured up to `stamp_ns` has arrived."""
        return bool(self._samples) and self._samples[-1].stamp_ns >= stamp_ns

    def get_latest(self, stamp_ns: int) -> Stamped[T] | None:
        """Return the newest sample captured at or before `stamp_ns`."""
        return next((s for s in reversed(self._samples) if s.stamp_ns <= stamp_ns), None)
