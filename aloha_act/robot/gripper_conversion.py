"""Decides whether gripper values need converting, and with which constants."""

from aloha_act.common.choices import GripperConvention
from aloha_act.common.errors import UserError
from aloha_act.robot.grippers import GripperRange, LegacyConversion, LegacyGripper
from aloha_act.robot.rig import Rig

# openpi's ALOHA policies and client use ALOHA 1's constants on every rig.
OPENPI_GRIPPER = LegacyGripper(
    horn_radius=0.022,
    link_length=0.036,
    finger=GripperRange(closed=0.01844, open=0.05800),
    servo=GripperRange(closed=-0.6213, open=1.4910),
)


def needs_conversion(
    source: GripperConvention, target: GripperConvention, is_simulated: bool
) -> bool:
    """Return whether values differ between the conventions. In the simulator they never do."""
    return source != target and not is_simulated


def select_conversion(
    convention: GripperConvention, rig: Rig, subject: str
) -> LegacyConversion | None:
    """Return the conversion between the calibrated values of `rig` and `convention`, if any.

    `subject` names what uses `convention`, for the error message.
    """
    if not needs_conversion("calibrated", convention, rig.simulation is not None):
        return None
    constants = OPENPI_GRIPPER if convention == "openpi" else rig.legacy_gripper
    if constants is None:
        raise UserError(
            f"{subject} uses the original ALOHA gripper values, so the rig file needs a "
            "'legacy_gripper' section; the rigs aloha1 and aloha2 have one to copy"
        )
    ranges = (arm.gripper for arm in rig.followers.arms.values())
    indices = rig.description.gripper_indices
    return LegacyConversion(constants, dict(zip(indices, ranges, strict=True)))
