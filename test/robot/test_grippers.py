import numpy as np
import pytest

from aloha_act.robot.gripper_conversion import select_conversion
from aloha_act.robot.grippers import GripperRange, LegacyConversion
from aloha_act.robot.rig import load_rig


@pytest.mark.parametrize(
    ("rig", "closed", "opened"), [("aloha1", 0.0, 1.0), ("aloha2", -0.08, 1.33)]
)
def test_converted_qpos_equals_what_the_legacy_software_recorded(rig, closed, opened):
    rig = load_rig(rig)
    ranges = rig.followers.left.gripper, rig.followers.right.gripper
    qpos = np.array([*range(6), 0, *range(6), 1.0])
    observed = LegacyConversion(
        rig.legacy_gripper, dict(zip((6, 13), ranges, strict=True))
    ).qpos_to_legacy(qpos)
    assert observed == pytest.approx([*range(6), closed, *range(6), opened], abs=0.01)


def test_a_legacy_action_gives_the_same_servo_angle_after_a_new_calibration():
    legacy = load_rig("aloha1").legacy_gripper  # -0.6213 to 1.4910 rad
    ranges = GripperRange(closed=0, open=1), GripperRange(closed=-1, open=1)
    actions = LegacyConversion(legacy, dict(zip((6, 13), ranges, strict=True))).actions_from_legacy(
        np.full((2, 14), 0.5)
    )
    assert actions[1] == pytest.approx([*[0.5] * 6, 0.43485, *[0.5] * 6, 0.717425])


def test_pi0s_gripper_range_closes_and_opens_an_aloha_2_gripper():
    # pi0's data spans the encoder counts 2405 to 3110, which openpi encodes with ALOHA 1's range.
    angles = (np.array([2405, 3110]) - 2048) * np.pi / 2048
    actions = np.tile((angles[:, None] + 0.6213) / (1.4910 + 0.6213), 14)
    rig = load_rig("aloha2").model_copy(update={"legacy_gripper": None})
    openings = select_conversion("openpi", rig, "pi0").actions_from_legacy(actions)
    np.testing.assert_allclose(openings[:, [6, 13]], [[-0.072] * 2, [1.008] * 2], atol=1e-3)
    assert select_conversion("openpi", load_rig("sim"), "pi0") is None
    assert select_conversion("calibrated", rig, "a checkpoint") is None
