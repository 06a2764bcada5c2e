"""Reads checkpoints of the original ACT code and its forks: weights and `dataset_stats.pkl`."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from aloha_act.common.errors import UserError
from aloha_act.policies.importers.foreign import (
    ForeignCheckpoint,
    ImportOptions,
    create_unsupported_error,
)
from aloha_act.policies.importers.weights import Weights, count_backbones, select_prefix
from aloha_act.policies.observation import IMAGENET_MEAN, IMAGENET_STD
from aloha_act.robot.description import ALOHA_DESCRIPTION

STATS_FILE = "dataset_stats.pkl"

LEROBOT_NAMES = {
    "backbones.0.0.body.": "backbone.",
    "input_proj.": "encoder_img_feat_input_proj.",
    "input_proj_robot_state.": "encoder_robot_state_input_proj.",
    "latent_out_proj.": "encoder_latent_input_proj.",
    "additional_pos_embed.": "encoder_1d_feature_pos_embed.",
    "transformer.encoder.": "encoder.",
    "transformer.decoder.": "decoder.",
    "query_embed.": "decoder_pos_embed.",
    "action_head.": "action_head.",
    "encoder.": "vae_encoder.",
    "cls_embed.": "vae_encoder_cls_embed.",
    "latent_proj.": "vae_encoder_latent_output_proj.",
    "encoder_joint_proj.": "vae_encoder_robot_state_input_proj.",
    "encoder_action_proj.": "vae_encoder_action_input_proj.",
}
UNSUPPORTED_VARIANTS = {
    "lang_embed_proj.": "a language input",
    "backbones.0.0.body.features.": "a backbone other than ResNet-18",
    "backbones.0.0.body.layer1.2.": "a backbone other than ResNet-18",
    "input_proj_env_state.": "an environment state in place of images",
}


class ArrayUnpickler(pickle.Unpickler):
    """Unpickles NumPy arrays, and rejects every other callable."""

    def find_class(self, module: str, name: str) -> Any:
        # Taken from NumPy's own pickles, as their module differs between its versions.
        constructors = (np.zeros(1).__reduce_ex__(protocol)[0] for protocol in (4, 5))
        allowed: list[Any] = [np.ndarray, np.dtype, *constructors]
        for function in allowed:
            if module.partition(".")[0] == "numpy" and name == function.__name__:
                return function
        raise pickle.UnpicklingError(
            f"the pickle calls {module}.{name}, expected only NumPy arrays"
        )


def read_original(directory: Path, tensors: Weights, options: ImportOptions) -> ForeignCheckpoint:
    """Interpret `tensors`, with the statistics in `directory`."""
    if not (options.cameras and options.image_size and options.heads):
        flags = {
            "--cameras (the task's camera_names, as in --cameras top)": options.cameras,
            "--image-size (480x640 unless the code was changed)": options.image_size,
            "--heads (8 unless the code was changed)": options.heads,
        }
        missing = ", ".join(flag for flag, value in flags.items() if not value)
        raise UserError(
            f"{directory}: an original ACT checkpoint does not store these settings; give {missing}"
        )

    weights = _rename_weights(select_prefix("model.", tensors), directory)
    notices = []
    if (backbone_count := count_backbones(weights)) > 1:
        if backbone_count != len(options.cameras):
            raise UserError(
                f"{directory}: --cameras has {len(options.cameras)} names, expected "
                f"{backbone_count}: one for each backbone, in the order of the task's camera_names"
            )
        notices.append(
            "It has a backbone per camera, so --cameras must have the order of its camera_names."
        )
    rate_hz = options.rate_hz or ALOHA_DESCRIPTION.rate_hz
    if not options.rate_hz:
        notices.append(
            f"Its rate is assumed to be {rate_hz:g} Hz, which the ACT trainers fix; "
            "for episodes of another rate, give --rate HZ."
        )
    spec_values = {
        "imported_from": "original",
        "cameras": options.cameras,
        "image_size": options.image_size,
        "rate_hz": rate_hz,
    }
    architecture = {"heads": options.heads, "decoder_layers": _count_trained_layers(weights)}
    statistics = _read_statistics(directory / STATS_FILE)
    for name, pixels in {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}.items():
        statistics[f"observation.vision.pixel_{name}"] = torch.tensor(
            [pixels] * len(options.cameras)
        )
    return ForeignCheckpoint(spec_values, architecture, weights, statistics, notices)


def _rename_weights(original_weights: Weights, directory: Path) -> Weights:
    """Return the weights under LeRobot's keys. Backbones after the first get `Act`'s prefix."""
    for prefix, variant in UNSUPPORTED_VARIANTS.items():
        if select_prefix(prefix, original_weights):
            raise create_unsupported_error(directory, variant)
    latent_size = original_weights["latent_out_proj.weight"].shape[1]
    if len(original_weights.get("latent_proj.bias", ())) == latent_size:  # no log variances
        raise create_unsupported_error(directory, "a vector-quantized latent (ACT++'s --use_vq)")
    names = dict(LEROBOT_NAMES)
    index = 1
    while select_prefix(prefix := f"backbones.{index}.0.body.", original_weights):
        names[prefix] = f"other_backbones.{index - 1}."
        index += 1
    return {
        renamed + name: tensor
        for prefix, renamed in names.items()
        for name, tensor in select_prefix(prefix, original_weights).items()
    }


def _count_trained_layers(weights: Weights) -> int:
    """Return the number of decoder layers up to the one whose output the loss was computed on.

    The published code reads the first layer's output, and a common patch reads the last's.
    Later layers get no gradient, so their norm biases keep their initial value of exactly 0.
    """
    trained_indices = (
        int(match[1])
        for name, tensor in weights.items()
        if (match := re.fullmatch(r"decoder\.layers\.(\d+)\.norm\d\.bias", name)) and tensor.any()
    )
    return max(trained_indices, default=0) + 1


def _read_statistics(path: Path) -> Weights:
    try:
        with path.open("rb") as file:
            stats = ArrayUnpickler(file).load()
        return {
            f"{kind}_normaliser.{name}": torch.tensor(stats[f"{kind}_{name}"], dtype=torch.float32)
            for kind in ("qpos", "action")
            for name in ("mean", "std")
        }
    except Exception as error:  # a corrupt pickle can raise anything
        raise UserError(f"{path}: cannot read the statistics: {error}") from None
