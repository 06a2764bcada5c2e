"""Reduces a foreign model's state and action columns to ALOHA's joints, and checks their units."""

import math
from pathlib import Path

import torch

from aloha_act.common.errors import UserError
from aloha_act.datasets.gripper_units import MAX_WIDTH_M, MIN_REACHED_FRACTION, OPENING_RANGE
from aloha_act.policies.importers.foreign import ForeignCheckpoint, create_unsupported_error
from aloha_act.policies.importers.weights import Weights
from aloha_act.robot.description import ALOHA_DESCRIPTION

JOINT_COUNT = ALOHA_DESCRIPTION.state_size
BASE_COLUMN_COUNT = 2  # ACT++ appends the base's linear and angular velocity to each action
# LeRobot's ALOHA driver lists the shoulder's and the elbow's second motor after the first.
SHADOW_INDICES = (2, 4, 11, 13)
INPUT_LAYERS = {
    "qpos": ("encoder_robot_state_input_proj", "vae_encoder_robot_state_input_proj"),
    "action": ("vae_encoder_action_input_proj",),
}

MIN_WIDTH_STD_M = 0.004  # a gripper that varies less does not reveal its unit


def select_joint_columns(checkpoint: ForeignCheckpoint, source: Path) -> None:
    """Remove, in place, the columns of shadow motors and of a mobile base."""
    weights = checkpoint.weights
    sizes = (
        weights[f"{INPUT_LAYERS['qpos'][0]}.weight"].shape[1],
        len(weights["action_head.weight"]),
    )
    origin = checkpoint.spec_values["imported_from"]
    has_base = origin == "original" and sizes == (JOINT_COUNT, JOINT_COUNT + BASE_COLUMN_COUNT)
    has_shadows = origin == "lerobot" and set(sizes) == {JOINT_COUNT + len(SHADOW_INDICES)}
    if not (has_base or has_shadows or sizes == (JOINT_COUNT, JOINT_COUNT)):
        raise create_unsupported_error(
            source, f"{sizes[0]} joints in and {sizes[1]} out; a stationary ALOHA has {JOINT_COUNT}"
        )
    for kind, size in zip(INPUT_LAYERS, sizes, strict=True):
        for name in (f"{kind}_normaliser.mean", f"{kind}_normaliser.std"):
            if (shape := tuple(checkpoint.statistics[name].shape)) != (size,):
                raise UserError(
                    f"{source}: the {kind} statistics have shape {shape}, "
                    f"expected ({size},) as in the weights"
                )
    if has_base:
        _keep_columns(checkpoint, "action", list(range(JOINT_COUNT)))
        checkpoint.notices.append(
            f"The last {BASE_COLUMN_COUNT} of its {sizes[1]} actions, a mobile base's velocities, "
            "are dropped: the base is not driven, and only the arms move."
        )
    elif has_shadows:
        for kind in INPUT_LAYERS:
            _fold_shadow_inputs(checkpoint, kind)
            _keep_columns(checkpoint, kind, [i for i in range(sizes[0]) if i not in SHADOW_INDICES])
        checkpoint.notices.append(
            f"Its columns {', '.join(map(str, SHADOW_INDICES))} are assumed to be shadow motors: "
            "each reads the joint before it, and its action is dropped."
        )


def _list_input_layers(weights: Weights, kind: str) -> list[str]:
    return [layer for layer in INPUT_LAYERS[kind] if f"{layer}.weight" in weights]


def _fold_shadow_inputs(checkpoint: ForeignCheckpoint, kind: str) -> None:
    """Add each shadow column's weights to its joint's, as if both had the joint's raw value."""
    weights = checkpoint.weights
    mean, std = (checkpoint.statistics[f"{kind}_normaliser.{name}"] for name in ("mean", "std"))
    shadows = torch.tensor(SHADOW_INDICES)
    joints = shadows - 1
    for layer in _list_input_layers(weights, kind):
        weight = weights[f"{layer}.weight"]
        raw_weight = weight[:, shadows] / std[shadows]
        weights[f"{layer}.weight"] = weight.index_add(1, joints, raw_weight * std[joints])
        offset = raw_weight @ (mean[joints] - mean[shadows])
        weights[f"{layer}.bias"] = weights[f"{layer}.bias"] + offset


def _keep_columns(checkpoint: ForeignCheckpoint, kind: str, indices: list[int]) -> None:
    weights, statistics = checkpoint.weights, checkpoint.statistics
    for name in (f"{kind}_normaliser.mean", f"{kind}_normaliser.std"):
        statistics[name] = statistics[name][indices]
    for layer in _list_input_layers(weights, kind):
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"][:, indices]
    if kind == "action":
        for name in ("action_head.weight", "action_head.bias"):
            weights[name] = weights[name][indices]


def validate_units(statistics: Weights, source: Path) -> None:
    """Reject statistics that are not of radians and gripper openings. No format stores units."""
    grippers, names = ALOHA_DESCRIPTION.gripper_indices, ALOHA_DESCRIPTION.joint_names
    means, stds = (
        torch.stack([statistics[f"{kind}_normaliser.{name}"] for kind in ("qpos", "action")])
        for name in ("mean", "std")
    )
    cause = (
        "its units are not stored, and it was not trained on radians and the original ALOHA's "
        "gripper values, which span about 0 to 1"
    )
    for row in means.tolist():
        for index, mean in enumerate(row):
            low, high = OPENING_RANGE if index in grippers else (-math.tau, math.tau)
            if mean < low or mean > high:
                raise UserError(
                    f"{source}: cannot import a model whose {names[index]} averages {mean:.3g}: "
                    f"{cause}. Trossen 2.0's episodes can be given to `aloha-act train`, or "
                    "exported, as they are"
                )
    means, stds = means[:, grippers], stds[:, grippers]
    max_value = float((means.abs() + 2 * stds).max())
    observed, commanded = means
    reaches_command = (commanded >= MIN_WIDTH_STD_M) & (
        observed >= MIN_REACHED_FRACTION * commanded
    )
    if max_value <= MAX_WIDTH_M and (reaches_command & (stds >= MIN_WIDTH_STD_M).all(0)).any():
        raise UserError(
            f"{source}: cannot import a model whose grippers stay below about {max_value:.2g}, "
            f"as widths in metres do: {cause}"
        )
