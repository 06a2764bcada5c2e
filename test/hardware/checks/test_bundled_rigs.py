import numpy as np
import pytest

from aloha_act.hardware.arms import list_arms
from aloha_act.hardware.calibration.rig_file import RigEditor
from aloha_act.robot.grippers import GripperRange
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.rig import get_rig_path, load_rig


@pytest.mark.parametrize("name", ["virtual", "aloha1", "aloha2"])
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_rest_poses_are_within_the_joint_limits(name, role):
    pose, chain = (
        np.array(load_rig(name).get_arms(role).rest_pose),
        load_arm_chain(load_rig(name), role, "left"),
    )
    assert np.all((chain.lower < pose) & (pose < chain.upper))


@pytest.mark.parametrize(("name", "span"), [("aloha1", (0, 1)), ("aloha2", (-0.08, 1.33))])
def test_legacy_grippers_span_what_their_software_records(name, span):
    rig = load_rig(name)
    ends = rig.followers.left.gripper.closed, rig.followers.left.gripper.open
    assert [rig.legacy_gripper.to_observation(end) for end in ends] == pytest.approx(span, abs=0.01)


@pytest.mark.parametrize("name", ["aloha1", "aloha2"])
def test_a_calibrated_copy_keeps_the_legacy_constants(name, tmp_path):
    measured = GripperRange(closed=0.25, open=1.25)
    values = {
        (f"{arm.role}s", arm.side, "gripper", end): angle
        for arm in list_arms(load_rig(name))
        for end, angle in measured
    }
    editor = RigEditor(get_rig_path(name), tmp_path / "lab.yaml", values)
    editor.save(values)
    copy = load_rig(editor.target)
    assert {arm.settings.gripper for arm in list_arms(copy)} == {measured}
    assert copy.legacy_gripper == load_rig(name).legacy_gripper
