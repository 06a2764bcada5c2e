"""Lists a rig's arms, opens their drivers, and applies commands to them."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import gettempdir

from aloha_act.hardware.interfaces import Arm
from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.joints import Side
from aloha_act.robot.rig import ArmSettings, DynamixelSettings, InterbotixSettings, Rig, Role
from aloha_act.robot.state import ArmCommand

VIRTUAL_PORT_TIMEOUT_S = 30


@dataclass(frozen=True)
class RigArm:
    """The configuration of one arm of a rig. Hashable."""

    role: Role
    side: Side
    settings: ArmSettings
    model: ArmModel = field(hash=False)

    @property
    def name(self) -> str:
        return f"{self.side} {self.role}"


def list_arms(rig: Rig) -> list[RigArm]:
    """Return the rig's followers, then its leaders."""
    roles: tuple[Role, Role] = ("follower", "leader")
    return [
        RigArm(role, side, rig.get_arms(role)[side], rig.get_arm_model(role))
        for role in roles
        for side in rig.sides
    ]


def get_virtual_port_path(run_id: str, role: Role, side: Side) -> Path:
    return Path(gettempdir()) / f"aloha_act_{run_id}" / f"{role}_{side}"


def open_arm(rig: Rig, role: Role, side: Side, run_id: str) -> Arm:
    """Open the driver of one arm. A simulated rig uses the virtual port of the run `run_id`."""
    settings, model = rig.get_arms(role)[side], rig.get_arm_model(role)
    if isinstance(settings, InterbotixSettings):
        from aloha_act.hardware.interbotix import InterbotixArm

        return InterbotixArm(settings, role, model)

    from aloha_act.hardware.dynamixel.arm import DynamixelArm

    assert isinstance(settings, DynamixelSettings)
    if rig.simulation:
        port = get_virtual_port_path(run_id, role, side)
        deadline = time.monotonic() + VIRTUAL_PORT_TIMEOUT_S
        # The `bench` node, which creates the port, starts concurrently.
        while not port.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        settings = settings.model_copy(update={"port": str(port)})
    return DynamixelArm(settings, role, model)


def apply_command(command: ArmCommand, arm: Arm) -> None:
    """Set the torque of `arm`, then write the command's setpoint if it has one."""
    arm.set_torque(*command.torque)
    if command.setpoint is not None:
        arm.write(command.setpoint)
