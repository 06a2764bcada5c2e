"""The schema of a checkpoint's policy.json. Reading it imports no torch."""

import hashlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    Field,
    computed_field,
    field_validator,
    model_validator,
)

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import read_bounded, resolve_bundled_path
from aloha_act.common.settings import StoredMetadata, parse_stored_metadata
from aloha_act.policies.config import ImageSize, ImageSizes, ModelConfig, expand_sizes
from aloha_act.robot.cameras import CameraName, Look
from aloha_act.robot.description import ALOHA_DESCRIPTION, RobotDescription

FORMAT_VERSION = 3  # the highest that can be read; see `PolicySpec.select_format_version`
SPEC_FILE = "policy.json"
WEIGHTS_FILE = "model.safetensors"

MAX_SPEC_BYTES = 10_000_000  # it lists the scene seed of each episode
MAX_WEIGHTS_BYTES = 8 << 30
MAX_IMAGE_TOKENS = 50_000


class TrainingRecord(StoredMetadata):
    recipe: str
    seed: int
    steps: int
    episodes: int  # including the validation split
    task: str | None = None  # set if all episodes are simulations of one task
    placement_seeds: tuple[int, ...]  # the scene seeds of the simulated episodes
    started_from: str | None = None  # SHA-256 of the weights that were fine-tuned


class PolicySpec(ModelConfig, StoredMetadata):
    """A checkpoint's inputs, outputs, model settings and provenance."""

    format_version: int = 2  # set by `save_checkpoint`
    description: RobotDescription
    cameras: tuple[CameraName, ...] = Field(min_length=1, max_length=16)
    gripper: Literal["calibrated", "legacy"]
    unnormalized_gripper_range: tuple[float, float] | None = None  # if set, no rig can run it
    look: Look | None = None  # how the training frames were rendered; None for real cameras
    render_size: ImageSizes  # of the training frames, before they were resized
    training: TrainingRecord | None = None
    imported_from: Literal["original", "lerobot"] | None = None
    weights_sha256: str = ""  # set by `save_checkpoint`

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rate_hz(self) -> float:
        return self.description.rate_hz

    @computed_field  # type: ignore[prop-decorator]
    @property
    def joint_names(self) -> tuple[str, ...]:
        return self.description.joint_names

    @property
    def image_sizes(self) -> dict[str, ImageSize]:
        """The model's input height and width for each camera, in the order of `cameras`."""
        return expand_sizes(self.image_size, self.cameras)

    @property
    def render_sizes(self) -> dict[str, ImageSize]:
        """The training frames' height and width for each camera, in the order of `cameras`."""
        return expand_sizes(self.render_size, self.cameras)

    def select_format_version(self) -> int:
        """Return the lowest version whose readers interpret this checkpoint correctly."""
        return 3 if self.architecture.backbone_per_camera or self.unnormalized_gripper_range else 2

    @model_validator(mode="wrap")
    @classmethod
    def _parse_stored_keys(cls, values: Any, handler: Callable[[Any], Any]) -> Any:
        """Default to ALOHA's groups, as version 1 implies, and check the derived keys."""
        if not isinstance(values, dict):
            return handler(values)
        if "description" not in values and "rate_hz" in values:
            description = {"groups": ALOHA_DESCRIPTION.groups, "rate_hz": values["rate_hz"]}
            values = values | {"description": description}
        cameras = values.get("cameras")
        for key in ("image_size", "render_size"):  # other cameras' entries are unknown keys
            if isinstance(values.get(key), dict) and isinstance(cameras, list | tuple):
                values = values | {key: {k: v for k, v in values[key].items() if k in cameras}}
        spec = handler(values)
        names = values.get("joint_names", spec.joint_names)
        if names not in (spec.joint_names, list(spec.joint_names)):
            raise ValueError(
                f"joint_names is {names}, expected in this order: {', '.join(spec.joint_names)}"
            )
        if (rate_hz := values.get("rate_hz", spec.rate_hz)) != spec.rate_hz:
            raise ValueError(f"rate_hz is {rate_hz}, expected the description's {spec.rate_hz:g}")
        return spec

    @field_validator("cameras")
    @classmethod
    def _validate_cameras(cls, cameras: tuple[str, ...]) -> tuple[str, ...]:
        if repeated := [camera for camera in cameras if cameras.count(camera) > 1]:
            raise ValueError(f"camera '{repeated[0]}' is named twice, expected unique names")
        return cameras

    @model_validator(mode="after")
    def _validate_image_sizes(self) -> "PolicySpec":
        for key, sizes in {"image_size": self.image_size, "render_size": self.render_size}.items():
            if isinstance(sizes, dict) and not sizes.keys() >= set(self.cameras):
                raise ValueError(
                    f"{key} has entries for {', '.join(sizes) or 'no camera'}, "
                    f"expected one for each of: {', '.join(self.cameras)}"
                )
        architecture = self.architecture
        stride_pixels = 2 ** (len(architecture.backbone_blocks) + 1) * architecture.token_stride
        token_count = sum(
            math.prod(math.ceil(side / stride_pixels) for side in size)
            for size in self.image_sizes.values()
        )
        if token_count > MAX_IMAGE_TOKENS and not architecture.keypoints:
            raise ValueError(
                f"image_size yields {token_count:,} tokens; the limit is {MAX_IMAGE_TOKENS:,}"
            )
        return self


def get_checkpoint_path(name_or_path: str | Path) -> Path:
    """Return the directory of a bundled checkpoint such as "example", or of an existing path."""
    return resolve_bundled_path("checkpoint", name_or_path, "checkpoints")


def read_spec(name_or_path: str | Path) -> PolicySpec:
    """Parse a checkpoint's policy.json, ignoring unknown keys at any depth.

    It also verifies the hash of the weights, so that a corrupt copy fails a launch early.
    """
    directory = get_checkpoint_path(name_or_path)
    path = directory / SPEC_FILE
    if not path.is_file():
        raise UserError(
            f"{directory} is not a checkpoint directory: it has no {SPEC_FILE}. "
            "`aloha-act import` converts checkpoints of the original ACT and of LeRobot"
        )
    try:
        values = json.loads(read_bounded(path, MAX_SPEC_BYTES))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{directory}: the checkpoint is damaged: {error}") from None
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{directory}: the checkpoint has format version {version}, expected at most "
            f"{FORMAT_VERSION}; update aloha_act"
        )
    spec = parse_stored_metadata(PolicySpec, values, path)
    if (digest := _compute_sha256(directory / WEIGHTS_FILE)) != spec.weights_sha256:
        raise UserError(
            f"{directory}: the checkpoint is damaged: {WEIGHTS_FILE} has SHA-256 "
            f"'{digest[:12]}', expected '{spec.weights_sha256[:12]}' as in {SPEC_FILE}"
        )
    return spec


def _compute_sha256(weights_path: Path) -> str:
    digest = hashlib.sha256()
    try:
        if (size := weights_path.stat().st_size) > MAX_WEIGHTS_BYTES:
            raise UserError(
                f"{weights_path} has {size:,} bytes, expected {MAX_WEIGHTS_BYTES >> 30} GiB at most"
            )
        with weights_path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise UserError(f"{weights_path}: {error.strerror}") from None
    return digest.hexdigest()
