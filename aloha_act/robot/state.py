"""What an arm reports, what it is commanded, and what the rig observed on one tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from aloha_act.common.clock import Stamped, TimestampedBuffer, to_ns
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Float64Array

_OMITTED = np.empty(0)


@dataclass(frozen=True)
class ArmState:
    """Each array has one value per joint, of which the last is the calibrated gripper's.

    An array that is omitted is filled with zeros.
    """

    position: Float64Array  # rad
    velocity: Float64Array = field(default_factory=lambda: _OMITTED)  # rad/s
    effort: Float64Array = field(default_factory=lambda: _OMITTED)  # mA
    temperature: Float64Array = field(default_factory=lambda: _OMITTED)  # deg C; 0 where unknown
    fault: Fault | None = None  # as the driver reports it

    def __post_init__(self) -> None:
        for name in ("velocity", "effort", "temperature"):
            if getattr(self, name) is _OMITTED:
                object.__setattr__(self, name, np.zeros(self.position.shape))

    def detect_fault(self, max_temperature: float, joint_names: Sequence[str]) -> Fault | None:
        """Return the driver's fault, or one for a joint above `max_temperature` (deg C)."""
        index = int(self.temperature.argmax())
        if self.fault or (temperature := float(self.temperature[index])) <= max_temperature:
            return self.fault
        return Fault(FaultCode.HIGH_TEMPERATURE, joint=joint_names[index], value=temperature)


@dataclass(frozen=True)
class ArmCommand:
    """A joint whose torque is enabled holds its present position until it gets a `setpoint`."""

    arm_torque_enabled: bool
    gripper_torque_enabled: bool
    setpoint: Float64Array | None = None

    @property
    def torque(self) -> tuple[bool, bool]:
        return self.arm_torque_enabled, self.gripper_torque_enabled


Frame = Stamped[bytes]  # a JPEG


@dataclass(frozen=True)
class FollowerState:
    stamp_ns: int
    qpos: Float64Array  # (state_size,), as are qvel and effort
    qvel: Float64Array
    effort: Float64Array
    tick: int  # the control period that contains `stamp_ns`


@dataclass(frozen=True)
class Observation:
    state: FollowerState
    frames: dict[str, Frame]


class ObservationSynchronizer:
    """Buffers the cameras' frames, and matches them to follower states by capture time."""

    def __init__(self, max_frame_ages: Mapping[str, float]) -> None:
        """`max_frame_ages` names the cameras to observe, each with its age limit in s."""
        self.cameras: dict[str, TimestampedBuffer[bytes]] = {
            camera: TimestampedBuffer() for camera in max_frame_ages
        }
        self._max_ages_ns = {camera: to_ns(age) for camera, age in max_frame_ages.items()}

    def get_observation(self, state: FollowerState) -> Observation:
        """Return `state` with each camera's newest frame captured by `state.stamp_ns`."""
        frames = {name: buffer.get_latest(state.stamp_ns) for name, buffer in self.cameras.items()}
        return Observation(state, {name: frame for name, frame in frames.items() if frame})

    def find_stale_cameras(self, observation: Observation) -> list[str]:
        """Return the cameras whose frame is missing or older than their limit."""
        now_ns, frames = observation.state.stamp_ns, observation.frames
        return [
            camera
            for camera, max_age_ns in self._max_ages_ns.items()
            if camera not in frames or now_ns - frames[camera].stamp_ns > max_age_ns
        ]
