import numpy as np
import pytest
from support.constants import START_POSE, TICK_NS
from support.supervisor_harness import RIG

from aloha_act.control.limits import ArmLimits
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.rig import SafetySettings
from aloha_act.robot.urdf import Y, compute_rotation

CHAIN = load_arm_chain(RIG, "follower", "left")
START = np.array([*START_POSE, 0.5])


@pytest.fixture
def limits():
    return ArmLimits(CHAIN, SafetySettings(), TICK_NS, gripper_travel=2.0)


def step_toward(limits, target, pose, ticks=100):
    return [pose := limits.limit_setpoint(target, pose, TICK_NS) for _ in range(ticks)]


def solve_downward_pose(x, z):
    angles = CHAIN.solve_inverse_kinematics(
        np.array([x, 0.5, z]), compute_rotation(Y, np.pi / 2), np.array(START_POSE)
    )
    return np.append(angles, 0.5)


def test_a_step_within_the_limits_is_unchanged(limits):
    assert (limits.limit_setpoint(START + 0.03, START, TICK_NS) == START + 0.03).all()
    assert not limits.clamp_counts


@pytest.mark.parametrize(("elapsed_ms", "fraction"), [(20, 1), (5, 0.25), (5000, 1), (-20, 0)])
def test_the_speed_limit_is_distance_over_time_and_keeps_the_direction(
    limits, elapsed_ms, fraction
):
    direction = np.array([1, 0.5, 0, 0, -0.25, 0, 0])
    step = limits.limit_setpoint(START + direction, START, elapsed_ms * 1_000_000) - START
    assert step == pytest.approx(0.0628 * fraction * direction)


def test_joints_stop_at_their_limits(limits):
    setpoint = step_toward(limits, np.array([4, 1.9, -2.14, 0, -2, 0, 1.3]), START)[-1]
    assert setpoint == pytest.approx([3.14158, 1.25664, -1.76278, 0, -1.8675, 0, 1], abs=1e-5)
    assert limits.clamp_counts["joint"] == 100


def test_an_arm_outside_its_limits_may_stay_or_move_inward_only(limits):
    outside = np.array([0, -2.05, 1.55, 0, 0, 0, 0.5])
    moves = [
        limits.limit_setpoint(outside + direction * np.eye(7)[1], outside, TICK_NS)
        for direction in (-1, 0, 1)
    ]
    assert [setpoint[1] for setpoint in moves] == pytest.approx([-2.05, -2.05, -1.9872])


def test_a_hand_pressed_into_the_table_slides_along_it(limits):
    path = step_toward(limits, solve_downward_pose(-0.2, -0.06), solve_downward_pose(-0.2, 0.1))
    for x in np.linspace(-0.2, -0.1, 50):
        path += step_toward(limits, solve_downward_pose(x, -0.03), path[-1], ticks=1)
    fingertips = np.array(
        [CHAIN.compute_forward_kinematics(setpoint).points[6] for setpoint in path]
    )
    assert fingertips[:, 2].min() >= -0.01
    assert fingertips[-1] == pytest.approx([-0.1, 0.5, -0.01], abs=0.003)
