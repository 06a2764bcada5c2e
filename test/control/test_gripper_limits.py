"""The gripper's limits, by the Goal Position that a virtual servo receives."""

import numpy as np
import pytest
from support.constants import TICK_NS
from support.virtual_arm import GRIPPER, RAISED, TICK, VirtualArm

from aloha_act.control.arms import SupervisedArm
from aloha_act.control.takeover import TakeoverOffset
from aloha_act.robot.rig import Rig, load_rig


def send_opening(tmp_path, role, opening, **safety):
    """Command `opening` for 25 ticks from fully open. Return the servo's goals, and the servo."""
    values = load_rig("aloha1").model_dump()
    values[f"{role}s"]["left"]["gripper"] = GRIPPER  # from -0.5 to 1.5 rad
    arm = SupervisedArm(Rig.model_validate(values | {"safety": safety}), role, "left")
    with VirtualArm(tmp_path / role, role) as virtual_arm:
        virtual_arm.set_position([*RAISED[:6], 1.5])
        driver = virtual_arm.open_with_torque()
        arm.setpoint = driver.get_held_setpoint()
        for tick in range(1, 26):
            driver.write(arm.move_toward(np.append(RAISED[:6], opening), tick * TICK_NS))
        assert driver.read()  # the bus has now handled every write
        goals = [
            write.value for write in virtual_arm.get_writes("goal") if write.servo == "gripper"
        ]
        return np.array(goals), virtual_arm.servos["gripper"]


@pytest.mark.parametrize(
    ("safety", "speed"),
    [({}, 12), ({"max_speed": 0.6}, 12), ({"max_gripper_speed": 5}, 5)],
)
def test_the_gripper_has_its_own_speed_limit(tmp_path, safety, speed):
    goals, _ = send_opening(tmp_path, "follower", 0, **safety)
    assert np.diff(goals[:8]) == pytest.approx(-speed / 50, abs=TICK)
    assert goals[-1] == pytest.approx(-0.5, abs=TICK)


@pytest.mark.parametrize(
    ("opening", "safety", "angle"),
    [(-0.2, {}, -0.9), (-3, {}, -1.0), (-3, {"gripper_overshoot": 0}, -0.5), (3, {}, 1.5)],
)
def test_a_follower_closes_past_closed_under_its_current_limit(tmp_path, opening, safety, angle):
    goals, servo = send_opening(tmp_path, "follower", opening, **safety)
    assert [goals.min(), goals[-1]] == pytest.approx([angle, angle], abs=TICK)
    assert (servo["operating_mode"], servo["goal_current"]) == (5, 200)


def test_a_leader_has_no_current_limit_and_stops_at_closed(tmp_path):
    goals, servo = send_opening(tmp_path, "leader", -0.2)
    assert goals.min() == pytest.approx(-0.5, abs=TICK)
    assert servo["operating_mode"] == 3


def test_a_takeover_can_open_a_grip_that_is_past_closed():
    offset = TakeoverOffset(np.append(RAISED[:6], -0.25), RAISED)
    for opening in [*np.linspace(0.5, 0.05, 20), *np.linspace(0.05, 1, 40)]:
        target = offset.compute_target(np.append(RAISED[:6], opening))
    assert target[6] == pytest.approx(1)
