"""Checks the writes that one arm's servos received, by their own clock and independent limits."""

import numpy as np

SECOND = 10**9
MAX_SPEED = 3.14  # rad/s
AT_REST = 0.15  # rad
AT_POSITION = 0.15  # rad; a free joint moves this far between its read and the goal's arrival


def _to_angles(*counts):
    return (np.array(counts) - 2048) * np.pi / 2048


# In encoder counts, from the motor configurations of the ViperX 300 and the WidowX 250.
LOWER = {
    "follower": _to_angles(0, 841, 898, 0, 830, 0, 0),
    "leader": _to_angles(0, 819, 648, 0, 910, 0, 0),
}
UPPER = {
    "follower": _to_angles(4095, 2867, 3094, 4095, 3504, 4095, 4095),
    "leader": _to_angles(4095, 3345, 3094, 4095, 3447, 4095, 4095),
}


def get_goal_writes(records, joint):
    return [r for r in records if r.kind == "goal" and r.joint == joint and "shadow" not in r.servo]


def find_out_of_range_writes(records, role):
    lower, upper = LOWER[role] - 1e-9, UPPER[role] + 1e-9
    goals = (r for r in records if r.kind == "goal" and r.torque_enabled)
    return [r for r in goals if not lower[r.joint] <= r.value <= upper[r.joint]]


def find_unsafe_releases(records, rest_pose):
    """Return the writes that disabled torque on a joint away from `rest_pose`."""
    releases = (r for r in records if r.kind == "torque" and r.torque_enabled and not r.value)
    return [r for r in releases if r.joint < 6 and abs(r.present - rest_pose[r.joint]) >= AT_REST]


def find_overspeed_writes(records, slack=0.04):
    """Return the goals that exceed `MAX_SPEED` over any span, with `slack` s for a delayed bus.

    A goal that returns to the joint's position is not motion, and the spans restart from it.
    """
    found = set()
    for joint in range(6):
        goals = [r for r in get_goal_writes(records, joint) if r.torque_enabled]
        seconds = np.array([goal.stamp_ns for goal in goals]) / SECOND
        angles = np.array([goal.value for goal in goals])
        is_reset = np.array([abs(goal.value - goal.present) < AT_POSITION for goal in goals], bool)
        is_reset[1:] &= np.abs(np.diff(angles)) > MAX_SPEED * slack
        reset_counts = np.cumsum(is_reset)
        for span in (1, 5, 25, 100):
            distance = np.abs(angles[span:] - angles[:-span])
            reach = MAX_SPEED * (seconds[span:] - seconds[:-span] + slack)
            is_one_move = reset_counts[span:] == reset_counts[:-span]
            found.update(
                goals[span + at] for at in np.flatnonzero((distance > reach) & is_one_move)
            )
    return sorted(found, key=lambda goal: goal.stamp_ns)
