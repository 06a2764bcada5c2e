import numpy as np
import pytest
import xacro
from support.constants import SIDES, START_POSE, TICK_NS
from support.supervisor_harness import RIG

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import get_share_directory
from aloha_act.control.arms import SupervisedArm
from aloha_act.robot.kinematics import KinematicChain, load_arm_chain
from aloha_act.robot.rig import Rig, get_rig_path, load_rig
from aloha_act.robot.urdf import Y, compute_rotation

BASES = "bases: {left: {xyz: [1, 2, 0.1], yaw: 1.5707963}, right: {xyz: [0, 0, 0.1], yaw: 0}}"


def load_with_geometry(tmp_path, geometry, rig_name="aloha1"):
    path = tmp_path / "rig.yaml"
    path.write_text(f"{get_rig_path(rig_name).read_text()}\ngeometry: {{{geometry}}}\n")
    return load_rig(path)


def test_base_pose_and_finger_length_position_the_fingertip(tmp_path):
    rig = load_with_geometry(tmp_path, f"{BASES}, finger_length: 0.0385")
    fingertip = (
        load_arm_chain(rig, "follower", "left").compute_forward_kinematics(np.zeros(6)).points[-1]
    )
    # Interbotix's end effector is 0.0385 m past the rail, at (0.536494, 0, 0.42705).
    assert fingertip == pytest.approx([1, 2.536494, 0.52705], abs=1e-6)


@pytest.mark.parametrize("side", SIDES)
def test_the_urdf_defaults_equal_the_rig_defaults(side):
    description = xacro.process_file(str(get_share_directory() / "urdf/aloha.urdf.xacro")).toxml()
    expected = (
        KinematicChain(description, f"{side}_fingertip_link")
        .compute_forward_kinematics(START_POSE)
        .points
    )
    assert load_arm_chain(RIG, "follower", side).compute_forward_kinematics(
        START_POSE
    ).points == pytest.approx(expected)


def test_a_stored_rig_without_geometry_gets_the_default():
    rig = load_rig("aloha1")
    assert Rig.model_validate_json(rig.model_dump_json(exclude={"geometry"})) == rig


@pytest.mark.parametrize(("rig_name", "y"), [("aloha1", 0.5), ("aloha2", -0.019)])
def test_fingertips_stop_one_centimetre_below_the_table_top(rig_name, y):
    rig = load_rig(rig_name)
    chain = load_arm_chain(rig, "follower", "left")
    arm = SupervisedArm(rig, "follower", "left")
    arm.setpoint = np.array([*START_POSE, 0.5])
    angles = chain.solve_inverse_kinematics(
        np.array([-0.2, y, -0.05]), compute_rotation(Y, np.pi / 2), np.array(START_POSE)
    )
    for tick in range(1, 100):
        setpoint = arm.move_toward(np.append(angles, 0.5), tick * TICK_NS)
    assert chain.compute_forward_kinematics(setpoint).points[-1, 2] == pytest.approx(
        -0.01, abs=0.002
    )


@pytest.mark.parametrize(
    ("geometry", "rig_name", "message"),
    [
        ("bases: {left: {xyz: [0, 0, 0], yaw: 0}}", "aloha1", "'right' is missing"),
        (BASES.replace("1.5707963", "180"), "aloha1", "yaw"),
        ("finger_length: 85", "aloha1", "finger_length"),
        ("keep_out: {post: {min: [0, 0, 1], max: [1, 1, 0]}}", "aloha1", "less than max"),
        (BASES, "sim", "default bases"),
    ],
)
def test_invalid_geometry_is_rejected(tmp_path, geometry, rig_name, message):
    with pytest.raises(UserError, match=message):
        load_with_geometry(tmp_path, geometry, rig_name)
