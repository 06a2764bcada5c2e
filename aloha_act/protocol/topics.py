"""The topic table. Names are relative to the graph's namespace; docs/ros.md describes each."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from aloha_act.protocol import status
from aloha_act.protocol.codec import Codec, read_status
from aloha_act.protocol.message_types import (
    CompressedImageMessage,
    JointStateMessage,
    StatusMessage,
    TrajectoryMessage,
)
from aloha_act.robot.joints import Side

JOINT_STATE = "sensor_msgs/msg/JointState"
TRAJECTORY = "trajectory_msgs/msg/JointTrajectory"
STATUS = "diagnostic_msgs/msg/DiagnosticArray"

M_co = TypeVar("M_co", covariant=True)
T = TypeVar("T")


@dataclass(frozen=True)
class Topic(Generic[M_co]):
    """A topic whose messages have the type `M_co`.

    All are reliable: best effort loses frames, and a stalled reader blocks no publisher.
    """

    name: str
    type: str
    depth: int = 100
    latched: bool = False


@dataclass(frozen=True)
class StatusTopic(Topic[StatusMessage], Generic[T]):
    """A topic whose messages each hold one value of the dataclass `T`."""

    type: str = STATUS
    depth: int = 1
    latched: bool = True
    codec: Codec[T] = field(kw_only=True, compare=False)

    def decode(self, message: StatusMessage) -> T:
        return self.codec.decode(read_status(message))


FOLLOWER_STATES: Topic[JointStateMessage] = Topic("follower/joint_states", JOINT_STATE)
FOLLOWER_COMMAND: Topic[JointStateMessage] = Topic("follower/command", JOINT_STATE)
POLICY_COMMAND: Topic[TrajectoryMessage] = Topic("policy/command", TRAJECTORY)
POLICY_CHUNK: Topic[TrajectoryMessage] = Topic("policy/chunk", TRAJECTORY)
POLICY_STEP = StatusTopic("policy/step", depth=100, latched=False, codec=status.STEP_CODEC)
POLICY_SETTINGS = StatusTopic("policy/settings", codec=status.POLICY_CODEC)
SETTINGS = StatusTopic("settings", codec=status.RUN_CODEC)
MODE = StatusTopic("mode", codec=status.MODE_CODEC)
EPISODE = StatusTopic("episode/status", codec=status.EPISODE_CODEC)
TRIALS = StatusTopic("trial/status", codec=status.TRIALS_CODEC)
DIAGNOSTICS = StatusTopic("/diagnostics", depth=20, latched=False, codec=status.DIAGNOSTICS_CODEC)
CLOCK: Topic[object] = Topic("/clock", "rosgraph_msgs/msg/Clock", depth=1)

SIM_STATE: Topic[JointStateMessage] = Topic("sim/state", JOINT_STATE, depth=1)
SIM_HANDS: Topic[JointStateMessage] = Topic("sim/hands", JOINT_STATE, depth=1)
SIM_TRIAL = StatusTopic("sim/trial", codec=status.SIM_TRIAL_CODEC)


def get_leader_states_topic(side: Side) -> Topic[JointStateMessage]:
    return Topic(f"leader/{side}/joint_states", JOINT_STATE, depth=300)  # 2 s at 150 Hz


def get_leader_command_topic(side: Side) -> Topic[JointStateMessage]:
    return Topic(f"leader/{side}/command", JOINT_STATE, depth=1)


def get_camera_topic(camera: str) -> Topic[CompressedImageMessage]:
    return Topic(f"camera/{camera}/image_raw/compressed", "sensor_msgs/msg/CompressedImage")
