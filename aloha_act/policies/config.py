"""The model settings that a recipe and the checkpoint trained from it have in common."""

from collections.abc import Callable, Iterable, Mapping
from types import GenericAlias
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    Discriminator,
    Field,
    PositiveInt,
    PrivateAttr,
    Tag,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from aloha_act.common.errors import format_invalid_choice
from aloha_act.common.settings import MAX_SIDE, Settings
from aloha_act.policies.registry import DEFAULT_POLICY_TYPE, POLICY_TYPES, PolicySettings
from aloha_act.robot.cameras import CameraName

MAX_TRANSFORMER_WEIGHTS = 1_000_000_000

Pixels = Annotated[int, Field(gt=0, le=MAX_SIDE)]
ImageSize = tuple[Pixels, Pixels]  # height, width
ImageSizes = Annotated[
    Annotated[ImageSize, Tag("shared")] | Annotated[dict[CameraName, ImageSize], Tag("per_camera")],
    Discriminator(lambda sizes: "per_camera" if isinstance(sizes, dict) else "shared"),
]
Size = TypeVar("Size")
BlockCount = Annotated[int, Field(ge=0, le=2)]


def expand_sizes(sizes: ImageSizes, cameras: Iterable[str]) -> dict[str, ImageSize]:
    """Return the size of each of `cameras`, in their order. A single size applies to all."""
    return {camera: sizes[camera] if isinstance(sizes, dict) else sizes for camera in cameras}


def collapse_sizes(sizes: Mapping[str, Size]) -> Size | dict[str, Size]:
    """Return a single size if all cameras have the same, and otherwise one per camera."""
    distinct = set(sizes.values())
    return distinct.pop() if len(distinct) == 1 else dict(sizes)


class Architecture(Settings):
    """The sizes of the backbone and the transformers. The defaults are the paper's."""

    # Residual blocks in each ResNet-18 stage; a shorter list omits the last stages.
    backbone_blocks: tuple[BlockCount, ...] = Field((2, 2, 2, 2), min_length=1, max_length=4)
    backbone_per_camera: bool = False  # as in ACT++; otherwise all cameras share one
    token_stride: int = Field(1, gt=0, le=8)  # feature cells along each side of an image token
    # Above 0, each camera yields one token, computed from this many spatial softmax keypoints.
    keypoints: int = Field(0, ge=0, le=1024)
    tag_tokens: bool = False  # add a learned camera and position embedding to each image token
    width: int = Field(512, gt=0, le=4096, multiple_of=4)
    heads: PositiveInt = 8
    feedforward: PositiveInt = 3200
    encoder_layers: int = Field(4, gt=0, le=64)
    decoder_layers: int = Field(7, gt=0, le=64)
    cvae_layers: int = Field(4, ge=0, le=64)  # 0 trains without the CVAE
    latent_size: int = Field(32, gt=0, le=4096)
    actions_per_query: PositiveInt = 1
    pre_norm: bool = False
    dropout: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _validate_sizes(self) -> "Architecture":
        if self.width % self.heads:
            raise ValueError(f"heads is {self.heads}, expected a divisor of width ({self.width})")
        if 0 in self.backbone_blocks[1:]:
            raise ValueError(
                f"backbone_blocks is {list(self.backbone_blocks)}, "
                "expected at least 1 block in each stage after the first"
            )
        if (weight_count := self.count_transformer_weights()) > MAX_TRANSFORMER_WEIGHTS:
            raise ValueError(
                f"the transformer layers need at least {weight_count:,} weights; "
                f"the limit is {MAX_TRANSFORMER_WEIGHTS:,}"
            )
        return self

    def count_transformer_weights(self, encoder_only: bool = False) -> int:
        """Return a lower bound: four attention and two feed-forward matrices per layer."""
        other_layers = 0 if encoder_only else self.decoder_layers + self.cvae_layers
        layer_weights = self.width * (4 * self.width + 2 * self.feedforward)
        return (self.encoder_layers + other_layers) * layer_weights


class ModelConfig(BaseModel):
    """The policy type and the model's dimensions.

    The type's own settings are read from, and written to, the section that has its name.
    Without `policy_type`, the presence of such a section selects the type.
    """

    policy_type: str = DEFAULT_POLICY_TYPE
    image_size: ImageSizes = (480, 640)
    chunk_size: int = Field(100, gt=0, le=2000)
    architecture: Architecture = Architecture()
    _policy_settings: PolicySettings = PrivateAttr()

    @property
    def policy_settings(self) -> Any:
        """An instance of the policy type's `settings` class."""
        return self._policy_settings

    @property
    def takes_prefix(self) -> bool:
        """Whether a new chunk can continue the executing chunk."""
        return POLICY_TYPES[self.policy_type].takes_prefix

    @field_validator("policy_type")
    @classmethod
    def _validate_policy_type(cls, name: str) -> str:
        if name not in POLICY_TYPES:
            choices = format_invalid_choice("policy type", name, POLICY_TYPES)
            raise ValueError(f"{choices}; another type needs its package to be installed")
        return name

    @model_validator(mode="wrap")
    @classmethod
    def _parse_policy_section(
        cls, values: Any, handler: Callable[[Any], Any], info: ValidationInfo
    ) -> Any:
        if not isinstance(values, dict):
            return handler(values)
        values = dict(values)
        # Known keys are skipped, since a registry miss scans the installed entry points.
        extra = [key for key in values if key not in cls.model_fields and not hasattr(cls, key)]
        section_names = [key for key in extra if key in POLICY_TYPES]
        for key in section_names:
            if values[key] is None:  # `flow: null` is the same as no such section
                del values[key]
        default_name = next((key for key in section_names if key in values), DEFAULT_POLICY_TYPE)
        name = str(values.setdefault("policy_type", default_name))
        section = values.pop(name, {})
        config = handler(values)
        # Validated under its key, so that an error is located in the section.
        section_type: Any = GenericAlias(dict, (str, POLICY_TYPES[name].settings))
        parsed = TypeAdapter(section_type).validate_python({name: section}, context=info.context)
        config._policy_settings = parsed[name]
        config._validate_chunk_size()
        config._policy_settings.validate_config(config)
        return config

    @model_serializer(mode="wrap")
    def _serialize_policy_section(self, handler: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        values = handler(self)
        if "policy_type" in values and (section := self._policy_settings.model_dump(mode="json")):
            values[self.policy_type] = section
        return values

    def _validate_chunk_size(self) -> None:
        if self.chunk_size % (group_size := self.architecture.actions_per_query):
            raise ValueError(
                f"chunk_size is {self.chunk_size}, "
                f"expected a multiple of actions_per_query ({group_size})"
            )
