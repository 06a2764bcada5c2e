"""Decodes sensor and command messages. It needs no ROS, so bags and live nodes share it."""

import numpy as np

from aloha_act.common.clock import SECOND_NS, TimestampedBuffer
from aloha_act.policies.chunk import Chunk
from aloha_act.protocol.message_types import (
    CompressedImageMessage,
    JointStateMessage,
    StampedMessage,
    TrajectoryMessage,
)
from aloha_act.robot.description import RobotDescription
from aloha_act.robot.joints import GRIPPER, Float64Array
from aloha_act.robot.state import ArmCommand, FollowerState


def get_stamp_ns(message: StampedMessage) -> int:
    return int(message.header.stamp.sec * SECOND_NS + message.header.stamp.nanosec)


def get_message_tick(message: StampedMessage, description: RobotDescription) -> int:
    return description.get_tick(get_stamp_ns(message))


def decode_follower_state(
    message: JointStateMessage, description: RobotDescription
) -> FollowerState:
    stamp_ns = get_stamp_ns(message)
    qpos, qvel, effort = map(np.array, (message.position, message.velocity, message.effort))
    return FollowerState(stamp_ns, qpos, qvel, effort, description.get_tick(stamp_ns))


def decode_arm_command(message: JointStateMessage) -> ArmCommand:
    """Decode a leader's command: `effort` holds torque flags, and an empty `position` holds."""
    setpoint = np.array(message.position) if len(message.position) else None
    return ArmCommand(bool(message.effort[0]), bool(message.effort[GRIPPER]), setpoint)


def decode_policy_command(
    message: TrajectoryMessage, description: RobotDescription
) -> tuple[int, Float64Array | None]:
    """Return the target tick and the (action_size,) action, which is None in a heartbeat."""
    action = np.array(message.points[0].positions) if message.points else None
    return get_message_tick(message, description), action


def decode_chunk(message: TrajectoryMessage, description: RobotDescription) -> Chunk:
    actions = np.array([point.positions for point in message.points])
    return Chunk(get_message_tick(message, description), actions)


def add_frame(buffer: TimestampedBuffer[bytes], message: CompressedImageMessage) -> None:
    buffer.append(get_stamp_ns(message), bytes(message.data))


def add_position(buffer: TimestampedBuffer[Float64Array], message: JointStateMessage) -> None:
    buffer.append(get_stamp_ns(message), np.array(message.position))
