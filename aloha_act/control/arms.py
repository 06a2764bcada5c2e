"""The supervisor's record of each arm: its last state, its setpoint and its planned ramp."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from aloha_act.common.clock import to_ns
from aloha_act.control.collision import CollisionGuard, StepLimit
from aloha_act.control.limits import ArmLimits
from aloha_act.control.trajectories import generate_ramp, is_at_rest
from aloha_act.robot.clearance import CollisionModel
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array, Side
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.modes import LEADER_CONTROLLED_MODES, Mode
from aloha_act.robot.rig import Rig, Role
from aloha_act.robot.state import ArmState

MAX_PLAUSIBLE_POSITION = 10  # rad, or openings; no joint turns that far
RESEND_COUNT = 4  # ticks on which a reset setpoint is sent, since no servo acknowledges it
RAMP_OVERRUN_TIMEOUT = 10.0  # s for a setpoint that the limits have slowed to reach a ramp's end
BLOCKED_TIMEOUT = 1.0  # s for which the collision guard may hold a ramp back
CONVERGENCE_TOLERANCE = 1e-6  # rad, or openings


def get_device_name(role: Role, side: Side) -> str:
    return f"{side} {role}"


class SupervisedArm:
    """One arm. Every array has a value for each of `model.joints`: rad, then the opening."""

    def __init__(self, rig: Rig, role: Role, side: Side) -> None:
        self.name = get_device_name(role, side)
        self.model = rig.get_arm_model(role)
        self.rest_pose = np.array(rig.get_arms(role).rest_pose)  # without the gripper
        travel = rig.get_arms(role)[side].gripper.travel
        is_follower = role == "follower"
        base_height = rig.base_height if is_follower else 0.0
        chain = load_arm_chain(rig, role, side)
        # Both drivers limit the current of a follower's gripper, and of no leader's.
        self.limits = ArmLimits(
            chain, rig.safety, rig.description.tick_ns, travel, base_height, is_follower
        )
        self.limit_step: Callable[..., StepLimit] | None = None  # set by `create_followers`
        self._safety, self._rate_hz = rig.safety, rig.rate_hz
        self._overrun_timeout_ticks = rig.description.to_ticks(RAMP_OVERRUN_TIMEOUT)
        self._blocked_timeout_ticks = rig.description.to_ticks(BLOCKED_TIMEOUT)
        self.state = ArmState(np.zeros(len(self.model.joints)))  # until the first sample
        self.last_received_ns: int | None = None
        self.setpoint: Float64Array | None = None  # None while torque is disabled
        self._setpoint_ns = 0
        self._ramp: deque[Float64Array] = deque()
        self._overrun_ticks = self._resend_ticks = 0
        self.blocked_ticks = 0  # consecutive setpoints that the collision guard has clamped

    def update_state(self, state: ArmState, stamp_ns: int) -> bool:
        """Store `state` and return True, unless it is malformed, implausible or out of order."""
        is_valid = (
            state.position.shape == self.state.position.shape
            and np.abs(state.position).max() < MAX_PLAUSIBLE_POSITION  # false for NaN
        )
        if not is_valid or (
            self.last_received_ns is not None and stamp_ns <= self.last_received_ns
        ):
            return False
        self.state, self.last_received_ns = state, stamp_ns
        return True

    def has_recent_state(self, now_ns: int) -> bool:
        return self._is_state_within(self._safety.max_age, now_ns)

    def is_timed_out(self, now_ns: int) -> bool:
        return not self._is_state_within(self._safety.max_silence, now_ns)

    @property
    def pose(self) -> Float64Array:
        """The setpoint, or the measured position if there is none. The next step starts from it."""
        return self.state.position if self.setpoint is None else self.setpoint

    def move_toward(
        self, target: Float64Array, now_ns: int, check_self: bool = True
    ) -> Float64Array:
        """Move the setpoint toward `target` as far as the limits permit, and return it.

        Without `check_self`, the collision guard ignores the arm's own links and base.
        """
        guard = self.limit_step and partial(self.limit_step, now_ns=now_ns, check_self=check_self)
        self.setpoint = self.limits.limit_setpoint(
            target, self.pose, now_ns - self._setpoint_ns, guard
        )
        self._setpoint_ns = now_ns
        self.blocked_ticks = self.blocked_ticks + 1 if "collision" in self.limits.active else 0
        return self.setpoint

    def plan_ramp(self, waypoints: list[Float64Array]) -> None:
        """Replace the ramp by one from `pose` through `waypoints`. An empty list cancels it."""
        poses = [self.pose, *map(self.limits.clip_to_range, waypoints)]
        self._ramp = deque(generate_ramp(poses, self._safety.ramp_speed, self._rate_hz))
        self._overrun_ticks = self.blocked_ticks = 0

    def reset_setpoint(self) -> None:
        """Return the setpoint to the measured position, so that the arm waypoints pushing.

        The gripper keeps its setpoint, and so its grip.
        """
        if self.setpoint is not None:
            self.setpoint = np.append(self.state.position[ARM], self.setpoint[GRIPPER])
            self._resend_ticks = RESEND_COUNT

    def pop_reset_setpoint(self) -> Float64Array | None:
        """Return the setpoint on each of the first ticks after `reset_setpoint`, then None."""
        if not self._resend_ticks:
            return None
        self._resend_ticks -= 1
        return self.setpoint

    @property
    def is_ramping(self) -> bool:
        return bool(self._ramp)

    @property
    def is_blocked(self) -> bool:
        """Whether the collision guard has clamped every setpoint for `BLOCKED_TIMEOUT`."""
        return self.blocked_ticks >= self._blocked_timeout_ticks

    def follow_ramp(self, now_ns: int) -> Float64Array:
        """Advance the ramp by one tick. It counts calls, so a held tick is followed by no jump.

        The last target is repeated while a setpoint that the limits slowed still approaches it.
        """
        previous, target = self.pose, self._ramp.popleft()
        # At rest an arm lies folded against itself, inside the collision margin.
        setpoint = self.move_toward(
            target, now_ns, check_self=not is_at_rest(target, self.rest_pose)
        )
        if self.blocked_ticks:  # the ramp waits, or the arm would catch up at full speed
            self._ramp.appendleft(target)
        is_approaching = (
            min(np.abs(setpoint - pose).max() for pose in (previous, target))
            > CONVERGENCE_TOLERANCE
        )
        if not self._ramp and is_approaching and self._overrun_ticks < self._overrun_timeout_ticks:
            self._overrun_ticks += 1
            self._ramp.append(target)
        return setpoint

    def detect_fault(self) -> Fault | None:
        """Return a servo's fault, or a tracking fault. Grippers stall by design, and are exempt."""
        if fault := self.state.detect_fault(self._safety.max_temperature, self.model.joints):
            return fault.with_device(self.name)
        return self.check_pose(
            self.pose[ARM], self._safety.max_tracking_error, FaultCode.TRACKING_ERROR
        )

    def check_pose(self, pose: Float64Array, tolerance: float, code: FaultCode) -> Fault | None:
        """Return a fault with `code` if an arm joint is over `tolerance` rad from `pose`."""
        if (errors := self.compute_joint_errors(pose)).max() <= tolerance:
            return None
        return Fault(code, self.name, self.model.joints[errors.argmax()], float(errors.max()))

    def compute_joint_errors(self, pose: Float64Array) -> Float64Array:
        """Return each joint's absolute distance in rad from `pose`, which has no gripper."""
        return np.abs(self.state.position[ARM] - pose)

    def _is_state_within(self, max_age: float, now_ns: int) -> bool:
        received_ns = self.last_received_ns
        return received_ns is not None and now_ns - received_ns <= to_ns(max_age)


Setpoints = dict[SupervisedArm, Float64Array]


class RigArms:
    """The supervised arms of a run. `leaders` is empty in a rollout without takeover."""

    def __init__(
        self, followers: dict[Side, SupervisedArm], leaders: dict[Side, SupervisedArm]
    ) -> None:
        self.followers, self.leaders = followers, leaders
        self.all = (*followers.values(), *leaders.values())

    def get_required(self, mode: Mode) -> Iterable[SupervisedArm]:
        """Return the arms whose state must be recent for any arm to move in `mode`.

        Parking does not require the leaders, so that the followers can park after one fails.
        """
        requires_leaders = mode in (Mode.HOMING, Mode.ENGAGING, *LEADER_CONTROLLED_MODES)
        return self.all if requires_leaders else self.followers.values()

    def get_torque_enabled(self) -> list[SupervisedArm]:
        return [arm for arm in self.all if arm.setpoint is not None]


def create_followers(rig: Rig) -> dict[Side, SupervisedArm]:
    """Return the followers, which share one collision guard unless the rig disables it."""
    followers = {side: SupervisedArm(rig, "follower", side) for side in rig.sides}
    if not rig.safety.collision_guard:
        return followers

    def get_angles() -> tuple[list[Float64Array], list[Float64Array]]:
        arms = followers.values()
        positions = (
            arm.pose if arm.last_received_ns is None else arm.state.position for arm in arms
        )
        return [arm.pose[ARM] for arm in arms], [position[ARM] for position in positions]

    chains = [load_arm_chain(rig, "follower", side) for side in followers]
    model = CollisionModel(chains, rig.geometry.keep_out)
    guard = CollisionGuard(model, rig.safety.collision_margin, get_angles, rig.description.tick_ns)
    for index, arm in enumerate(followers.values()):
        arm.limit_step = partial(guard.limit_step, index)
    return followers
