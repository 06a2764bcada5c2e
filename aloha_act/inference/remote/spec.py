"""A server's metadata, and the options that a request may add to openpi's fields."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, model_validator

from aloha_act.common.choices import GripperConvention
from aloha_act.common.errors import UserError
from aloha_act.common.settings import Settings, StoredMetadata, parse_stored_metadata
from aloha_act.inference.remote.wire import parse_mapping
from aloha_act.policies.config import ImageSize, ImageSizes, collapse_sizes, expand_sizes
from aloha_act.policies.spec import PolicySpec
from aloha_act.robot.cameras import CameraName, Look
from aloha_act.robot.description import ALOHA_DESCRIPTION, RobotDescription
from aloha_act.robot.joints import Pose

EXTENSION = "aloha_act"  # its key in the metadata and in a request
OPENPI_SIZE = (224, 224)
OPENPI_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")  # it ignores cam_low
OPENPI_NAMES = {"top": "cam_high"}  # as in its example for the simulator
ALOHA_RESET_POSE: Pose = (0.0, -0.96, 1.16, 0.0, -0.3, 0.0)  # rad; where ALOHA's episodes start


class RemoteSpec(StoredMetadata):
    """The fields of `PolicySpec` that a client needs."""

    # None for openpi's server. Version 1 implies ALOHA's joints and one size for all cameras.
    extension: Literal[1, 2] | None
    description: RobotDescription
    cameras: tuple[CameraName, ...] = Field(min_length=1)
    image_size: ImageSizes
    render_size: ImageSizes
    look: Look | None
    chunk_size: NonNegativeInt  # 0 until openpi's server has sent a chunk
    gripper: GripperConvention
    takes_prefix: bool
    weights_sha256: str = Field(pattern="^[0-9a-f]{0,64}$")
    reset_pose: Pose | None = None  # the start pose that openpi's client would use
    training: ClassVar[None] = None  # not in the metadata
    imported_from: ClassVar[None] = None

    @property
    def image_sizes(self) -> dict[str, ImageSize]:
        return expand_sizes(self.image_size, self.cameras)

    @property
    def render_sizes(self) -> dict[str, ImageSize]:
        return expand_sizes(self.render_size, self.cameras)

    @model_validator(mode="after")
    def _validate_sizes(self) -> "RemoteSpec":
        for key, sizes in {"image_size": self.image_size, "render_size": self.render_size}.items():
            if isinstance(sizes, dict) and (missing := set(self.cameras) - sizes.keys()):
                raise ValueError(f"{key} lacks camera '{min(missing)}', expected one size for each")
        return self


class RequestOptions(Settings):
    """The extension's map in a request. The defaults describe openpi's client."""

    # None is the original ALOHA convention, with the constants of the server's `--gripper`.
    gripper: Literal["calibrated", "legacy"] | None = None
    resized: bool = False  # the images are whole frames, stretched to `image_size`
    seed: int = Field(0, ge=0, lt=2**63)
    prefix: Any = None  # a packed (rows, action_size)
    delay_ticks: NonNegativeInt = 0


def create_metadata(spec: PolicySpec) -> dict[str, Any]:
    """Return a server's first message, in the lowest extension version that describes `spec`."""
    is_aloha = spec.description.groups == ALOHA_DESCRIPTION.groups
    sizes = {
        "image_size": collapse_sizes(spec.image_sizes),
        "render_size": collapse_sizes(spec.render_sizes),
    }
    has_mixed_sizes = any(isinstance(size, dict) for size in sizes.values())
    copied_names = "cameras", "look", "chunk_size", "gripper", "takes_prefix", "weights_sha256"
    extension = {
        "extension": 1 if is_aloha and not has_mixed_sizes else 2,
        "description": spec.description.model_dump(),
        "rate_hz": spec.description.rate_hz,
        **sizes,
        **{name: getattr(spec, name) for name in copied_names},
    }
    return ({"reset_pose": ALOHA_RESET_POSE} if is_aloha else {}) | {EXTENSION: extension}


def parse_metadata(
    metadata: dict[str, Any], rig_cameras: Collection[str], gripper: GripperConvention
) -> RemoteSpec:
    """Parse a server's first message.

    A server without the extension is treated as one of openpi's ALOHA policies, which uses
    `rig_cameras` and the convention `gripper`.
    """
    if EXTENSION in metadata:
        values = parse_mapping(metadata[EXTENSION], f"the metadata's '{EXTENSION}'")
        if values.get("extension") == 1:
            description = {"groups": ALOHA_DESCRIPTION.groups, "rate_hz": values.get("rate_hz")}
            values = {"description": description} | values
        return parse_stored_metadata(RemoteSpec, values, "the server's metadata")
    high_camera, *wrist_cameras = OPENPI_CAMERAS
    overhead = next((name for name in (high_camera, *OPENPI_NAMES) if name in rig_cameras), None)
    if overhead is None:
        raise UserError(
            "an openpi server needs a camera named cam_high or top; "
            f"the rig has: {', '.join(rig_cameras)}"
        )
    assumed = {
        "extension": None,
        "description": ALOHA_DESCRIPTION,
        "cameras": (overhead, *(name for name in wrist_cameras if name in rig_cameras)),
        "image_size": OPENPI_SIZE,
        "render_size": (480, 640),
        "look": "gym",
        "chunk_size": 0,
        "gripper": gripper,
        "takes_prefix": False,
        "weights_sha256": "",
        "reset_pose": metadata.get("reset_pose"),
    }
    return parse_stored_metadata(RemoteSpec, assumed, "the server's metadata")
