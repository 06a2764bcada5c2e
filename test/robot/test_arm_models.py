"""Arm model files, and the sides, models and rate that a rig file selects."""

from xml.etree import ElementTree

import pytest
import yaml
from support.constants import JOINT_NAMES, SIDE_JOINTS, START_POSE

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import get_share_directory
from aloha_act.robot.arm_model import load_arm_model
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.rig import get_rig_path, load_rig
from aloha_act.robot.urdf import expand_urdf

REMOVED = object()
RIGHT_ONLY = {"followers.left": REMOVED, "leaders.left": REMOVED}


def load_modified_rig(tmp_path, changes):
    """Load `aloha1` with `changes`, which maps dotted keys to values or to `REMOVED`."""
    values = yaml.safe_load(get_rig_path("aloha1").read_text())
    for dotted_key, value in changes.items():
        *parents, key = dotted_key.split(".")
        section = values
        for parent in parents:
            section = section.setdefault(parent, {})
        if value is REMOVED:
            del section[key]
        else:
            section[key] = value
    (path := tmp_path / "rig.yaml").write_text(yaml.safe_dump(values))
    return load_rig(path)


def write_modified_model(tmp_path, old_text, new_text):
    text = (get_share_directory() / "config/arms/viperx_300.yaml").read_text()
    assert old_text in text
    (path := tmp_path / "arm.yaml").write_text(text.replace(old_text, new_text))
    return str(path)


@pytest.mark.parametrize(
    ("role", "waist_model"), [("follower", "XM540-W270"), ("leader", "XM430-W350")]
)
def test_the_default_models_are_alohas(role, waist_model):
    rig = load_rig("aloha1")
    model = rig.get_arm_model(role)
    assert (model.joints, model.start_pose, rig.start_pose) == (SIDE_JOINTS, START_POSE, START_POSE)
    assert model.joint_servo_ids == ((1,), (2, 3), (4, 5), (6,), (7,), (8,), (9,))
    assert (model.primary_servo_ids, model.gripper_servo_id) == ({3: 2, 5: 4}, 9)
    assert (model.servo_names[5], model.servos[1].models) == ("elbow_shadow", (waist_model,))
    assert rig.description.joint_names == JOINT_NAMES


def test_a_rig_with_one_side_has_one_follower_and_one_leader(tmp_path):
    bases = {"right": {"xyz": [1, 2, 0.3], "yaw": 0}}
    rig = load_modified_rig(tmp_path, RIGHT_ONLY | {"rate_hz": 30, "geometry.bases": bases})
    assert (rig.sides, rig.base_height) == (("right",), 0.3)
    assert (rig.description.joint_names, rig.description.rate_hz) == (JOINT_NAMES[7:], 30)
    joints = ElementTree.fromstring(expand_urdf(rig)).findall("joint")
    mounts = [name for joint in joints if (name := joint.get("name")).endswith("_mount")]
    assert mounts == ["right_mount", "leader_right_mount"]
    assert load_arm_chain(rig, "follower", "right").base == pytest.approx([1, 2, 0.3])


def test_the_base_of_an_absent_arm_does_not_lower_the_table(tmp_path):
    bases = {"left": {"xyz": [0, 0, 0], "yaw": 0}, "right": {"xyz": [1, 0, 0.3], "yaw": 0}}
    assert load_modified_rig(tmp_path, RIGHT_ONLY | {"geometry.bases": bases}).base_height == 0.3


def test_the_model_key_selects_the_joint_limits(tmp_path):
    changes = {"followers.model": "widowx_250", "safety.collision_guard": False}
    chain = load_arm_chain(load_modified_rig(tmp_path, changes), "follower", "left")
    assert chain.upper[1] == pytest.approx(1.9897, abs=1e-4)  # 114 degrees; a ViperX has 72


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"leaders.left": REMOVED}, r"leaders: the sides are \['right'\], expected .*'left'"),
        ({"followers.left": REMOVED, "followers.right": REMOVED}, "followers: no arm is listed"),
        ({"followers.model": "viperx"}, r"line \d+: followers.model: .*viperx_300, widowx_250"),
        ({"followers.model": "widowx_250"}, "'widowx_250' has no collision_shapes"),
        ({"leaders.rest_pose": [0] * 7}, "leaders.rest_pose: the pose has 7 values, expected 6"),
        ({"start_pose": []}, "start_pose: the pose has 0 values, expected 6"),
        ({"rate_hz": 20}, "max_age is 0.08 s, expected at least 0.1 s"),
        ({"rate_hz": 30, "safety.max_age": 0.06}, "max_age is 0.06 s, expected at least 0.067 s"),
    ],
)
def test_an_inconsistent_rig_is_rejected(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load_modified_rig(tmp_path, changes)


@pytest.mark.parametrize(("rate_hz", "max_age"), [(20, 0.1), (30, 0.067), (50, 0.04)])
def test_a_max_age_of_two_ticks_is_accepted(tmp_path, rate_hz, max_age):
    rig = load_modified_rig(tmp_path, {"rate_hz": rate_hz, "safety.max_age": max_age})
    assert rig.safety.max_age == max_age


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("-0.3, 0]", "-0.3]", "start_pose has 5 values, expected 6"),
        ("{joint: waist", "{joint: hip", r"servos drive the joints \['hip'"),
        ("min_position: 830", "min_position: 3600", "min_position is 3600, expected less"),
    ],
)
def test_an_inconsistent_model_is_rejected(tmp_path, old_text, new_text, message):
    with pytest.raises(UserError, match=message):
        load_arm_model(write_modified_model(tmp_path, old_text, new_text))


def test_leaders_and_followers_must_have_the_same_joints(tmp_path):
    path = write_modified_model(tmp_path, "waist", "hip")
    with pytest.raises(UserError, match=r"leaders: .* expected the followers' \['hip'"):
        load_modified_rig(tmp_path, {"followers.model": path})


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("waist", "hip", r"has the joints \['left_waist'.* expected \['left_hip'"),
        ("macro: arm", "macro: absent", "`urdf` section .*:absent"),
        ("file: viperx_300.xacro", "file: absent.xacro", "`urdf` section .*absent.xacro"),
    ],
)
def test_a_model_that_does_not_match_its_urdf_is_rejected(tmp_path, old_text, new_text, message):
    path = write_modified_model(tmp_path, old_text, new_text)
    rig = load_modified_rig(tmp_path, {"followers.model": path, "leaders.model": path})
    with pytest.raises(UserError, match=message):
        load_arm_chain(rig, "follower", "left")
