"""A recipe: the model configuration and the training settings. The defaults are the paper's."""

from pathlib import Path
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from aloha_act.common.filesystem import resolve_bundled_path
from aloha_act.common.settings import Settings, read_yaml
from aloha_act.policies.config import ModelConfig


class Recipe(ModelConfig, Settings):
    # A Hugging Face repository or a safetensors file with ResNet-18's weights, or "none".
    backbone_weights: str = "timm/resnet18.tv_in1k"
    kl_weight: NonNegativeFloat = 10
    steps: PositiveInt = 100_000
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-5
    backbone_learning_rate: NonNegativeFloat = 1e-5  # 0 freezes the backbone
    muon: bool = False  # for the transformer's matrices, in place of AdamW
    weight_decay: NonNegativeFloat = 1e-4
    schedule: Literal["constant", "one_cycle"] = "constant"
    max_gradient_norm: PositiveFloat | None = None
    held_out: float = Field(0.1, ge=0, le=0.5)  # the fraction of episodes for validation
    hold_last_action: bool = False  # past an episode's end: repeat its last action, or mask
    qpos_noise: NonNegativeFloat = 0  # rad
    max_frame_lag: NonNegativeInt = 0  # ticks by which a frame may be older than the recorded one
    camera_dropout: float = Field(0, ge=0, le=1)  # the probability of zeroing each camera but one
    image_shift: float = Field(0, ge=0, le=0.25)  # maximum, as a fraction of each side
    light_change: float = Field(0, ge=0, le=0.75)  # maximum, as a fraction of the exposure
    # On a GPU: a CUDA graph, asynchronous steps and a feature table. See docs/training.md.
    gpu_optimizations: bool = False

    @property
    def features_are_fixed(self) -> bool:
        """Whether the backbone's features of a frame are the same on every step."""
        return not (self.backbone_learning_rate or self.image_shift or self.light_change)


def load_recipe(name_or_path: str | Path) -> Recipe:
    """Read a bundled recipe such as "fast", or a YAML file. An unknown key raises UserError."""
    return read_yaml(Recipe, resolve_bundled_path("recipe", name_or_path, "config/recipes"))
