"""The user's import options, and the result of reading a foreign checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aloha_act.common.choices import DecoderLayer
from aloha_act.common.errors import UserError
from aloha_act.policies.importers.weights import Weights


@dataclass(frozen=True)
class ImportOptions:
    """Settings from the user that a foreign checkpoint's files may not contain."""

    cameras: tuple[str, ...] | None = None
    image_size: tuple[int, int] | None = None
    heads: int | None = None
    rate_hz: float | None = None
    decoder_layer: DecoderLayer | None = None  # whose output is the action; None detects it


@dataclass
class ForeignCheckpoint:
    spec_values: dict[str, Any]  # the `PolicySpec` fields that depend on the format
    architecture: dict[str, Any]  # the `Architecture` fields that tensor shapes do not imply
    weights: Weights  # under LeRobot's keys
    statistics: Weights  # under `Act`'s keys
    notices: list[str] = field(default_factory=list)  # assumptions and omissions, for the user


def create_unsupported_error(source: Path, variant: str) -> UserError:
    return UserError(f"{source}: cannot import a model with {variant}")
