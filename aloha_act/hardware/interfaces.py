"""The device interfaces that the nodes use. Opening a missing device raises `DeviceError`."""

from typing import Protocol

from aloha_act.common.images import Image
from aloha_act.robot.faults import Fault
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.state import ArmState


class Arm(Protocol):
    """One arm. Opening it moves nothing and leaves its torque unchanged.

    Positions and setpoints have one value per joint: in rad, except the last, which is the
    gripper's opening from 0 (closed) to 1 (open).
    """

    read_fault: Fault | None  # why the last `read` returned None

    def get_held_setpoint(self) -> Float64Array | None:
        """Return the setpoint that the arm is holding, or None if its torque is disabled."""

    def read(self, positions_only: bool = False) -> ArmState | None:
        """Return a new, complete sample, or None within a few milliseconds if there is none.

        The sample of a leader with torque disabled may lack velocity and effort. `positions_only`
        defers such a leader's slow health checks to a later read.
        """

    def write(self, setpoint: Float64Array) -> None:
        """Send a setpoint that has passed the limits. Joints with torque disabled ignore it."""

    def set_torque(self, arm: bool, gripper: bool) -> None:
        """Enable torque at the present position, or disable it. Idempotent."""

    def recover(self) -> None:
        """Reopen the port and reboot servos with a hardware error. Healthy joints keep holding."""

    def close(self) -> None:
        """Release the device, leaving its torque and setpoint unchanged."""


class Camera(Protocol):
    def read(self) -> tuple[int, Image] | None:
        """Wait briefly for a new frame. Return its capture time and RGB image, or None.

        The time is on the clock of `time.monotonic_ns`.
        """

    def close(self) -> None: ...
