"""A running virtual bus without physics: the test sets the joint positions."""

from pathlib import Path

import numpy as np

from aloha_act.hardware.dynamixel.arm import DynamixelArm
from aloha_act.robot.arm_model import load_arm_model
from aloha_act.robot.rig import DynamixelSettings
from aloha_act.sim.virtual_bus import BusFaults, BusServer, VirtualBus

# The gripper's servo runs from -0.5 to 1.5 rad, so 0.5 rad is half open.
GRIPPER = {"closed": -0.5, "open": 1.5}
RAISED = np.array([0.1, -0.96, 1.16, -0.2, -0.3, 0.4, 0.5])
TICK = np.pi / 2048
ARM_MODELS = {"follower": load_arm_model("viperx_300"), "leader": load_arm_model("widowx_250")}


class VirtualArm:
    def __init__(self, link_path: Path, role="follower"):
        self.role = role
        self.log = []
        self.bus = VirtualBus(link_path, role, self.log.append)
        self.servos = self.bus.servos
        self._server = BusServer([self.bus])
        self._drivers = []
        self.set_position(RAISED)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for driver in self._drivers:
            driver.close()
        self._server.close()

    def set_position(self, position):
        self.bus.set_present(np.array(position, float), np.zeros(7))

    def inject_faults(self, **faults):
        self.bus.inject_faults(BusFaults(**faults))

    def open(self, role=None, model=None, reply_timeout=0.04, **settings) -> DynamixelArm:
        """Open a driver. The long `reply_timeout` avoids false timeouts on a busy machine."""
        settings = DynamixelSettings(
            driver="dynamixel",
            port=str(self.bus.link_path),
            gripper=GRIPPER,
            reply_timeout=reply_timeout,
            **settings,
        )
        role = role or self.role
        self._drivers.append(DynamixelArm(settings, role, model or ARM_MODELS[role]))
        return self._drivers[-1]

    def open_with_torque(self, **settings) -> DynamixelArm:
        arm = self.open(**settings)
        arm.set_torque(True, True)
        assert all(self.bus.get_torque_enabled())
        self.log.clear()
        return arm

    def get_writes(self, kind):
        return [write for write in self.log if write.kind == kind]
