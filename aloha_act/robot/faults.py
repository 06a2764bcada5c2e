"""Typed faults. Logic reads a fault's code; its message and its advice are derived from it."""

from dataclasses import dataclass, replace
from enum import Enum


class FaultCode(Enum):
    """The values are stored in bags."""

    DEVICE_ERROR = "device_error"  # any cause that has no code of its own
    ARM_TIMEOUT = "arm_timeout"
    PORT_DISCONNECTED = "port_disconnected"
    BUS_TIMEOUT = "bus_timeout"
    SERVO_TIMEOUT = "servo_timeout"
    OVERLOAD = "overload"
    OVERHEATING = "overheating"
    ELECTRICAL_SHOCK = "electrical_shock"
    ENCODER_FAILURE = "encoder_failure"
    INPUT_VOLTAGE = "input_voltage"
    HARDWARE_ERROR = "hardware_error"  # a servo's alert, when its cause cannot be read
    TORQUE_LOST = "torque_lost"
    HIGH_TEMPERATURE = "high_temperature"
    TRACKING_ERROR = "tracking_error"
    COLLISION = "collision"
    START_POSE_NOT_REACHED = "start_pose_not_reached"
    REST_POSE_NOT_REACHED = "rest_pose_not_reached"
    INVALID_ACTION = "invalid_action"
    ACTION_JUMP = "action_jump"
    ACTION_CLAMPED = "action_clamped"
    CHUNK_LATE = "chunk_late"
    INFERENCE_TIMEOUT = "inference_timeout"
    POLICY_TIMEOUT = "policy_timeout"
    SERVER_ERROR = "server_error"
    CAMERA_STARTING = "camera_starting"
    CAMERA_ERROR = "camera_error"
    CAMERA_FROZEN = "camera_frozen"
    CAMERA_SLOW = "camera_slow"
    STALE_FRAME = "stale_frame"
    PEDAL_ERROR = "pedal_error"
    BAG_STARTING = "bag_starting"
    BAG_STOPPED = "bag_stopped"
    BRIDGE_TIMEOUT = "bridge_timeout"
    BRIDGE_STALL = "bridge_stall"
    MIDDLEWARE_TIMEOUT = "middleware_timeout"


@dataclass(frozen=True)
class Fault:
    """A condition that stops the arms or degrades a device.

    `device` is a name such as "left follower" or "camera top"; a driver leaves it to its caller.
    `value` is the measurement that the code's description shows. `detail` is text from a device, a
    library or a recording: it is shown in place of that description, and no logic reads it.
    """

    code: FaultCode
    device: str = ""
    joint: str = ""
    value: float = 0.0
    detail: str = ""

    def __str__(self) -> str:
        subject = f"{self.device} {self.joint}".strip()
        description = self.detail or _TEXTS[self.code][0].format(self.value)
        return f"{subject}: {description}" if subject else description

    @property
    def advice(self) -> str:
        return _TEXTS[self.code][1]

    def with_device(self, device: str) -> "Fault":
        """Return this fault attributed to `device`, unless it already names one."""
        return self if self.device else replace(self, device=device)


class DeviceError(Exception):
    """An arm or a camera is missing, lost or not as configured."""

    def __init__(self, message: str, code: FaultCode = FaultCode.DEVICE_ERROR) -> None:
        super().__init__(message)
        self.fault = Fault(code, detail=message)


_COOL_ADVICE = "Let the servo cool, and reduce the arm's load."
_REBOOT_ADVICE = "Support the arm and free the joint. Clearing the fault reboots the servo."
_OBSTACLE_ADVICE = "Look for a collision or too heavy a load."
_RESET_SCENE_ADVICE = "Home the arms, and set the scene as it was in the demonstrations."
_LATENCY_ADVICE = "Close other programs, or use a faster machine for inference."
_CAMERA_CABLE_ADVICE = "Check the camera's cable. It reconnects by itself."
_POWER_SUPPLY_ADVICE = "Check the arm's power supply and its plug."

# The description, with {} for `Fault.value`, and the advice.
_TEXTS: dict[FaultCode, tuple[str, str]] = {
    FaultCode.DEVICE_ERROR: (
        "device error",
        "The terminal says more. `aloha-act doctor` checks every device.",
    ),
    FaultCode.ARM_TIMEOUT: ("no recent joint state", "Check that arm's USB cable and power."),
    FaultCode.PORT_DISCONNECTED: ("port disconnected", "Plug the arm's USB cable back in."),
    FaultCode.BUS_TIMEOUT: ("no reply from any servo", "Check that the arm's power is on."),
    FaultCode.SERVO_TIMEOUT: ("no reply", "Check the cable that leads to that servo."),
    FaultCode.OVERLOAD: ("overload", _REBOOT_ADVICE),
    FaultCode.OVERHEATING: ("overheating", _COOL_ADVICE),
    FaultCode.ELECTRICAL_SHOCK: ("electrical shock", _REBOOT_ADVICE),
    FaultCode.ENCODER_FAILURE: ("encoder failure", _REBOOT_ADVICE),
    FaultCode.INPUT_VOLTAGE: ("input voltage out of range", _POWER_SUPPLY_ADVICE),
    FaultCode.HARDWARE_ERROR: ("hardware error, such as an overload", _REBOOT_ADVICE),
    FaultCode.TORQUE_LOST: ("lost torque", f"Support the arm. {_POWER_SUPPLY_ADVICE}"),
    FaultCode.HIGH_TEMPERATURE: ("too hot at {:.0f} C", _COOL_ADVICE),
    FaultCode.TRACKING_ERROR: ("{:.2f} rad from its setpoint", _OBSTACLE_ADVICE),
    FaultCode.COLLISION: (
        "stopped short of a collision",
        "Clear the fault, and move the arms apart by homing or by teleoperation.",
    ),
    FaultCode.START_POSE_NOT_REACHED: (
        "{:.2f} rad from the start pose after homing",
        _OBSTACLE_ADVICE,
    ),
    FaultCode.REST_POSE_NOT_REACHED: ("did not reach its rest pose", _OBSTACLE_ADVICE),
    FaultCode.INVALID_ACTION: ("the action is not finite", _RESET_SCENE_ADVICE),
    FaultCode.ACTION_JUMP: ("the action would jump {:.2f} rad", _RESET_SCENE_ADVICE),
    FaultCode.ACTION_CLAMPED: ("the limits clamped the action for a second", _RESET_SCENE_ADVICE),
    FaultCode.CHUNK_LATE: (
        "a chunk took {:.0f} ticks to arrive, longer than it lasts",
        _LATENCY_ADVICE,
    ),
    FaultCode.INFERENCE_TIMEOUT: ("inference has not returned in {:g} s", _LATENCY_ADVICE),
    FaultCode.POLICY_TIMEOUT: (
        "no recent command",
        "The policy node is loading or has died. Wait until the terminal shows that it runs.",
    ),
    FaultCode.SERVER_ERROR: (
        "server error",
        "Check the policy server and the network. It reconnects by itself.",
    ),
    FaultCode.CAMERA_STARTING: ("waiting for the first frame", "A camera takes a few seconds."),
    FaultCode.CAMERA_ERROR: ("camera error", _CAMERA_CABLE_ADVICE),
    FaultCode.CAMERA_FROZEN: ("frozen: no new frame", _CAMERA_CABLE_ADVICE),
    FaultCode.CAMERA_SLOW: (
        "slow: {:.0f} Hz",
        "Add light, or move the camera to a USB controller of its own.",
    ),
    FaultCode.STALE_FRAME: ("no recent frame", _CAMERA_CABLE_ADVICE),
    FaultCode.PEDAL_ERROR: (
        "pedal error",
        "Plug the pedal back in. Until then, use the keys or these buttons.",
    ),
    FaultCode.BAG_STARTING: (
        "not recording yet",
        "The arms start when every node has published. Wait a few seconds.",
    ),
    FaultCode.BAG_STOPPED: (
        "recording has stopped",
        "Free some space on the disk, and stop other programs that write to it.",
    ),
    FaultCode.BRIDGE_TIMEOUT: (
        "not responding",
        "The arms hold with torque on, and no request reaches them. Press Ctrl-C twice to exit.",
    ),
    FaultCode.BRIDGE_STALL: (
        "stalled for {:.1f} s",
        "Close other programs, and allow real-time priority.",
    ),
    FaultCode.MIDDLEWARE_TIMEOUT: (
        "receives no ROS messages, so Stop cannot reach it",
        "Press Ctrl-C and launch again. The arms keep their torque.",
    ),
}
