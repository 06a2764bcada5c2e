"""ALOHA's published values, stated apart from the package's so that tests compare against them."""

RATE_HZ = 50
TICK_NS = 20_000_000

SIDES = ("left", "right")
ARM_JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate")
SIDE_JOINTS = (*ARM_JOINTS, "gripper")
JOINT_NAMES = tuple(f"{side}_{joint}" for side in SIDES for joint in SIDE_JOINTS)
JOINTS = 14
ARM, GRIPPER = slice(0, 6), 6  # within one arm's values
COLUMNS = {"left": slice(0, 7), "right": slice(7, 14)}
GRIPPERS = [6, 13]
START_POSE = (0.0, -0.96, 1.16, 0.0, -0.3, 0.0)


def get_tick(stamp_ns):
    return stamp_ns // TICK_NS
