import mujoco
import numpy as np
import pytest
from support.constants import ARM_JOINTS, SIDES
from support.supervisor_harness import RIG

from aloha_act.robot.kinematics import KinematicChain, load_arm_chain
from aloha_act.sim.scene import get_scene_path

LINKS = ("shoulder", "upper_arm", "upper_forearm", "lower_forearm", "wrist", "gripper")


@pytest.mark.parametrize("side", SIDES)
def test_the_urdf_agrees_with_the_mujoco_model(side):
    model = mujoco.MjModel.from_xml_path(str(get_scene_path("transfer_cube")))
    data, chain = mujoco.MjData(model), load_arm_chain(RIG, "follower", side)
    joints = [model.joint(f"vx300s_{side}/{name}") for name in ARM_JOINTS]
    assert np.allclose(
        [joint.range for joint in joints], np.c_[chain.lower, chain.upper], atol=1e-4
    )
    for angles in np.random.default_rng(0).uniform(chain.lower, chain.upper, (1000, 6)):
        data.qpos[[joint.qposadr[0] for joint in joints]] = angles
        mujoco.mj_kinematics(model, data)
        bodies = [data.body(f"vx300s_{side}/{link}_link") for link in LINKS]
        frames = chain.compute_forward_kinematics(angles)
        assert np.abs(frames.points[:6] - [body.xpos for body in bodies]).max() < 1e-4
        assert np.abs(frames.hand.ravel() - bodies[-1].xmat).max() < 1e-4


def test_the_leaders_reach_equals_interbotixs_specification():
    chain = load_arm_chain(RIG, "leader", "left")
    assert chain.compute_forward_kinematics(np.zeros(6)).points[6] - chain.base == pytest.approx(
        [0.458325, 0, 0.36065]
    )


@pytest.mark.parametrize("point", [2, 4, 6])
def test_the_jacobian_agrees_with_finite_differences(point):
    chain, angles = (
        load_arm_chain(RIG, "follower", "right"),
        np.array([0.3, -0.5, 0.7, 0.9, 0.4, -1.0]),
    )
    moved = np.array(
        [chain.compute_forward_kinematics(angles + step).points[point] for step in 1e-7 * np.eye(6)]
    )
    derivatives = (moved - chain.compute_forward_kinematics(angles).points[point]).T / 1e-7
    assert chain.compute_forward_kinematics(angles).compute_jacobian(point) == pytest.approx(
        derivatives, abs=1e-6
    )


def build_urdf(joints):
    """Return a serial chain from `link_0`, given each joint's type and inner XML."""
    inertia = '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/>'
    parts = ['<mujoco><compiler fusestatic="false"/></mujoco><link name="link_0"/>']
    for index, (joint_type, inner_xml) in enumerate(joints, start=1):
        parts.append(
            f'<link name="link_{index}"><inertial><mass value="1"/>{inertia}</inertial></link>'
            f'<joint name="joint_{index}" type="{joint_type}">{inner_xml}'
            f'<parent link="link_{index - 1}"/><child link="link_{index}"/>'
            '<limit lower="-2" upper="3" effort="1" velocity="1"/></joint>'
        )
    return f'<robot name="test">{"".join(parts)}</robot>'


def test_rotated_origins_and_signed_axes_agree_with_mujoco():
    description = build_urdf(
        [
            ("fixed", '<origin xyz="0.1 0.2 0.3" rpy="0.4 -0.2 1"/>'),
            ("revolute", '<origin xyz="0 0 0.1" rpy="1.57 0 0"/><axis xyz="0 0 -1"/>'),
            ("revolute", '<origin xyz="0.2 0 0.1" rpy="0.3 0.5 -0.7"/><axis xyz="0 -1 0"/>'),
            ("fixed", '<origin xyz="0 0.05 0" rpy="0 1 0"/>'),
            ("revolute", '<origin xyz="0.1 0.1 0"/><axis xyz="1 -2 2"/>'),
            ("revolute", '<axis xyz="-1 0 0"/>'),
            ("fixed", '<origin xyz="0.1 0 0.02" rpy="0.1 0.2 0.3"/>'),
        ]
    )
    model = mujoco.MjModel.from_xml_string(description)
    data, chain, tip = (
        mujoco.MjData(model),
        KinematicChain(description, "link_7"),
        model.body("link_7").id,
    )
    expected_jacobian = np.empty((3, 4))
    for angles in np.random.default_rng(0).uniform(-2, 3, (100, 4)):
        data.qpos[:] = angles
        mujoco.mj_forward(model, data)
        mujoco.mj_jacBody(model, data, expected_jacobian, None, tip)
        frames = chain.compute_forward_kinematics(angles)
        assert frames.points == pytest.approx(np.vstack([data.xanchor, data.xpos[tip]]))
        assert frames.axes == pytest.approx(data.xaxis)
        assert frames.hand.ravel() == pytest.approx(data.xmat[tip])
        assert frames.compute_jacobian() == pytest.approx(expected_jacobian)


def test_an_unsupported_joint_type_is_rejected():
    with pytest.raises(ValueError, match="'joint_2' must be fixed, or revolute"):
        KinematicChain(build_urdf([("revolute", ""), ("prismatic", "")]), "link_2")
