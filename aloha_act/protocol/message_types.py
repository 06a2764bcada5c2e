"""The fields that this package reads from ROS messages.

Both rclpy's classes and those of `rosbags` satisfy these protocols.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from aloha_act.robot.joints import Float64Array


class Time(Protocol):
    sec: int
    nanosec: int


class Header(Protocol):
    stamp: Time
    frame_id: str  # the run id


class StampedMessage(Protocol):
    header: Header


class JointStateMessage(StampedMessage, Protocol):
    name: Sequence[str]
    position: Float64Array | Sequence[float]
    velocity: Float64Array | Sequence[float]
    effort: Float64Array | Sequence[float]


class TrajectoryPoint(Protocol):
    positions: Float64Array | Sequence[float]


class TrajectoryMessage(StampedMessage, Protocol):
    joint_names: Sequence[str]
    points: Sequence[TrajectoryPoint]


class CompressedImageMessage(StampedMessage, Protocol):
    data: NDArray[np.uint8] | Sequence[int]


class ImageMessage(StampedMessage, Protocol):
    """A raw image, as `rosbags` decodes it."""

    height: int
    width: int
    step: int  # bytes in a row
    encoding: str
    data: NDArray[np.uint8]


class KeyValue(Protocol):
    key: str
    value: str


class StatusEntry(Protocol):
    level: int | bytes  # rclpy gives bytes
    name: str
    message: str
    values: Sequence[KeyValue]


class StatusMessage(StampedMessage, Protocol):
    status: Sequence[StatusEntry]
