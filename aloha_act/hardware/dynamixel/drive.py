"""Torque and goals, in encoder ticks. Torque is only ever enabled at the present position."""

from collections.abc import Collection

from aloha_act.hardware.dynamixel import registers as reg
from aloha_act.hardware.dynamixel.bus import DynamixelBus
from aloha_act.hardware.dynamixel.configure import MAX_MISALIGNMENT_TICKS, align_shadows
from aloha_act.robot.faults import DeviceError

REENTRY_VELOCITY = 20  # 0.48 rad/s
GOAL_TOLERANCE_TICKS = 8


def read_enabled_ids(bus: DynamixelBus, ids: Collection[int] | None = None) -> set[int]:
    """Return those of `ids` (by default all) whose torque is enabled."""
    return {
        servo_id for servo_id, is_enabled in bus.read(reg.TORQUE_ENABLE, ids).items() if is_enabled
    }


class MotorController:
    """Switches torque and sends goals, starting from the servos' present state.

    A servo rejects goals beyond its position limits, so a joint that rests outside them can only be
    given the limit itself. Its speed is limited to `REENTRY_VELOCITY` until it is inside.
    """

    def __init__(self, bus: DynamixelBus) -> None:
        self._bus, self._servos = bus, bus.servos
        self.enabled_ids = read_enabled_ids(bus)  # the IDs whose torque should be enabled
        self._goals = bus.read(reg.GOAL_POSITION)
        self._positions = bus.read(reg.PRESENT_POSITION)
        self._velocity_limited_ids = {
            i for i, limit in bus.read(reg.PROFILE_VELOCITY).items() if limit
        }

    def get_setpoints(self) -> list[int]:
        """Return each joint's goal, or its position if its torque is disabled."""
        return [
            next((self._goals[i] for i in ids if i in self.enabled_ids), self._positions[ids[0]])
            for ids in self._servos.joint_ids
        ]

    def send_goals(self, targets: list[int]) -> None:
        """Send each joint's target, clipped to its limits, unless its torque is disabled."""
        goals = {}
        for ids, target in zip(self._servos.joint_ids, targets, strict=True):
            if self.enabled_ids.intersection(ids):
                # The shadow receives this goal too, through its Secondary ID.
                goals[ids[0]] = self._servos.by_id[ids[0]].clip_position(target)
                self._goals.update(dict.fromkeys(ids, goals[ids[0]]))
        if goals:
            self._bus.send(reg.GOAL_POSITION, goals)

    def update_positions(self, positions: dict[int, int], deadline: float) -> None:
        """Store `positions` by ID, and remove the speed limit of joints inside their limits."""
        self._positions = positions
        outside_ids = self._find_outside_limits(self._velocity_limited_ids)
        if inside_ids := self._velocity_limited_ids - outside_ids:
            self._bus.send(reg.PROFILE_VELOCITY, dict.fromkeys(inside_ids, 0))
            limits = self._bus.try_read(reg.PROFILE_VELOCITY, inside_ids, deadline)
            self._velocity_limited_ids -= {
                servo_id for servo_id, limit in limits.items() if not any(limit)
            }

    def disable_torque(self, ids: Collection[int]) -> None:
        self.enabled_ids -= set(ids)
        self._bus.write(reg.TORQUE_ENABLE, dict.fromkeys(ids, 0))

    def enable_torque(self, ids: Collection[int]) -> None:
        """Write each servo's present position as its goal, then enable its torque."""
        already_enabled_ids = read_enabled_ids(self._bus, ids)
        self.enabled_ids = self.enabled_ids - set(ids) | already_enabled_ids
        if not (disabled_ids := set(ids) - already_enabled_ids):
            return
        if failed_ids := disabled_ids & self._bus.alert_ids:
            raise DeviceError(
                f"{self._servos.format_names(failed_ids)}: "
                "cannot enable torque with a hardware error"
            )
        if disabled_ids & set(self._servos.primary_by_shadow):
            align_shadows(self._bus, self.enabled_ids, MAX_MISALIGNMENT_TICKS)
        self._positions = self._bus.read(reg.PRESENT_POSITION)
        # Enabling torque wraps the reading to one turn, so the joint would go the long way round.
        if multi_turn_ids := [
            i for i in disabled_ids if not 0 <= self._positions[i] < reg.TICKS_PER_TURN
        ]:
            raise DeviceError(
                f"{self._servos.format_names(multi_turn_ids)}: turned past 180 degrees; "
                "turn it back by hand"
            )

        outside_ids = self._find_outside_limits(disabled_ids)
        self._velocity_limited_ids |= outside_ids
        self._bus.write(reg.PROFILE_VELOCITY, dict.fromkeys(outside_ids, REENTRY_VELOCITY))
        setpoints = zip(self._servos.joint_ids, self.get_setpoints(), strict=True)
        goals = {
            i: self._servos.by_id[i].clip_position(setpoint)
            for joint, setpoint in setpoints
            for i in joint
            if i in disabled_ids
        }
        # The manual does not specify the effect of a goal written with torque off. Reading back
        # the position instead is just as safe, and the goal is verified again under torque.
        tolerances = {
            i: GOAL_TOLERANCE_TICKS + abs(goal - self._positions[i]) for i, goal in goals.items()
        }
        self._bus.write(reg.GOAL_POSITION, goals, tolerances)
        self._goals.update(goals)
        self._bus.write(reg.TORQUE_ENABLE, dict.fromkeys(disabled_ids, 1))
        self.enabled_ids |= disabled_ids
        self._bus.write(reg.GOAL_POSITION, self._bus.get_differences(reg.GOAL_POSITION, goals))

    def _find_outside_limits(self, ids: Collection[int]) -> set[int]:
        """Return those of `ids` whose joint is outside its position limits.

        The primary's position decides, so that both servos of a joint have the same speed limit.
        """
        positions = {i: self._positions[self._servos.primary_by_shadow.get(i, i)] for i in ids}
        return {
            i
            for i, ticks in positions.items()
            if self._servos.by_id[i].clip_position(ticks) != ticks
        }
