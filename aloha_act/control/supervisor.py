"""The only owner of the arms: holds the mode, selects the command source, and latches faults.

It receives the time as an argument and does no I/O. Every command that it returns has passed the
safety limits, and may be sent to the arms unchanged.
"""

from dataclasses import dataclass, field

import numpy as np

from aloha_act.control.arms import RigArms, Setpoints, SupervisedArm, create_followers
from aloha_act.control.fault_detection import FaultDetector
from aloha_act.control.liveness import Liveness
from aloha_act.control.policy_commands import PolicyCommandBuffer
from aloha_act.control.ramps import RampController
from aloha_act.control.takeover import TakeoverOffset, compute_tracking_target
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import Float64Array, Side
from aloha_act.robot.modes import (
    ACTIVE_MODES,
    LEADER_CONTROLLED_MODES,
    RAMP_MODES,
    TRANSITIONS,
    Mode,
    ModeCause,
    ModeStatus,
    Request,
)
from aloha_act.robot.rig import Rig
from aloha_act.robot.state import ArmCommand, ArmState

# After these an arm may be pressing against something, so its setpoint returns to its position.
PUSHING_FAULT_CODES = (
    FaultCode.TRACKING_ERROR,
    FaultCode.COLLISION,
    FaultCode.START_POSE_NOT_REACHED,
    FaultCode.REST_POSE_NOT_REACHED,
)


@dataclass
class ArmCommands:
    """The commands of one tick. An arm that has none keeps its torque and its setpoint."""

    followers: dict[Side, ArmCommand] = field(default_factory=dict)
    leaders: dict[Side, ArmCommand] = field(default_factory=dict)


class Supervisor:
    def __init__(
        self,
        rig: Rig,
        teleop: bool,
        now_ns: int,
        takeover: bool = False,
        start_opening: float = 0.0,
    ) -> None:
        """With `teleop` the leaders are the command source; without it, the policy is.

        With `takeover` the leaders track the followers in a rollout, and may take over.
        Homing leaves the followers' grippers at `start_opening`.
        """
        self.status = ModeStatus(Mode.IDLE, now_ns)
        self.followers = create_followers(rig)
        leader_sides = rig.sides if teleop or takeover else ()
        self.leaders = {side: SupervisedArm(rig, "leader", side) for side in leader_sides}
        self.start_opening = start_opening
        self.liveness = Liveness(rig.safety.max_silence)
        self.device_faults: dict[str, Fault | None] = {}  # what each device last reported
        self.is_stopped = False  # from a stop, a fault or a stall until a user requests motion
        self.is_starting = True  # a run homes once, as soon as all of its inputs are available

        self._is_teleop, self._is_finishing, self._started_ns = teleop, False, now_ns
        self._description = rig.description
        self._columns, self._tick_ns = self._description.columns, self._description.tick_ns
        self._arms = RigArms(self.followers, self.leaders)
        self._policy = PolicyCommandBuffer(self._description, rig.safety)
        self._ramps = RampController(rig, self._arms)
        self._takeover_offsets: dict[Side, TakeoverOffset] = {}
        self._detector = FaultDetector(
            self._arms, None if teleop else self._policy, self.liveness, self.device_faults
        )

    @property
    def mode(self) -> Mode:
        return self.status.mode

    @property
    def setpoint(self) -> Float64Array:
        """(action_size,): each follower's setpoint, or its position if its torque is disabled."""
        return np.concatenate([arm.pose for arm in self.followers.values()])

    @property
    def torque_enabled_arms(self) -> list[str]:
        return [arm.name for arm in self._arms.get_torque_enabled()]

    def restore_setpoint(self, side: Side, setpoint: Float64Array | None) -> None:
        """Continue from the `setpoint` that a follower holds; None if its torque is disabled."""
        self.followers[side].setpoint = setpoint

    def handle_request(self, request: Request, now_ns: int, received_ns: int | None = None) -> str:
        """Apply `request` and return "", or else return the reason for rejecting it.

        `received_ns` is when the request arrived, by default `now_ns`.
        """
        mode = TRANSITIONS[request].get(self.mode)
        if mode is None:
            return f"cannot {request.value} in mode {self.mode.value}"
        is_stopping = request in (Request.STOP, Request.SHUTDOWN)
        if self.liveness.is_request_stale(received_ns or now_ns):
            self.is_stopped = True
            if not is_stopping:
                return f"dropped {request.value}, since the bridge has just stalled; ask again"
        if rejection := self._validate_request(request):
            return rejection
        if unavailable := self._detector.find_unavailable_input(request, self.is_starting, now_ns):
            # Such an arm recovers only when a fault is cleared, so the fault must latch first.
            if fault := self._detector.detect_idle_fault(self.status, now_ns):
                self._latch_fault(fault, now_ns)
            return str(unavailable)

        if request is Request.STOP:
            self.is_stopped = True
        elif request not in (Request.CLEAR, Request.SHUTDOWN):
            self.is_stopped = False
        self._is_finishing |= request in (Request.FINISH, Request.SHUTDOWN)
        if request is Request.CLEAR:
            self._enter_mode(mode, now_ns, ModeCause.CLEARED)
            for arm in self.followers.values():
                arm.reset_setpoint()
        elif mode is Mode.ENDED:
            self._enter_mode(mode, now_ns, fault=self.status.fault)
        elif request is Request.SHUTDOWN and self.is_stopped and self.torque_enabled_arms:
            self._enter_mode(Mode.ENDED, now_ns, ModeCause.STOPPED)
        elif mode is not self.mode or self.is_starting:
            cause = ModeCause.STOPPED if mode is Mode.IDLE else ModeCause.NONE
            self._enter_mode(mode, now_ns, cause)
        return ""

    def on_leader(
        self, side: Side, position: Float64Array, stamp_ns: int, now_ns: int
    ) -> Float64Array | None:
        """Store a leader sample. If the leaders are in control, return its follower's setpoint.

        The caller sends that setpoint at once, without waiting for the next tick.
        """
        leader = self.leaders.get(side)
        if (
            not leader
            or stamp_ns > now_ns + self._tick_ns
            or not leader.update_state(ArmState(position), stamp_ns)
        ):
            return None
        if self.mode not in LEADER_CONTROLLED_MODES or not self._has_recent_states(now_ns):
            return None
        follower = self.followers[side]
        if self.mode is Mode.TAKEOVER:
            offset = self._takeover_offsets.setdefault(
                side, TakeoverOffset(follower.pose, position)
            )
            position = offset.compute_target(position)
        return follower.move_toward(position, now_ns)

    def on_policy(self, tick: int, action: Float64Array | None, now_ns: int) -> None:
        """Store the policy's action for `tick`. Outside mode `policy` it is only a heartbeat."""
        self._policy.add_action(tick, action, now_ns)
        if self.mode is not Mode.POLICY:
            self._policy.clear_commands()

    def observe_followers(self, states: dict[Side, ArmState | None], now_ns: int) -> None:
        """Store the followers' states. None stands for a failed read."""
        for side, state in states.items():
            if state is not None:
                self.followers[side].update_state(state, now_ns)

    def step(self, states: dict[Side, ArmState | None], now_ns: int) -> ArmCommands:
        """Run one control tick on the followers' `states`, and return the commands to send."""
        self.observe_followers(states, now_ns)
        self._check_faults(now_ns)
        if self.is_starting:
            self._start_when_ready(now_ns)
        setpoints = self._compute_setpoints(now_ns)
        for arm in self._arms.all:
            if (setpoint := arm.pop_reset_setpoint()) is not None:
                setpoints[arm] = setpoint
        return ArmCommands(
            self._create_commands(self.followers, setpoints),
            self._create_commands(self.leaders, setpoints),
        )

    def _validate_request(self, request: Request) -> str:
        """Return why this kind of run never accepts `request`, or an empty string."""
        if request is Request.POLICY and self._is_teleop:
            return "this run has no policy in command"
        if request is Request.TELEOP and not self._is_teleop:
            return "this run is a rollout"
        if request is Request.TAKEOVER and not self.leaders:
            return "this run has no leaders; start it with takeover:=true"
        return ""

    def _has_recent_states(self, now_ns: int) -> bool:
        return all(arm.has_recent_state(now_ns) for arm in self._arms.get_required(self.mode))

    def _check_faults(self, now_ns: int) -> None:
        if stall := self.liveness.on_tick(now_ns):
            self.is_stopped = True
        if stall and self.mode in (*RAMP_MODES, *ACTIVE_MODES):
            self._latch_fault(stall, now_ns)
        elif self.mode not in (Mode.FAULT, Mode.ENDED) and (
            fault := self._detector.detect_fault(self.mode, self.is_starting, now_ns)
        ):
            self._latch_fault(fault, now_ns)

    def _start_when_ready(self, now_ns: int) -> None:
        """Begin the run's first homing, or else report the input that it waits for."""
        if fault := self._detector.find_unavailable_input(Request.HOME, self.is_starting, now_ns):
            self.status = ModeStatus(Mode.IDLE, self._started_ns, ModeCause.STARTING, fault)
        else:
            self.is_stopped = False
            self._enter_mode(Mode.HOMING, now_ns)

    def _latch_fault(self, fault: Fault, now_ns: int) -> None:
        self.is_stopped = True
        self._enter_mode(Mode.FAULT, now_ns, fault=fault)
        for arm in self._arms.all if fault.code in PUSHING_FAULT_CODES else ():
            if arm.has_recent_state(now_ns):
                arm.reset_setpoint()

    def _enter_mode(
        self, mode: Mode, now_ns: int, cause: ModeCause = ModeCause.NONE, fault: Fault | None = None
    ) -> None:
        if self._is_finishing and mode is not Mode.PARKING:
            mode = Mode.ENDED
        self._update_leader_setpoints(mode)
        self.status = ModeStatus(mode, now_ns, cause, fault)
        self.is_starting = False
        self._policy.clear_commands()
        if mode in LEADER_CONTROLLED_MODES:
            self._policy.invalidate_plan(self._description.get_tick(now_ns))
        self._takeover_offsets.clear()
        self.liveness.reset_ping_age(now_ns)
        self._ramps.plan_ramps(mode, self.start_opening)

    def _update_leader_setpoints(self, next_mode: Mode) -> None:
        """Set or remove the leaders' setpoints, and so their torque, for a change of mode."""
        for leader in self.leaders.values():
            if next_mode in LEADER_CONTROLLED_MODES:
                leader.setpoint = None
            elif self.mode in LEADER_CONTROLLED_MODES:
                # It holds its position, so that the operator can release it.
                leader.setpoint = leader.state.position
            elif leader.setpoint is not None and next_mode in (*RAMP_MODES, Mode.POLICY):
                # The operator may have moved it before its torque was enabled.
                leader.setpoint = leader.state.position

    def _compute_setpoints(self, now_ns: int) -> Setpoints:
        if not self._has_recent_states(now_ns):
            return {}
        if self.mode is Mode.POLICY:
            return self._follow_policy(now_ns) | self._track_followers(now_ns)
        if self.mode in RAMP_MODES and self.liveness.is_reachable(now_ns):
            return self._follow_ramps(now_ns)
        return {}

    def _follow_policy(self, now_ns: int) -> Setpoints:
        action = self._policy.pop_action(self._description.get_tick(now_ns))
        if action is None:
            return {}
        if fault := self._policy.validate_action(action, self.setpoint):
            blocked_names = [arm.name for arm in self.followers.values() if arm.blocked_ticks]
            if blocked_names and fault.code is not FaultCode.INVALID_ACTION:
                fault = Fault(FaultCode.COLLISION, blocked_names[0])
            self._latch_fault(fault, now_ns)
            return {}
        setpoints = {
            arm: arm.move_toward(action[self._columns[side]], now_ns)
            for side, arm in self.followers.items()
        }
        self._policy.record_setpoint(action, self.setpoint)
        return setpoints

    def _track_followers(self, now_ns: int) -> Setpoints:
        """Return the leaders' setpoints, unless the policy's action has just latched a fault."""
        rate_hz = self._description.rate_hz
        return {
            leader: leader.move_toward(
                compute_tracking_target(leader, self.followers[side], rate_hz), now_ns
            )
            for side, leader in self.leaders.items()
            if self.mode is Mode.POLICY and leader.has_recent_state(now_ns)
        }

    def _follow_ramps(self, now_ns: int) -> Setpoints:
        step = self._ramps.step(self.mode, now_ns)
        if step.fault:
            self._latch_fault(step.fault, now_ns)
        elif step.is_complete and self.mode is Mode.HOMING:
            next_mode = Mode.ENGAGING if self._is_teleop else Mode.IDLE
            self._enter_mode(next_mode, now_ns, ModeCause.HOMED)
        elif step.is_complete and self.mode is Mode.PARKING:
            self._enter_mode(Mode.IDLE, now_ns, ModeCause.PARKED)
        elif step.is_complete:
            self._enter_mode(Mode.TELEOP, now_ns)
        return step.setpoints

    def _create_commands(
        self, arms: dict[Side, SupervisedArm], setpoints: Setpoints
    ) -> dict[Side, ArmCommand]:
        commands, is_leader = {}, arms is self.leaders
        is_leader_in_control = is_leader and self.mode in LEADER_CONTROLLED_MODES
        for side, arm in arms.items():
            if arm.setpoint is not None:
                awaits_squeeze = self.mode is Mode.ENGAGING and not arm.is_ramping
                is_gripper_released = is_leader and (awaits_squeeze or not self._is_teleop)
                commands[side] = ArmCommand(True, not is_gripper_released, setpoints.get(arm))
            elif is_leader_in_control or arm in self._ramps.parked_arms:
                commands[side] = ArmCommand(False, False)
        return commands
