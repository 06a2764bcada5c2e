"""The HDF5 paths and format versions of an episode file. docs/formats.md describes them."""

from typing import Annotated, Literal

from pydantic import Field

from aloha_act.common.settings import StoredMetadata
from aloha_act.robot.cameras import Look
from aloha_act.robot.description import ALOHA_DESCRIPTION, RobotDescription

MAX_FORMAT_VERSION = 2
IMPORTED_FORMAT_VERSION = 2  # a version 1 reader requires a rig

Driver = Literal["leaders", "policy"]
Outcome = Literal["kept", "success", "failure", "interrupted", "discarded"]
StoredGripperConvention = Literal["calibrated", "legacy"]
# The task text. An HDF5 string cannot hold a null character.
Prompt = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]

# The paths that the original ALOHA software uses.
QPOS = "observations/qpos"
QVEL = "observations/qvel"
EFFORT = "observations/effort"
ACTION = "action"
RAW_IMAGES = "observations/images"

# Older loaders assume that a JPEG under RAW_IMAGES has red and blue swapped. These JPEGs do not,
# so they have their own path, and those loaders fail with a KeyError.
JPEG_BYTES = "observations/jpeg/bytes"
JPEG_SPANS = "observations/jpeg/spans"

# The paths of forks.
VIDEO_PATHS = "observations/video_paths"
FOREIGN_STAMPS = tuple(
    group + name
    for group in ("", "observations/")
    for name in ("timestamp", "timestamps", "time_stamp", "time_stamps", "time")
)
ROBOTWIN_JOINTS = "joint_action"
ROBOTWIN_CAMERAS = "observation"

COMMAND = "command"
BY_OPERATOR = "by_operator"
STATE_STAMPS = "stamps/state"
LEADER_STAMPS = "stamps/leaders"
FRAME_STAMPS = "stamps/frames"

# These change while the file is being written.
ROWS = "rows"
OUTCOME = "outcome"
FLAGS = "flags"
FLAG_SPANS = "flag_spans"  # the index of a flag, and the first and last stamp that it covers

TimeSpan = tuple[int, int]  # the first and the last stamp, in ns
UNBOUNDED_SPAN: TimeSpan = 0, 2**63 - 1

OUTCOME_BYTES = 16
IMPORTED_FROM = "imported_from"  # a root attribute, in place of `rig`

LEROBOT_INFO_PATH = "meta/info.json"
LEROBOT_CONVENTIONS_PATH = "meta/aloha_act.json"  # `ValueConventions`, which LeRobot does not store


class UnsupportedLayoutError(ValueError):
    """The file is valid HDF5, but its layout or size is not supported."""


class ValueConventions(StoredMetadata):
    """How to interpret the values of episodes that have no rig."""

    description: RobotDescription
    gripper: StoredGripperConvention
    sim: bool = False
    look: Look | None = None


def has_aloha_groups(description: RobotDescription) -> bool:
    """Return whether the columns are those that format version 1 and ALOHA's software assume."""
    return description.groups == ALOHA_DESCRIPTION.groups


def select_format_version(description: RobotDescription) -> int:
    """Return the lowest format version whose readers interpret `description` correctly.

    A version 1 reader assumes ALOHA's joint groups, and truncates `rate_hz` to an integer.
    """
    return 1 if has_aloha_groups(description) and description.rate_hz % 1 == 0 else 2
