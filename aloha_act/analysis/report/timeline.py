"""The plotted series and the list of events, at a size that does not grow with the bag."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aloha_act.analysis.report.anomalies import Cause, Measurement
from aloha_act.analysis.report.series import encode_series
from aloha_act.analysis.report.ticks import Tick
from aloha_act.common.clock import SECOND_NS
from aloha_act.protocol.status import (
    Metrics,
)
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.faults import Fault
from aloha_act.robot.modes import Mode, ModeStatus

MAX_COLUMNS = 12_000  # four minutes at 50 Hz; beyond that a column spans several
MAX_EVENTS = 500
MAX_TEXT_LENGTH = 300  # characters of any one text from the bag
SIGNALS = {Cause.LATE: "delay", Cause.CLAMPING: "clamp", Cause.TRACKING: "tracking"}

Series = NDArray[np.float32]


class Timeline:
    def __init__(self, description: RobotDescription, first_tick: int, tick_count: int) -> None:
        self.description = description
        self.first_tick, self.tick_count = first_tick, tick_count
        self.events: list[dict[str, Any]] = []
        self.metrics: dict[str, Metrics] = {}  # the last diagnostics, by their source
        self.mode_ticks: defaultdict[Mode, int] = defaultdict(int)
        self._stride = -(-tick_count // MAX_COLUMNS)
        self._column_count = -(-tick_count // self._stride)
        self._joints = {
            name: self._create_series(description.state_size)
            for name in ("measured", "asked", "applied")
        }
        self._signals = {name: self._create_series() for name in SIGNALS.values()}
        self._ages: defaultdict[str, Series] = defaultdict(self._create_series)
        self._status: ModeStatus | None = None
        self._faults: dict[str, Fault | None] = {}

    def to_seconds(self, tick: int) -> float:
        """Return the time of `tick` from the bag's first tick."""
        return max(tick - self.first_tick, 0) / self.description.rate_hz

    def add_tick(self, tick: Tick, measurements: dict[Cause, Measurement]) -> None:
        """Add `tick` to its column, which shows the last joints and each signal's maximum."""
        column = min((tick.index - self.first_tick) // self._stride, self._column_count - 1)
        tables = tick.measured, tick.requested, tick.applied
        for series, joints in zip(self._joints.values(), tables, strict=True):
            if np.isfinite(joints).all():
                series[:, column] = joints
        for cause, name in SIGNALS.items():
            if cause in measurements:
                _update_maximum(self._signals[name], column, measurements[cause].amount)
        ages = {sensor: tick.get_age_ns(sensor) for sensor in tick.capture_stamps}
        if step := tick.step:
            used_ages = {f"camera {c}": step.stamp_ns - ns for c, ns in step.frames.items()}
            ages |= {sensor: age for sensor, age in used_ages.items() if sensor in ages}
        for sensor, age_ns in ages.items():
            _update_maximum(self._ages[sensor], column, age_ns / SECOND_NS)
        self.mode_ticks[tick.mode] += 1
        self._add_events(tick)

    def to_json(self) -> dict[str, Any]:
        """Return the viewer's data. A series is base64 of little-endian float32, joint by joint."""
        return {
            "start": self.first_tick / self.description.rate_hz,
            "duration": self.tick_count / self.description.rate_hz,
            "step": self._stride / self.description.rate_hz,
            "jointNames": self.description.joint_names,
            "joints": {name: encode_series(series) for name, series in self._joints.items()},
            "signals": {name: encode_series(series) for name, series in self._signals.items()},
            "ages": {name: encode_series(series) for name, series in sorted(self._ages.items())},
            "events": self.events,
        }

    def _create_series(self, *rows: int) -> Series:
        return np.full((*rows, self._column_count), np.nan, np.float32)

    def _add_events(self, tick: Tick) -> None:
        if tick.status and tick.status != self._status:
            if tick.mode is Mode.HOMING and self.mode_ticks.keys() == {Mode.IDLE, Mode.HOMING}:
                self._discard_startup_events(tick)
            self._status = tick.status
            checkpoint = tick.policy.checkpoint if tick.policy and tick.mode is Mode.POLICY else ""
            self._add_event(tick, "mode", tick.mode.value, checkpoint or tick.status.reason)
        for status in tick.diagnostics:
            self.metrics[status.name] = status.metrics
            if status.fault and str(status.fault) != str(self._faults.get(status.name)):
                self._add_event(tick, "trouble", status.name, str(status.fault))
            self._faults[status.name] = status.fault

    def _discard_startup_events(self, tick: Tick) -> None:
        """Drop the faults that nodes reported while they waited for each other to start."""
        if self.mode_ticks[tick.mode] == 1:
            self.events = [{"time": 0, "kind": "mode", "name": Mode.IDLE.value, "text": ""}]

    def _add_event(self, tick: Tick, kind: str, name: str, text: str) -> None:
        # Each kind has its own limit, so that a flapping device cannot displace the modes.
        if sum(event["kind"] == kind for event in self.events) < MAX_EVENTS:
            time = self.to_seconds(tick.index)
            self.events.append(
                {
                    "time": time,
                    "kind": kind,
                    "name": name[:MAX_TEXT_LENGTH],
                    "text": text[:MAX_TEXT_LENGTH],
                }
            )


def _update_maximum(series: Series, column: int, value: float) -> None:
    if not series[column] >= value:  # NaN too
        series[column] = value
