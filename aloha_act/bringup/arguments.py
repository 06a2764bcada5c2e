"""The launch arguments. Both launchers pass them as text, which these models validate."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from aloha_act.common.choices import ExecutorName, GripperConvention, ImageFormat, Precision
from aloha_act.common.settings import Settings
from aloha_act.datasets.schema import Prompt
from aloha_act.inference.schedulers.config import EXECUTORS
from aloha_act.sim.trial import MAX_SEED

DEFAULT_NAMESPACE = "/aloha"

Namespace = Annotated[
    str,
    Field(pattern=r"^/?[A-Za-z][A-Za-z0-9_]*(/[A-Za-z][A-Za-z0-9_]*)*$", max_length=64),
    AfterValidator(lambda name: "/" + name.removeprefix("/")),
]
Port = Annotated[int, Field(ge=0, le=65535)]  # 0 selects a free port


class GraphArguments(Settings):
    namespace: Namespace = Field(
        DEFAULT_NAMESPACE, description="The namespace of topics and services"
    )
    lan: bool = Field(False, description="Open the graph, and so the arms, to other machines")
    rviz: bool = Field(False, description="Show the arms in RViz")
    console: Port | Literal["off"] = Field(8642, description="The web console's port, or off")
    console_host: str = Field("127.0.0.1", description="The address that the console listens on")


class RigArguments(GraphArguments):
    rig: str = Field("sim", description="A rig file, or sim, virtual, aloha1 or aloha2")


class LiveArguments(RigArguments):
    images: ImageFormat = Field("jpeg", description="How episodes store frames: jpeg or raw")
    seed: int | None = Field(
        None, ge=0, le=MAX_SEED, description="The seed of the first simulated scene"
    )
    gestures: bool = Field(True, description="Three quick squeezes start, keep, discard and undo")
    sounds: bool | None = Field(None, description="Confirm by sound; by default on a real rig")

    def create_timestamped_name(self) -> str:
        """Return a default file name. The namespace distinguishes graphs that start together."""
        suffix = "" if self.namespace == DEFAULT_NAMESPACE else self.namespace.replace("/", "-")
        return f"{datetime.now():%Y%m%d-%H%M%S}{suffix}"


class TeleopArguments(LiveArguments):
    dataset: Path = Field(description="The directory to add episodes to")
    episodes: int | None = Field(None, gt=0, description="End after this many are kept")
    prompt: Prompt = Field("", description="The task text to store with each episode")
    hands_free: bool = Field(False, description="The scripted operator uses gestures alone")
    bag: str = Field("off", description="A new directory for a bag, auto or off")


class RolloutArguments(LiveArguments):
    policy: str = Field(
        description="A checkpoint directory, a bundled one or ws://host:port; a,b compares"
    )
    prompt: Prompt = Field("", description="The task in words, for an openpi server")
    gripper: GripperConvention = Field(
        "openpi",
        description="An openpi server's gripper values: openpi, legacy if it was fine-tuned on "
        "this rig's exported episodes, or calibrated",
    )
    start_opening: float | None = Field(
        None, ge=0, le=1, description="Of the grippers, 0 closed to 1 open; by default the policy's"
    )
    executor: ExecutorName | None = Field(
        None, description=f"{', '.join(EXECUTORS)}; by default rtc for flow and ensemble for ACT"
    )
    execution_horizon: int | None = Field(
        None, gt=0, description="Rows to play before the next inference; by default half a chunk"
    )
    precision: Precision = Field("auto", description="auto, fp32, or int8 once quantised")
    trials: int | None = Field(None, gt=0, description="End after this many trials of each policy")
    results: Path | None = Field(None, description="The trials' report; one that exists is resumed")
    takeover: bool | None = Field(
        None, description="Enable the leaders for takeover; on a real rig, opt-in"
    )
    shadow: bool = Field(False, description="Teleoperate, beside a policy that commands nothing")
    dataset: Path | None = Field(
        None, description="A directory to record the rollouts in as episodes"
    )
    bag: str = Field("auto", description="A new directory for the bag, off, or auto: bags/<time>")


class PlayArguments(RigArguments):
    episode: Path = Field(description="The episode whose actions drive the followers")


class ReplayArguments(GraphArguments):
    namespace: Namespace = Field("/replay", description="The namespace of topics and services")
    bag: Path = Field(description="A rosbag2 directory or file")
    policy: str | None = Field(None, description="By default the checkpoint that ran")
    executor: ExecutorName | None = Field(None, description="By default the one that ran")
    rate: float = Field(1, gt=0, le=100, description="The speed, relative to real time")
    start: float = Field(0, ge=0, description="Seconds into the bag")
    paused: bool = Field(False, description="Wait for a step, or to be resumed")
    player: bool = Field(True, description="With false, `ros2 bag play` is to be the source")


LAUNCH_ARGUMENTS: dict[str, type[GraphArguments]] = {
    "teleop": TeleopArguments,
    "rollout": RolloutArguments,
    "replay": ReplayArguments,
    "play": PlayArguments,
}


def get_default_arguments(kind: str) -> dict[str, str]:
    """Return each argument's default as text, for `ros2 launch`. An empty string means unset."""
    return {
        name: "" if field.is_required() or field.default is None else str(field.default)
        for name, field in LAUNCH_ARGUMENTS[kind].model_fields.items()
    }
