"""The nine servos of each arm, with the settings that Interbotix's stock software leaves.

These differ from ALOHA's: profiles are time-based, and the gripper is in PWM mode with its full
current.
"""

from aloha_act.robot.rig import Role
from aloha_act.sim.virtual_bus.control_table import XC430, XL430, XM430, XM540
from aloha_act.sim.virtual_bus.servo import Servo

JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")

# Name, model, drive mode, minimum and maximum position, in the order of the IDs.
_VIPERX_300 = [
    ("waist", XM540, 4, 0, 4095),
    ("shoulder", XM540, 5, 841, 2867),
    ("shoulder_shadow", XM540, 4, 841, 2867),
    ("elbow", XM540, 5, 898, 3094),
    ("elbow_shadow", XM540, 4, 898, 3094),
    ("forearm_roll", XM540, 4, 0, 4095),
    ("wrist_angle", XM540, 5, 830, 3504),
    ("wrist_rotate", XM430, 4, 0, 4095),
    ("gripper", XM430, 0, 0, 4095),
]
_WIDOWX_250 = [
    ("waist", XM430, 4, 0, 4095),
    ("shoulder", XM430, 4, 819, 3345),
    ("shoulder_shadow", XM430, 5, 819, 3345),
    ("elbow", XM430, 4, 648, 3094),
    ("elbow_shadow", XM430, 5, 648, 3094),
    ("forearm_roll", XM430, 4, 0, 4095),
    ("wrist_angle", XM430, 5, 910, 3447),
    ("wrist_rotate", XL430, 4, 0, 4095),
    ("gripper", XC430, 0, 0, 4095),
]


def build_servos(role: Role) -> dict[str, Servo]:
    servo_table = _WIDOWX_250 if role == "leader" else _VIPERX_300
    return {
        name: Servo(
            name,
            JOINTS.index(name.removesuffix("_shadow")),
            id=servo_id,
            model=model,
            baud_rate=3,
            return_delay=0,
            drive_mode=drive_mode,
            operating_mode=16 if name == "gripper" else 3,
            secondary_id=servo_id - 1 if name.endswith("_shadow") else 255,
            velocity_limit=131,
            min_position=min_position,
            max_position=max_position,
        )
        for servo_id, (name, model, drive_mode, min_position, max_position) in enumerate(
            servo_table, start=1
        )
    }
