"""The follower bridge: runs the supervisor between the arms and the graph, and sets the tick."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from std_srvs.srv import Trigger

from aloha_act.bags import FORMAT_VERSION
from aloha_act.common.clock import TickPeriod, to_ns
from aloha_act.common.errors import UserError
from aloha_act.control.arms import get_device_name
from aloha_act.control.fault_detection import BAG_DEVICE
from aloha_act.control.shutdown import ShutdownSignals
from aloha_act.control.supervisor import Supervisor
from aloha_act.hardware.arms import apply_command, open_arm
from aloha_act.hardware.interfaces import Arm
from aloha_act.protocol import decoding, topics
from aloha_act.protocol.codec import read_status
from aloha_act.protocol.message_types import (
    JointStateMessage,
    StatusMessage,
    TrajectoryMessage,
)
from aloha_act.protocol.node_settings import FollowerSettings
from aloha_act.protocol.status import Metric, RunInfo
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Side
from aloha_act.robot.modes import (
    ACTIVE_MODES,
    MODE_REPEAT_PERIOD_S,
    RAMP_MODES,
    Mode,
    ModeCause,
    ModeStatus,
    Request,
)
from aloha_act.robot.state import ArmCommand, ArmState
from aloha_act.ros import messages
from aloha_act.ros.network import acquire_namespace_lock
from aloha_act.ros.node import RigNode
from aloha_act.ros.priority import BRIDGE_PRIORITY
from aloha_act.ros.process import run_node

FLUSH_DELAY_NS = to_ns(0.2)  # for the last mode and commands to be delivered
STARTUP_LOG_DELAY_NS = to_ns(10)  # after this, log what the start is waiting for
PING_SERVICE = "follower/ping"
PING_PERIOD_S = 0.04


class FollowerNode(RigNode[FollowerSettings]):
    priority = BRIDGE_PRIORITY

    def __init__(self) -> None:
        super().__init__("follower", FollowerSettings)
        self._namespace_lock = acquire_namespace_lock(self.get_namespace())
        self._arms = self._open_arms()
        self._read_pool = ThreadPoolExecutor(max(1, len(self._arms) - 1))
        self._joint_names = self.description.joint_names
        self._ping_period = TickPeriod(self.description.to_ticks(PING_PERIOD_S))
        self._repeat_period = TickPeriod(self.description.to_ticks(MODE_REPEAT_PERIOD_S))
        self._supervisor = Supervisor(
            self.rig,
            self.settings.teleop,
            self.now_ns(),
            self.settings.takeover,
            self.settings.start_opening,
        )
        for side, arm in self._arms.items():
            self._supervisor.restore_setpoint(side, arm.get_held_setpoint())
        if self.settings.bagged:
            self._supervisor.device_faults[BAG_DEVICE] = Fault(FaultCode.BAG_STARTING)
        self._published_status: ModeStatus | None = None
        self._logged_status: ModeStatus | None = None
        self._published_torque: dict[Side, tuple[bool, bool]] = {}
        self._signals = ShutdownSignals()
        self._tick_count = self._missed_tick_count = self._last_tick = 0

        run_info = RunInfo(
            FORMAT_VERSION, self.rig, self.settings.teleop, self.settings.takeover, self.description
        )
        self.create_status_publisher(topics.SETTINGS)(run_info)
        self._publish_state = self.create_stamped_publisher(topics.FOLLOWER_STATES)
        self._publish_command = self.create_stamped_publisher(topics.FOLLOWER_COMMAND)
        self._publish_mode = self.create_status_publisher(topics.MODE)
        self._leader_publishers = {
            side: self.create_stamped_publisher(topics.get_leader_command_topic(side))
            for side in self._supervisor.leaders
        }
        self._leader_joint_names = {
            side: messages.get_leader_joint_names(self.rig, side)
            for side in self._supervisor.leaders
        }
        for side in self._supervisor.leaders:
            self.subscribe_topic(
                topics.get_leader_states_topic(side), partial(self._on_leader, side), depth=1
            )
        if not self.settings.teleop:
            self.subscribe_topic(topics.POLICY_COMMAND, self._on_policy, depth=4)
        self.subscribe_topic(topics.DIAGNOSTICS, self._on_diagnostics)
        for request in Request:
            self.create_trigger_service(f"mode/{request.value}", partial(self._on_request, request))
        self.create_trigger_service(PING_SERVICE, self._on_ping)
        self._ping_client = self.create_client(Trigger, PING_SERVICE)
        self._on_ping()
        self.create_periodic_task(self.description.tick_ns, self._run_tick)

    def _open_arms(self) -> dict[Side, Arm]:
        self._host = None
        sides = self.rig.sides
        if self.rig.followers[sides[0]].driver != "sim":
            return {side: open_arm(self.rig, "follower", side, self.settings.run) for side in sides}
        from aloha_act.ros.world_host import WorldHost
        from aloha_act.sim.devices import SimFollower

        self._host = WorldHost(self, self.settings.seed)
        return {side: SimFollower(self._host.live, side, self.now_ns) for side in sides}

    def _run_tick(self, stamp_ns: int) -> None:
        for request in self._signals.get_requests(self._supervisor.is_stopped, stamp_ns):
            self._supervisor.handle_request(request, stamp_ns)
        states = self._read_arms()
        commands = self._supervisor.step(states, self.now_ns())
        for side, command in commands.followers.items():
            apply_command(command, self._arms[side])
        tick = self.description.get_tick(stamp_ns)
        repeat = self._repeat_period.is_due(tick)
        for side, command in commands.leaders.items():
            self._publish_leader_command(side, command, repeat)

        valid_states = [state for state in states.values() if state]
        if len(valid_states) == len(states):  # a failed read leaves a gap, never an invented state
            self._publish_tick(valid_states, stamp_ns, tick)
        if self._host:
            self._host.publish_world()
        self._report_mode(repeat)
        faults = (
            fault.with_device(name) for name, fault in self._get_read_faults().items() if fault
        )
        self.publish_diagnostics("follower", next(faults, None), self._get_metrics)
        if self._supervisor.mode in RAMP_MODES and self._ping_period.is_due(tick):
            self._ping_client.call_async(Trigger.Request())

    def _on_ping(self) -> str:
        """Record a ping. A ramp has no input, so the bridge calls itself to verify Stop arrives."""
        self._supervisor.liveness.on_ping(self.now_ns())
        return ""

    def _get_read_faults(self) -> dict[str, Fault | None]:
        return {
            get_device_name("follower", side): arm.read_fault for side, arm in self._arms.items()
        }

    def _read_arms(self) -> dict[Side, ArmState | None]:
        """Return each follower's state, or None for a failed read.

        Buses are read in parallel: each takes up to 4 ms, during which no leader's setpoint is
        written. Simulated arms return at once.
        """
        first, *others = (arm.read for arm in self._arms.values())
        pending = others if self._host else [self._read_pool.submit(read).result for read in others]
        states = {side: read() for side, read in zip(self._arms, [first, *pending], strict=True)}
        self._supervisor.device_faults |= self._get_read_faults()
        return states

    def _publish_leader_command(self, side: Side, command: ArmCommand, repeat: bool) -> None:
        """Publish `command` if it has a setpoint, changes the torque, or is due to `repeat`."""
        changes_torque = self._published_torque.get(side) != command.torque
        if repeat or command.setpoint is not None or changes_torque:
            message = messages.encode_arm_command(self._leader_joint_names[side], command)
            self._leader_publishers[side](message)
            self._published_torque[side] = command.torque

    def _publish_tick(self, states: list[ArmState], stamp_ns: int, tick: int) -> None:
        names = ("position", "velocity", "effort")
        fields = {
            name: np.concatenate([getattr(state, name) for state in states]) for name in names
        }
        self._publish_state(messages.encode_joint_state(self._joint_names, **fields), stamp_ns)
        self._publish_command(
            messages.encode_joint_state(self._joint_names, position=self._supervisor.setpoint),
            stamp_ns,
        )
        if self._supervisor.mode in ACTIVE_MODES:
            self._tick_count += 1
            self._missed_tick_count += tick - self._last_tick - 1
        self._last_tick = tick

    def _get_metrics(self) -> dict[str, Metric]:
        metrics: dict[str, Metric] = {
            "ticks": self._tick_count,
            "missed_ticks": self._missed_tick_count,
        }
        for side, arm in self._supervisor.followers.items():
            metrics[f"{side}_temperature"] = arm.state.temperature.max()
            metrics.update(
                {f"{side}_{kind}_clamps": count for kind, count in arm.limits.clamp_counts.items()}
            )
        return metrics

    def _report_mode(self, repeat: bool = False) -> None:
        """Log and publish a changed mode. With `repeat`, publish an unchanged one too."""
        status = self._supervisor.status
        is_normal_startup = (
            self._supervisor.is_starting and self.now_ns() - status.since_ns < STARTUP_LOG_DELAY_NS
        )
        if status != self._logged_status and not is_normal_startup:
            self._logged_status = status
            text = f"mode {status.mode.value}" + (f": {status.reason}" if status.reason else "")
            if status.mode is Mode.FAULT:
                self.log.error(f"{text}. The arms hold until the fault is cleared.")
            else:
                self.log.info(text)
        if repeat or status != self._published_status:
            self._publish_mode(status)
            self._published_status = status

    def _on_leader(self, side: Side, message: JointStateMessage) -> None:
        position, stamp_ns = np.array(message.position), decoding.get_stamp_ns(message)
        setpoint = self._supervisor.on_leader(side, position, stamp_ns, self.now_ns())
        if setpoint is not None:
            self._arms[side].write(setpoint)

    def _on_policy(self, message: TrajectoryMessage) -> None:
        if tuple(message.joint_names) == self._joint_names:
            self._supervisor.on_policy(
                *decoding.decode_policy_command(message, self.description), self.now_ns()
            )

    def _on_diagnostics(self, message: StatusMessage) -> None:
        status = read_status(message)  # the metrics stay unparsed
        self._supervisor.device_faults[status.name] = status.fault

    def _on_request(self, request: Request) -> str:
        supervisor, received_ns = self._supervisor, self.now_ns()
        is_clearing = request is Request.CLEAR and supervisor.mode is Mode.FAULT
        if is_clearing and not supervisor.liveness.is_request_stale(received_ns):
            for side, arm in self._arms.items():
                arm.recover()
                supervisor.restore_setpoint(side, arm.get_held_setpoint())
            supervisor.observe_followers(self._read_arms(), self.now_ns())
        if rejection := supervisor.handle_request(request, self.now_ns(), received_ns):
            raise UserError(rejection)
        self._report_mode()
        return self._supervisor.mode.value

    def handle_signal(self, signal_number: int) -> None:
        self._signals.on_signal(signal_number, self.now_ns())
        super().handle_signal(signal_number)

    def is_done(self) -> bool:
        status = self._supervisor.status
        return status.mode is Mode.ENDED and self.now_ns() - status.since_ns > FLUSH_DELAY_NS

    def close(self) -> int:
        for arm in self._arms.values():
            arm.close()
        self.log.info(", ".join(f"{name} {value}" for name, value in self._get_metrics().items()))
        if arm_names := self._supervisor.torque_enabled_arms:
            self.log.error(
                f"Torque is still on: {', '.join(arm_names)}. Support them before power-off."
            )
        return 0 if self._supervisor.status.cause is ModeCause.PARKED else 1


def main() -> None:
    run_node(FollowerNode)
