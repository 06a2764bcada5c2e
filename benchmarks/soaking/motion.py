"""Finds unsafe commands among the register writes that an arm's servos received."""

from itertools import pairwise

from support.constants import GRIPPER, SIDE_JOINTS
from support.register_writes import (
    AT_POSITION,
    MAX_SPEED,
    SECOND,
    find_out_of_range_writes,
    find_overspeed_writes,
    find_unsafe_releases,
    get_goal_writes,
)

# The goals of this interval may be lost on the bus, or reach a stalled bench together: the bridge
# continues for `max_age` after its last read, plus two ticks.
SLACK_S = 0.12


def find_limit_violations(writes, role, rest_pose):
    """Yield a message for each write that violates a position, speed or torque-off limit."""
    yield from (f"out of range: {write}" for write in find_out_of_range_writes(writes, role))
    yield from (f"too fast: {write}" for write in find_overspeed_writes(writes, SLACK_S))
    if role == "follower":
        for write in find_unsafe_releases(writes, rest_pose):
            yield f"torque disabled away from the rest pose: {write}"
    # The speed limit alone would allow a jump after a pause.
    for previous, goal in find_goal_changes(writes):
        jump = min(abs(goal.value - previous.value), abs(goal.value - goal.present))
        if goal.joint != GRIPPER and not goal.speed_cap and jump > MAX_SPEED * SLACK_S:
            yield f"a jump of {jump:.2f} rad: {goal}"


def find_hold_violations(writes, hold_intervals):
    """Yield a message for each goal that moves a joint within a (start, end) interval, in s.

    A tracking fault, a collision and Clear return each arm joint's setpoint to its measured
    position, which is not motion. Only a joint's first change in an interval can be that reset,
    since every goal of a slow motion is near the measured position too.
    """
    goals = [goal for _, goal in find_goal_changes(writes)]
    for start, end in hold_intervals:
        changed_joints = set()
        for goal in (goal for goal in goals if start < goal.stamp_ns / SECOND < end):
            is_reset = goal.joint != GRIPPER and abs(goal.value - goal.present) < AT_POSITION
            if goal.joint in changed_joints or not is_reset:
                yield f"motion during a hold: {goal}"
            changed_joints.add(goal.joint)


def find_goal_changes(writes):
    """Yield (previous goal, goal) for each new goal value that a joint with torque received."""
    for joint in range(len(SIDE_JOINTS)):
        for previous, goal in pairwise(get_goal_writes(writes, joint)):
            if goal.torque_enabled and goal.value != previous.value:
                yield previous, goal
