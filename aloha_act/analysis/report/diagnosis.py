"""Separates sustained anomalies from jitter, and the root cause from its effects."""

from dataclasses import dataclass, field, replace

from aloha_act.analysis.report.anomalies import Cause, Measurement
from aloha_act.analysis.report.ticks import Tick
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.modes import Mode

MIN_DURATIONS_S = {Cause.STALE: 0.2, Cause.LATE: 0.2, Cause.CLAMPING: 0.3, Cause.TRACKING: 0.3}
MAX_PAUSE_S = 0.1  # within one anomaly
FAULT_TICKS = 3  # an anomaly of this many ticks that ends in a fault is reported
MAX_EFFECT_DELAY_S = 1  # an anomaly that begins this soon after another may be its effect
# Inference waits for frames, and commands jump when they resume.
EFFECTS = {Cause.STALE: (Cause.LATE, Cause.CLAMPING), Cause.LATE: (Cause.CLAMPING,)}
MAX_ANOMALIES = 100


@dataclass
class Anomaly:
    """One interval in which a measurement was anomalous."""

    cause: Cause
    first_tick: int
    last_tick: int
    worst: Measurement
    min_ticks: int  # for it to be reported
    anomalous_ticks: int = 0
    is_decisive: bool = False
    is_mild: bool = True
    ended_in_fault: bool = False

    @property
    def is_reportable(self) -> bool:
        min_ticks = FAULT_TICKS if self.ended_in_fault else self.min_ticks
        return self.is_decisive or self.anomalous_ticks >= min_ticks

    @property
    def severity(self) -> tuple[bool, bool, int]:
        return not self.is_mild, self.ended_in_fault, self.last_tick - self.first_tick

    def format_text(self) -> str:
        subject, amount = self.worst.subject, self.worst.amount
        return {
            Cause.STALE: f"The newest sample from {subject} was up to {amount:.2f} s old",
            Cause.LATE: f"Commands lagged by up to {amount:.2f} s, waiting for {subject}",
            Cause.CLAMPING: f"The limits held {subject} up to {amount:.2f} rad from its command",
            Cause.TRACKING: f"{subject} stood up to {amount:.2f} rad from its setpoint",
        }[self.cause]


@dataclass
class Diagnosis:
    """Consumes ticks in order, and keeps the `MAX_ANOMALIES` most severe anomalies."""

    description: RobotDescription
    fault: tuple[int, str] | None = None  # the first: its tick and reason
    _closed: list[Anomaly] = field(default_factory=list)
    _open: dict[Cause, Anomaly] = field(default_factory=dict)
    _faulted: bool = False

    def add_tick(self, tick: Tick, measurements: dict[Cause, Measurement]) -> None:
        was_faulted, self._faulted = self._faulted, tick.mode is Mode.FAULT
        if self._faulted and was_faulted:
            return  # the arms hold, and what they do is no cause of anything
        for cause, measurement in measurements.items():
            if measurement.is_anomalous:
                self._extend_anomaly(cause, measurement, tick.index)
        if self._faulted:
            self.fault = self.fault or (tick.index, tick.status.reason if tick.status else "")
            for anomaly in self._open.values():
                anomaly.ended_in_fault |= (
                    tick.index - anomaly.last_tick <= self.description.to_ticks(MAX_PAUSE_S)
                )

    @property
    def anomalies(self) -> list[Anomaly]:
        anomalies = [
            *self._closed,
            *(anomaly for anomaly in self._open.values() if anomaly.is_reportable),
        ]
        return sorted(anomalies, key=lambda anomaly: anomaly.first_tick)

    @property
    def root_cause(self) -> Anomaly | None:
        """The first cause in the chain that led to a fault, or else to the longest anomaly."""
        anomalies = self.anomalies
        root_cause = max(anomalies, key=lambda anomaly: anomaly.severity, default=None)
        while root_cause and (
            earlier := [other for other in anomalies if self._is_cause(other, root_cause)]
        ):
            root_cause = earlier[0]
        return root_cause

    def _extend_anomaly(self, cause: Cause, measurement: Measurement, tick_index: int) -> None:
        if cause in self._open and measurement.first_tick - self._open[
            cause
        ].last_tick > self.description.to_ticks(MAX_PAUSE_S):
            self._close_anomaly(self._open.pop(cause))
        min_ticks = self.description.to_ticks(MIN_DURATIONS_S[cause])
        anomaly = self._open.setdefault(
            cause, Anomaly(cause, measurement.first_tick, tick_index, measurement, min_ticks)
        )
        anomaly.first_tick, anomaly.last_tick = (
            min(anomaly.first_tick, measurement.first_tick),
            tick_index,
        )
        anomaly.is_mild &= measurement.is_mild
        anomaly.anomalous_ticks += 1
        anomaly.is_decisive |= measurement.is_decisive
        measurement = replace(measurement, amount=max(measurement.amount, measurement.peak))
        anomaly.worst = max(anomaly.worst, measurement, key=lambda item: item.amount)

    def _close_anomaly(self, anomaly: Anomaly) -> None:
        if anomaly.is_reportable:
            self._closed.append(anomaly)
        if len(self._closed) > MAX_ANOMALIES:
            self._closed.remove(min(self._closed, key=lambda item: item.severity))

    def _is_cause(self, earlier: Anomaly, later: Anomaly) -> bool:
        last_effect_tick = earlier.last_tick + self.description.to_ticks(MAX_EFFECT_DELAY_S)
        return (
            later.cause in EFFECTS.get(earlier.cause, ())
            and not earlier.is_mild
            and earlier.first_tick <= later.first_tick <= last_effect_tick
        )
