"""Validates an episode's actions for playback on a rig, and converts its gripper values."""

from aloha_act.common.errors import UserError
from aloha_act.datasets.demonstrations import format_descriptions
from aloha_act.datasets.reader import Episode
from aloha_act.robot.gripper_conversion import select_conversion
from aloha_act.robot.grippers import describe_unnormalized_range
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Rig


def get_playable_actions(episode: Episode, rig: Rig) -> Float64Array:
    """Return the (T, action_size) actions with the calibrated gripper values of `rig`."""
    path, actions = episode.path, episode.action.astype(float)
    if len(actions) < 2:
        raise UserError(f"{path}: no motion to play: {len(actions)} rows, expected at least 2")
    gripper_range = episode.unnormalized_gripper_range
    reasons = [describe_unnormalized_range(*gripper_range)] if gripper_range else []
    if reason := "; ".join(filter(None, [*reasons, episode.describe_unknown_rate()])):
        raise UserError(f"{path}: {reason}")
    if episode.description != rig.description:
        recorded, expected = format_descriptions(episode.description, rig.description)
        raise UserError(f"{path}: recorded with {recorded}, but the rig has {expected}")
    if reason := episode.describe_invalid_values("action"):
        raise UserError(f"{path}: {reason}")
    conversion = select_conversion(episode.gripper, rig, str(path))
    return conversion.actions_from_legacy(actions) if conversion else actions
