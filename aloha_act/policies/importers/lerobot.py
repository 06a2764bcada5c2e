"""Reads LeRobot's ACT checkpoints, in its current and earlier layouts."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import read_bounded
from aloha_act.policies.config import collapse_sizes
from aloha_act.policies.importers.files import CONFIG_FILE
from aloha_act.policies.importers.foreign import (
    ForeignCheckpoint,
    ImportOptions,
    create_unsupported_error,
)
from aloha_act.policies.importers.lerobot_rate import find_rate
from aloha_act.policies.importers.weights import Weights, select_prefix
from aloha_act.policies.spec import MAX_SPEC_BYTES

STATE, ACTION, IMAGE_PREFIX = "observation.state", "action", "observation.image"
ENVIRONMENT = "observation.environment_state"
EPSILON = 1e-8  # LeRobot adds it to the standard deviation of inputs, but not of outputs

# The only values of these settings that `Act` reproduces.
REQUIRED_SETTINGS = {
    "type": "act",
    "n_obs_steps": 1,
    "vision_backbone": "resnet18",
    "replace_final_stride_with_dilation": False,
    "feedforward_activation": "relu",
    "use_peft": False,
}
# From a key of 2024 to its current name.
RENAMED_KEYS = {"encoder_robot_and_latent_pos_embed.weight": "encoder_1d_feature_pos_embed.weight"}
NORMALIZER_STEPS = {"normalizer_processor", "unnormalizer_processor"}
IDENTITY_STEPS = {"rename_observations_processor", "to_batch_processor", "device_processor"}


def read_config(directory: Path) -> dict[str, Any]:
    """Return the checkpoint's config.json, or raise UserError if `Act` cannot reproduce it."""
    config = json.loads(read_bounded(directory / CONFIG_FILE, MAX_SPEC_BYTES))
    for setting, required in REQUIRED_SETTINGS.items():
        if config.get(setting, required) != required:
            raise create_unsupported_error(directory, f"{setting} = {config[setting]}")
    return config


def read_lerobot(directory: Path, tensors: Weights, options: ImportOptions) -> ForeignCheckpoint:
    """Interpret `tensors`, with the configuration and processor files in `directory`."""
    config = read_config(directory)
    images = _parse_image_sizes(directory, config)
    weights = {
        RENAMED_KEYS.get(name, name): tensor
        for name, tensor in select_prefix("model.", tensors).items()
    }
    original_names = _read_original_names(directory)
    cameras = options.cameras or tuple(
        original_names.get(name, name).rpartition(".")[2] for name in images
    )
    if len(cameras) != len(images):
        raise UserError(
            f"{directory}: --cameras must give one name for each of: {', '.join(images)}"
        )
    image_size = collapse_sizes(dict(zip(cameras, images.values(), strict=True)))
    if options.image_size not in (None, image_size):
        raise UserError(
            f"{directory}: --image-size contradicts {CONFIG_FILE}: found {options.image_size}, "
            f"expected {image_size}"
        )
    if options.heads not in (None, config["n_heads"]):
        raise UserError(
            f"{directory}: --heads contradicts {CONFIG_FILE}: found {options.heads}, "
            f"expected {config['n_heads']}"
        )

    statistics = _read_statistics(directory, tensors, list(images))
    rate_hz, notices = options.rate_hz, []
    if rate_hz is None:
        rate_hz, origin = find_rate(directory)
        notices.append(f"Its rate is {rate_hz:g} Hz, according to {origin}.")
    spec_values = {
        "imported_from": "lerobot",
        "cameras": cameras,
        "image_size": image_size,
        "rate_hz": rate_hz,
    }
    architecture = {"heads": config["n_heads"], "pre_norm": config["pre_norm"]}
    return ForeignCheckpoint(spec_values, architecture, weights, statistics, notices)


def _parse_image_sizes(directory: Path, config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    if "input_shapes" in config:  # until January 2025
        shapes = config["input_shapes"]
        modes = config["input_normalization_modes"] | config["output_normalization_modes"]
    else:
        shapes = {name: feature["shape"] for name, feature in config["input_features"].items()}
        modes = {
            kind: config["normalization_mapping"][kind] for kind in ("VISUAL", "STATE", "ACTION")
        }
    for feature, mode in modes.items():
        if mode.upper() != "MEAN_STD":
            raise create_unsupported_error(directory, f"{mode} normalization of {feature}")
    images = {n: (shape[1], shape[2]) for n, shape in shapes.items() if n.startswith(IMAGE_PREFIX)}
    # LeRobot also lists a dataset's other observations, such as effort, but its ACT reads none.
    visual = {n for n, shape in shapes.items() if len(shape) == 3}
    if unsupported := (visual - images.keys()) | (shapes.keys() & {ENVIRONMENT}):
        raise create_unsupported_error(directory, f"the input {', '.join(sorted(unsupported))}")
    if not images:
        raise create_unsupported_error(directory, "no camera")
    return images


def _read_statistics(directory: Path, tensors: Weights, images: list[str]) -> Weights:
    """Return the statistics under `Act`'s keys.

    LeRobot leaves a feature without statistics unnormalized; here that raises UserError.
    """
    inputs = select_prefix("normalize_inputs.buffer_", tensors) or _read_processor_state(
        directory, "pre"
    )
    outputs = select_prefix("unnormalize_outputs.buffer_", tensors) or _read_processor_state(
        directory, "post"
    )

    def get_statistic(source: Weights, feature: str, name: str) -> torch.Tensor:
        # Buffer names have "_" for each ".", and LeRobot's migration script then has "." for each
        # "_", including those in a camera's name.
        for key in (feature, feature.replace(".", "_"), feature.replace("_", ".")):
            if f"{key}.{name}" in source:
                return source[f"{key}.{name}"].flatten().float()
        raise UserError(f"{directory}: it has no {name} of {feature}, and cannot run unnormalized")

    statistics = {}
    for name, epsilon in {"mean": 0, "std": EPSILON}.items():
        pixels = torch.stack([get_statistic(inputs, image, name) for image in images])
        statistics[f"observation.vision.pixel_{name}"] = pixels + epsilon
        statistics[f"qpos_normaliser.{name}"] = get_statistic(inputs, STATE, name) + epsilon
        statistics[f"action_normaliser.{name}"] = get_statistic(outputs, ACTION, name)
    return statistics


def _read_processor_steps(directory: Path, stage: str) -> list[dict[str, Any]]:
    path = directory / f"policy_{stage}processor.json"
    return json.loads(read_bounded(path, MAX_SPEC_BYTES))["steps"] if path.exists() else []


def _read_original_names(directory: Path) -> dict[str, str]:
    """Map the model's feature names to the robot's, which differ after `--rename_map`."""
    rename_maps = (
        step.get("config", {}).get("rename_map", {})
        for step in _read_processor_steps(directory, "pre")
    )
    return {new: old for rename_map in rename_maps for old, new in rename_map.items()}


def _read_processor_state(directory: Path, stage: str) -> Weights:
    state = {}
    for step in _read_processor_steps(directory, stage):
        kind = step.get("registry_name") or step["class"]
        if kind not in NORMALIZER_STEPS | IDENTITY_STEPS:
            raise create_unsupported_error(directory, f"the processing step {kind}")
        if kind in NORMALIZER_STEPS and "state_file" in step:
            state.update(load_file(directory / Path(step["state_file"]).name))
    return state
