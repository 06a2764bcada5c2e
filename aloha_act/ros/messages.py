"""Encodes the package's types as ROS messages. The publisher fills in the header."""

from array import array
from collections.abc import Sequence

import numpy as np
from builtin_interfaces.msg import Duration
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from sensor_msgs.msg import CompressedImage, JointState
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from aloha_act.common.clock import SECOND_NS
from aloha_act.protocol.codec import RawStatus
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import Float64Array, Side
from aloha_act.robot.kinematics import get_joint_prefix
from aloha_act.robot.rig import Rig
from aloha_act.robot.state import ArmCommand


def _to_double_array(values: Float64Array | Sequence[float]) -> array:
    return array("d", np.asarray(values, float).tobytes())


def get_leader_joint_names(rig: Rig, side: Side) -> list[str]:
    """Return the URDF names of the joints of one leader."""
    prefix = get_joint_prefix("leader", side)
    return [f"{prefix}_{joint}" for joint in rig.get_arm_model("leader").joints]


def encode_joint_state(
    names: Sequence[str], **fields: Float64Array | Sequence[float]
) -> JointState:
    return JointState(
        name=list(names), **{key: _to_double_array(value) for key, value in fields.items()}
    )


def encode_arm_command(names: Sequence[str], command: ArmCommand) -> JointState:
    """Encode a leader's command: `effort` is 1 where torque is enabled, and no `position` holds."""
    torque_flags = [command.arm_torque_enabled] * (len(names) - 1) + [
        command.gripper_torque_enabled
    ]
    position = () if command.setpoint is None else command.setpoint
    return encode_joint_state(names, position=position, effort=torque_flags)


def encode_compressed_image(jpeg: bytes) -> CompressedImage:
    # image_transport's format string for a color JPEG.
    return CompressedImage(format="rgb8; jpeg compressed bgr8", data=array("B", jpeg))


def encode_actions(
    actions: Float64Array | Sequence[Float64Array], description: RobotDescription
) -> JointTrajectory:
    """Encode (N, action_size) `actions` as one point per tick, starting at the header's stamp."""
    points, tick_ns = [], description.tick_ns
    for index, action in enumerate(actions):
        sec, nanosec = divmod(index * tick_ns, SECOND_NS)
        time = Duration(sec=sec, nanosec=nanosec)
        points.append(
            JointTrajectoryPoint(positions=_to_double_array(action), time_from_start=time)
        )
    return JointTrajectory(joint_names=list(description.joint_names), points=points)


def encode_status(status: RawStatus) -> DiagnosticArray:
    entry = DiagnosticStatus(
        level=DiagnosticStatus.OK if status.is_ok else DiagnosticStatus.ERROR,
        name=status.name,
        message=status.text,
        values=[KeyValue(key=key, value=text) for key, text in status.values.items()],
    )
    return DiagnosticArray(status=[entry])
