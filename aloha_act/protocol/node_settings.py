"""Each node's ROS parameters. The launchers build these models, and the nodes parse them."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from aloha_act.common.choices import ExecutorName, GripperConvention, ImageFormat, Precision
from aloha_act.common.process import get_default_inference_thread_count
from aloha_act.common.settings import Settings
from aloha_act.robot.joints import Side


class NodeSettings(Settings):
    """The parameters that every node has."""

    executable: ClassVar[str]

    run: str = ""  # required; the run id, unique to the nodes of one launch
    rig: str = "sim"
    rig_json: str | None = None  # overrides `rig`, in a replay or a playback
    clock_offset_ns: int | None = None
    launcher_pid: int | None = None
    restarted: bool = False

    def to_parameters(self) -> dict[str, object]:
        """Return the fields that were set. ROS cannot parse an empty list, so those are omitted."""
        values = self.model_dump(exclude_unset=True)
        return {name: value for name, value in values.items() if value != ()}


class FollowerSettings(NodeSettings):
    executable = "follower"

    teleop: bool = True
    takeover: bool = False
    seed: int = 0
    start_opening: float = Field(0.0, ge=0, le=1)  # of the grippers after homing
    bagged: bool = False  # wait for the bag node before moving


class LeaderSettings(NodeSettings):
    executable = "leader"

    side: Side


class CameraNodeSettings(NodeSettings):
    executable = "camera"

    camera: str


class PolicySettings(NodeSettings):
    executable = "policy"

    policy: str
    rivals: tuple[str, ...] = ()  # further policies; `trial/status` selects the active one
    prompt: str = ""
    gripper: GripperConvention = "openpi"
    executor: ExecutorName | None = None
    execution_horizon: int | None = Field(None, gt=0)
    precision: Precision = "auto"
    shadow: bool = False  # compare the policy's actions with the operator's
    source_run: str | None = None  # the run id to accept, when another program replays it
    threads: int = Field(default_factory=get_default_inference_thread_count, ge=1)
    use_sim_time: bool = False  # read by rclpy, not by the node


class RecorderSettings(NodeSettings):
    executable = "recorder"

    dataset: Path
    images: ImageFormat = "jpeg"
    prompt: str = ""
    teleop: bool = True
    gestures: bool = True
    episodes: int | None = None  # finish the run after this many are kept
    first_number: int | None = None  # the run's first episode index, to recount after a restart


class BagSettings(NodeSettings):
    executable = "bag"

    bag: Path
    leaders: bool = True
    policy: bool = False


class TrialsSettings(NodeSettings):
    executable = "trials"

    policies: tuple[str, ...]
    count: int | None = None  # for each policy
    results: Path | None = None
    bag: str = ""
    recorded: bool = False


class ConsoleSettings(NodeSettings):
    executable = "console"

    port: int = 8642
    host: str = "127.0.0.1"
    graph: str = "teleop"  # or rollout, play or replay
    takeover: bool = False
    trials: bool = False
    dataset: Path | None = None
    bag: Path | None = None
    source_run: str | None = None  # the run id to accept, when another program replays it


class KeysSettings(NodeSettings):
    executable = "keys"

    graph: Literal["teleop", "rollout", "replay"] = "teleop"
    recorded: bool = True
    trials: bool = False  # the trials node then starts and ends episodes


class PedalNodeSettings(NodeSettings):
    executable = "pedal"


class SoundsSettings(NodeSettings):
    executable = "sounds"


class OperatorSettings(NodeSettings):
    executable = "operator"

    teleop: bool = True
    unattended: bool = False  # no user is present to call the services
    recorded: bool = True
    hands_free: bool = False
    ticks: int | None = None  # of a trial; by default the task's


class BenchSettings(NodeSettings):
    executable = "bench"

    seed: int = 0


class PlaybackSettings(NodeSettings):
    executable = "playback"

    episode: Path


class PlayerSettings(NodeSettings):
    executable = "player"

    bag: Path
    rate: float = Field(1, gt=0)
    start: float = Field(0, ge=0)
    paused: bool = False
