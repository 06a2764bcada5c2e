"""Measures each tick for stale sensors, late inference, clamping and poor tracking."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import get_args

import numpy as np

from aloha_act.analysis.report.ticks import FOLLOWERS, Tick
from aloha_act.common.choices import RtcMethod
from aloha_act.common.clock import SECOND_NS
from aloha_act.control.policy_commands import CLAMP_THRESHOLD_RAD
from aloha_act.inference.runner import LEAD_TICKS
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.modes import ACTIVE_MODES, Mode
from aloha_act.robot.rig import SafetySettings

MAX_DELAY_S = 0.5  # for any one chunk
SLOW_DELAY_S = 0.1  # for every chunk of a second or more, and at least this many chunks:
MIN_SLOW_CHUNK_COUNT = 3
MAX_LAG_S = 0.3  # a healthy arm is within the range of its setpoints over this time
MAX_TRACKING_ERROR_RAD = 0.15  # rad outside that range; sag and contact stay below it
MOVING_MODES = (*ACTIVE_MODES, Mode.HOMING, Mode.PARKING)


class Cause(Enum):
    STALE = "stale sensor"
    LATE = "late inference"
    CLAMPING = "clamping"
    TRACKING = "poor tracking"


@dataclass(frozen=True)
class Measurement:
    subject: str  # a sensor, a joint or the policy
    amount: float  # s for an age or a delay, rad for a joint
    is_anomalous: bool
    first_tick: int  # on which it began
    is_decisive: bool = False  # more than jitter, even if it happens once
    is_mild: bool = False  # the root cause only if there is no other
    peak: float = 0  # the largest amount since it began, where that was before it became anomalous


class AnomalyDetector:
    def __init__(
        self,
        description: RobotDescription,
        safety: SafetySettings,
        max_frame_ages: Mapping[str, float],
    ) -> None:
        self._description, self._safety, self._rate_hz = description, safety, description.rate_hz
        self._max_ages = {f"camera {camera}": age for camera, age in max_frame_ages.items()}
        self._requested: deque[Float64Array] = deque(
            maxlen=3
        )  # a command may be applied a tick late
        self._applied: deque[Float64Array] = deque(maxlen=description.to_ticks(MAX_LAG_S))
        self._rollout_start_ns: int | None = None
        self._observed_tick = self._last_step_tick = self._covered_until = 0
        self._slow_since = self._slow_chunk_count = self._peak_delay = 0

    def measure_tick(self, tick: Tick) -> dict[Cause, Measurement]:
        self._requested.append(tick.requested)
        self._applied.append(tick.applied)
        measurements = {
            Cause.STALE: self._measure_age(tick) if tick.mode in ACTIVE_MODES else None,
            Cause.LATE: self._measure_delay(tick) if tick.mode is Mode.POLICY else None,
            Cause.CLAMPING: self._measure_clamping(tick) if tick.mode in ACTIVE_MODES else None,
            Cause.TRACKING: self._measure_tracking(tick)
            if tick.mode in (*MOVING_MODES, Mode.FAULT)
            else None,
        }
        return {cause: measurement for cause, measurement in measurements.items() if measurement}

    def _measure_age(self, tick: Tick) -> Measurement | None:
        """Measure the sensor furthest over its age limit.

        In a rollout only the frames that the policy used count, whatever the bag received.
        """
        if tick.mode is Mode.POLICY:
            ages = {
                sensor: tick.get_age_ns(sensor)
                for sensor in tick.capture_stamps.keys() & {FOLLOWERS}
            }
            if step := tick.step:
                ages |= {f"camera {c}": step.stamp_ns - ns for c, ns in step.frames.items()}
        else:
            ages = {sensor: tick.get_age_ns(sensor) for sensor in tick.capture_stamps}
        if not ages:
            return None
        excess_ages = {
            sensor: age_ns / SECOND_NS - self._max_ages.get(sensor, self._safety.max_age)
            for sensor, age_ns in ages.items()
        }
        sensor = max(excess_ages, key=excess_ages.__getitem__)
        age, is_stale = ages[sensor] / SECOND_NS, excess_ages[sensor] > 0
        first_tick = tick.index - round(excess_ages[sensor] * self._rate_hz)
        is_timed_out = is_stale and age > self._safety.max_silence
        return Measurement(sensor, age, is_stale, first_tick, is_decisive=is_timed_out)

    def _measure_delay(self, tick: Tick) -> Measurement | None:
        """Measure an arrived chunk's delay, or the wait for a missing step or chunk."""
        now = tick.index
        if tick.status and tick.status.since_ns != self._rollout_start_ns:
            self._rollout_start_ns = tick.status.since_ns
            self._observed_tick = self._last_step_tick = now
            self._covered_until = now + self._get_max_delay(tick)
            self._slow_chunk_count = 0
        if tick.step or tick.capture_stamps.get(FOLLOWERS) != tick.stamp_ns:
            self._last_step_tick = now  # with no state to answer, the policy is not at fault
        arrived = [n for n in tick.step.arrived if n >= tick.step.first_tick] if tick.step else []
        if arrived:
            self._observed_tick = max(arrived)
            start = now if _uses_rtc_scheduler(tick) else self._observed_tick
            self._covered_until = start + max(tick.chunk_size, self._get_max_delay(tick))
            return self._measure_arrival(min(arrived), tick)
        if (step_age_s := (now - self._last_step_tick) / self._rate_hz) > self._safety.max_age:
            return Measurement("the policy node", step_age_s, True, self._last_step_tick)
        if now >= self._covered_until:
            # It counts from the chunk's end: a stale camera, which stops inference, comes first.
            wait_s = (now - self._observed_tick) / self._rate_hz
            return Measurement("the next chunk", wait_s, True, self._covered_until)
        return None

    def _measure_arrival(self, observed_tick: int, tick: Tick) -> Measurement:
        now = tick.index
        delay = now + LEAD_TICKS - observed_tick
        if self._slow_chunk_count == 0:
            self._slow_since, self._peak_delay = observed_tick, 0
        self._peak_delay = max(self._peak_delay, delay)
        is_slow = delay > self._description.to_ticks(SLOW_DELAY_S) and not _uses_rtc_scheduler(tick)
        self._slow_chunk_count = self._slow_chunk_count + 1 if is_slow else 0
        if delay > self._get_max_delay(tick):
            return Measurement(
                "inference", delay / self._rate_hz, True, observed_tick, is_decisive=True
            )
        is_sustained = (
            self._slow_chunk_count >= MIN_SLOW_CHUNK_COUNT
            and now - self._slow_since >= self._rate_hz
        )
        amount, peak = delay / self._rate_hz, self._peak_delay / self._rate_hz
        return Measurement(
            "inference",
            amount,
            is_sustained,
            self._slow_since,
            is_sustained,
            is_mild=True,
            peak=peak,
        )

    def _measure_clamping(self, tick: Tick) -> Measurement | None:
        if np.isnan(tick.requested - tick.applied).any():
            return None
        joint, deviation = self._find_worst_joint(
            _compute_range_distance(tick.applied, self._requested)
        )
        return Measurement(joint, deviation, deviation > CLAMP_THRESHOLD_RAD, tick.index)

    def _measure_tracking(self, tick: Tick) -> Measurement | None:
        if np.isnan(error := np.abs(tick.measured - tick.applied)).any():
            return None
        joint, deviation = self._find_worst_joint(
            _compute_range_distance(tick.measured, self._applied)
        )
        faulty_joint, worst = self._find_worst_joint(error)
        if is_fault := worst > self._safety.max_tracking_error:
            joint, deviation = faulty_joint, worst
        if tick.mode is Mode.FAULT and not is_fault:
            return None
        return Measurement(
            joint,
            deviation,
            is_fault or deviation > MAX_TRACKING_ERROR_RAD,
            tick.index,
            is_decisive=is_fault,
        )

    def _get_max_delay(self, tick: Tick) -> int:
        """Return the delay in ticks beyond which a chunk ends before the next one arrives."""
        max_delay = self._description.to_ticks(MAX_DELAY_S)
        return min(max_delay, tick.chunk_size // 2) if tick.chunk_size else max_delay

    def _find_worst_joint(self, errors: Float64Array) -> tuple[str, float]:
        errors = np.nan_to_num(errors, posinf=0)
        errors[self._description.gripper_indices] = 0  # grippers stall on what they hold
        return self._description.joint_names[errors.argmax()], float(errors.max())


def _uses_rtc_scheduler(tick: Tick) -> bool:
    """Return whether the executor expects slow inference, and plays a chunk from its arrival."""
    return tick.policy is not None and tick.policy.executor in get_args(RtcMethod)


def _compute_range_distance(joints: Float64Array, recent: deque[Float64Array]) -> Float64Array:
    """Return each joint's distance from the range of its `recent` values, which ignores lag."""
    values = np.array(recent)
    return np.abs(joints - np.clip(joints, np.fmin.reduce(values), np.fmax.reduce(values)))
