"""One leader arm: publishes its position, and applies the bridge's torque and setpoint commands."""

from functools import partial

import numpy as np

from aloha_act.common.clock import to_ns
from aloha_act.common.errors import UserError, format_invalid_choice
from aloha_act.control.arms import get_device_name
from aloha_act.hardware.arms import apply_command, open_arm
from aloha_act.hardware.interfaces import Arm
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.message_types import JointStateMessage
from aloha_act.protocol.node_settings import LeaderSettings
from aloha_act.robot.faults import DeviceError, Fault
from aloha_act.robot.joints import Side
from aloha_act.robot.modes import LEADER_CONTROLLED_MODES, Mode
from aloha_act.ros import messages
from aloha_act.ros.bridge_monitor import BridgeMonitor
from aloha_act.ros.node import RigNode
from aloha_act.ros.priority import LEADER_PRIORITY
from aloha_act.ros.process import run_node
from aloha_act.sim.devices import SimLeader

# A sample takes 3 ms to reach the bridge, which reads its arms in the first 6 ms of each tick.
FIRST_PHASE_NS = to_ns(0.0033)
END_MARGIN_NS = to_ns(0.0043)  # from the last sample to the next tick
POSITION_READ_NS, FULL_READ_NS = to_ns(0.0057), to_ns(0.0067)  # the time reserved for each


def compute_sample_phases(tick_ns: int) -> tuple[int, list[int]]:
    """Return the phase in ns of a tick's one full read, and those of its position-only reads.

    At 50 Hz they are 9 ms, and 3.3 and 15.7 ms. Other ticks hold as many reads as fit.
    """
    last_ns = tick_ns - END_MARGIN_NS
    if (full_ns := FIRST_PHASE_NS + POSITION_READ_NS) + FULL_READ_NS <= last_ns:
        earlier = [FIRST_PHASE_NS]
    else:
        full_ns, earlier = FIRST_PHASE_NS, []
    count = (last_ns - full_ns) // FULL_READ_NS
    later = [full_ns + (last_ns - full_ns) * (index + 1) // count for index in range(count)]
    return full_ns, earlier + later


class LeaderNode(RigNode[LeaderSettings]):
    priority = LEADER_PRIORITY

    def __init__(self) -> None:
        super().__init__("leader", LeaderSettings)
        side = self.settings.side
        if side not in self.rig.sides:
            raise UserError(format_invalid_choice("side", side, self.rig.sides))
        self._arm = self._open_arm(side)
        self._joint_names = messages.get_leader_joint_names(self.rig, side)
        self._bridge = BridgeMonitor(self)
        self._bridge.add_timeout_callback(self._on_bridge_timeout)
        self._bridge_fault: Fault | None = None  # keeps the arm locked until teleop ends
        self._was_in_fault = False
        self._publish_state = self.create_stamped_publisher(topics.get_leader_states_topic(side))
        self.subscribe_topic(topics.get_leader_command_topic(side), self._on_command)
        tick_ns = self.description.tick_ns
        if self.rig.simulation:  # the scripted operator moves only once per tick
            self.create_periodic_task(tick_ns, self._sample_arm, FIRST_PHASE_NS)
        else:
            full_phase_ns, position_phases_ns = compute_sample_phases(tick_ns)
            self.create_periodic_task(tick_ns, self._sample_arm, full_phase_ns)
            for phase_ns in position_phases_ns:
                self.create_periodic_task(
                    tick_ns, partial(self._sample_arm, positions_only=True), phase_ns
                )

    def _open_arm(self, side: Side) -> Arm:
        if self.rig.leaders[side].driver != "sim":
            return open_arm(self.rig, "leader", side, self.settings.run)
        columns = self.description.columns[side]
        arm = SimLeader(np.append(self.rig.leaders.rest_pose, 0.5))
        self.subscribe_topic(
            topics.SIM_HANDS,
            lambda message: arm.set_manual_target(np.array(message.position)[columns]),
        )
        return arm

    def _sample_arm(self, now_ns: int, positions_only: bool = False) -> None:
        if self._was_in_fault and self._bridge.mode is Mode.IDLE:  # the user has cleared it
            self._recover_arm()
        self._was_in_fault = self._bridge.mode is Mode.FAULT
        state = self._arm.read(positions_only)
        if self._bridge.mode not in LEADER_CONTROLLED_MODES:
            self._bridge_fault = None
        max_temperature = self.rig.safety.max_temperature
        joints = self.rig.get_arm_model("leader").joints
        fault = state.detect_fault(max_temperature, joints) if state else self._arm.read_fault
        fault = self._bridge_fault or fault
        if state and not fault:  # otherwise the bridge times out, with this fault as the cause
            self._publish_state(
                messages.encode_joint_state(self._joint_names, position=state.position), now_ns
            )
        self.publish_diagnostics(get_device_name("leader", self.settings.side), fault, dict)

    def _on_bridge_timeout(self, fault: Fault) -> None:
        self._bridge.log_timeout(fault)
        self._bridge_fault = fault
        self._lock_arm()

    def _lock_arm(self) -> None:
        """Enable the torque of an arm that the operator is holding, and is about to release."""
        if self._bridge.mode in LEADER_CONTROLLED_MODES:
            self._arm.set_torque(arm=True, gripper=self._bridge.mode is Mode.TELEOP)

    def _recover_arm(self) -> None:
        try:
            self._arm.recover()
        except DeviceError as error:
            self.log.error(str(error))

    def _on_command(self, message: JointStateMessage) -> None:
        age_ns = self.now_ns() - decoding.get_stamp_ns(message)
        if age_ns <= to_ns(self.rig.safety.max_age) and not self._bridge_fault:
            apply_command(decoding.decode_arm_command(message), self._arm)

    def is_done(self) -> bool:
        return self._bridge.can_exit()

    def close(self) -> int:
        self._lock_arm()
        self._arm.close()
        return 0


def main() -> None:
    run_node(LeaderNode)
