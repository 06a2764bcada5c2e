"""Creates the model that training starts from: with an ImageNet backbone, or from a checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import Demonstration
from aloha_act.policies.backbone import convert_torchvision_weights
from aloha_act.policies.checkpoint import create_model
from aloha_act.policies.model import ChunkModel
from aloha_act.policies.spec import PolicySpec

MIN_STD = 0.01  # or normalization would amplify the noise of a joint that barely moved


def create_initial_model(
    spec: PolicySpec, training: Sequence[Demonstration], backbone: str
) -> ChunkModel:
    """Return a random model with the statistics of `training`, and the `backbone` weights."""
    model = create_model(spec)
    _fit_normalizers(model, training, slice(None))
    if backbone != "none":
        _load_backbone(model, backbone)
    return model


def create_fine_tuning_model(
    spec: PolicySpec, training: Sequence[Demonstration], parent: ChunkModel
) -> ChunkModel:
    """Return a model with the weights and statistics of `parent`.

    If the gripper convention differs, the grippers' statistics are computed from `training`.
    """
    model = create_model(spec)
    model.load_state_dict(parent.state_dict())
    if spec.gripper != parent.spec.gripper and spec.look is None:  # in simulation they are equal
        _fit_normalizers(model, training, spec.description.gripper_indices)
    return model


def _fit_normalizers(
    model: ChunkModel, training: Sequence[Demonstration], columns: slice | list[int]
) -> None:
    for normalizer, arrays in [
        (model.qpos_normaliser, [demo.qpos for demo in training]),
        (model.action_normaliser, [demo.action for demo in training]),
    ]:
        values = torch.from_numpy(np.concatenate(arrays))[:, columns].double()
        normalizer.mean[columns] = values.mean(dim=0).float()
        normalizer.std[columns] = values.std(dim=0, correction=0).clamp(min=MIN_STD).float()


def _load_backbone(model: ChunkModel, source: str) -> None:
    try:
        is_file = source.endswith(".safetensors")
        path = (
            Path(source).expanduser() if is_file else hf_hub_download(source, "model.safetensors")
        )
        state = convert_torchvision_weights(
            load_file(path), model.spec.architecture.backbone_blocks
        )
        for backbone in model.observation.vision.backbones:
            backbone.load_state_dict(state)
    except Exception as error:  # the hub, its HTTP client and safetensors share no error type
        raise UserError(
            f"cannot load ResNet-18 weights from '{source}': {' '.join(str(error).split())} "
            "(a recipe's backbone_weights may name a .safetensors file, or be 'none')"
        ) from None
