import time

import numpy as np
import pytest
from support.virtual_arm import RAISED, TICK

from aloha_act.robot.faults import DeviceError
from aloha_act.sim.virtual_bus import bus


def test_torque_is_enabled_at_the_present_position(leader):
    arm = leader.open()
    assert arm.get_held_setpoint() is None
    leader.set_position(RAISED + 0.3)
    arm.set_torque(True, False)
    assert leader.bus.get_torque_enabled() == [True] * 6 + [False]
    assert [write.kind for write in leader.log] == ["goal"] * 8 + ["torque"] * 8
    assert all(abs(write.value - write.present) < TICK for write in leader.get_writes("goal"))
    np.testing.assert_allclose(arm.get_held_setpoint()[:6], RAISED[:6] + 0.3, atol=TICK)
    arm.set_torque(False, False)
    assert not any(leader.bus.get_torque_enabled())
    assert arm.get_held_setpoint() is None


@pytest.mark.parametrize("seed", range(3))
def test_packet_loss_never_enables_torque_with_an_old_goal(leader, seed):
    arm = leader.open(reply_timeout=0.005)
    leader.inject_faults(packet_loss=0.2, seed=seed)
    for _ in range(20):
        arm.set_torque(True, True)
        arm.read()
        if all(leader.bus.get_torque_enabled()):
            break
    servos_with_goal = set()
    for write in leader.log:
        if write.kind == "goal":
            assert abs(write.value - write.present) < TICK
            servos_with_goal.add(write.servo)
        else:
            assert write.servo in servos_with_goal
    assert all(leader.bus.get_torque_enabled())


def test_unchanged_torque_and_goals_without_torque_send_nothing(follower, monkeypatch):
    arm = follower.open()
    instruction_codes, execute = [], bus.execute_instruction
    monkeypatch.setattr(
        bus,
        "execute_instruction",
        lambda *call: instruction_codes.append(call[0].code) or execute(*call),
    )
    arm.set_torque(False, False)
    arm.write(RAISED)
    arm.read()
    assert instruction_codes == [0x82]
    arm.set_torque(True, True)
    instruction_codes.clear()
    arm.set_torque(True, True)
    arm.write(np.full(7, np.nan))
    arm.write(RAISED)
    arm.read()
    assert instruction_codes == [0x83, 0x82, 0x82]


@pytest.mark.parametrize(
    ("urdf_limits", "ticks"),
    [
        ([-3.14158, -1.8500, -1.7628, -3.14158, -1.8675, -3.14158], [0, 842, 899, 0, 831, 0]),
        ([3.14158, 1.2566, 1.6057, 3.14158, 2.2340, 3.14158], [4095, 2867, 3094, 4095, 3504, 4095]),
    ],
)
def test_goals_at_the_urdf_limits_are_accepted(follower, urdf_limits, ticks):
    arm = follower.open_with_torque()
    arm.write(np.array([*urdf_limits, 1.0]))
    arm.read()
    assert [write.accepted for write in follower.log] == [True] * 9
    expected = [*((np.array(ticks) - 2048) * TICK), 1.5]
    np.testing.assert_allclose(follower.bus.get_goal_positions(), expected, atol=TICK / 2)


def test_an_arm_outside_its_limits_returns_at_limited_speed(follower):
    rest_pose = np.array([0, -2.05, 1.7, 0, -2.0, 0, 0.5])
    follower.set_position(rest_pose)
    arm = follower.open()
    start = time.monotonic()
    arm.set_torque(True, True)
    assert all(follower.bus.get_torque_enabled())
    assert all(write.accepted for write in follower.log)
    arm.close()
    arm = follower.open()  # the speed limit survives reopening
    assert arm.read().fault is None
    distance = np.abs(follower.bus.get_goal_positions() - rest_pose)
    assert 0 < distance[1] <= 0.48 * (time.monotonic() - start)

    inside = np.array([0, -1.8, 1.55, 0, -1.8, 0, 0.5])
    arm.write(inside)
    follower.set_position(inside)
    arm.read()
    assert {servo["profile_velocity"] for servo in follower.servos.values()} == {0}
    np.testing.assert_allclose(follower.bus.get_goal_positions(), inside, atol=TICK)


def test_torque_is_not_enabled_past_180_degrees(leader):
    arm = leader.open()
    leader.set_position([0, 0, 0, 3.3, 0, 0, 0])
    arm.set_torque(True, False)
    state = arm.read()
    assert state.position[3] == pytest.approx(3.3, abs=TICK)
    assert str(state.fault) == "forearm_roll (ID 6): turned past 180 degrees; turn it back by hand"
    assert leader.log == []


def test_a_misaligned_shadow_is_aligned_before_torque_is_enabled(follower):
    arm = follower.open()
    follower.inject_faults(shadow_offset=200)
    arm.set_torque(True, True)
    assert all(abs(write.value - write.present) < TICK for write in follower.get_writes("goal"))
    assert all(follower.bus.get_torque_enabled())
    assert arm.read().fault is None


def test_a_shadow_that_cannot_be_aligned_keeps_torque_disabled(follower):
    arm = follower.open()
    follower.inject_faults(shadow_offset=200, ignores_writes="shoulder_shadow")
    arm.set_torque(True, False)
    assert "shoulder_shadow (ID 3): Homing Offset stays 200" in str(arm.read().fault)
    assert follower.log == []


def test_an_unplugged_port_is_harmless_and_recovers_with_the_arm_up(follower):
    arm = follower.open_with_torque()
    follower.inject_faults(unplugged=True)
    arm.write(RAISED + 0.1)
    arm.set_torque(True, False)
    assert arm.read() is None
    assert str(arm.read_fault) == f"port {follower.bus.link_path} is disconnected"
    with pytest.raises(DeviceError, match="cannot open port"):
        arm.recover()
    follower.inject_faults()
    assert arm.read() is None
    arm.recover()
    arm.set_torque(True, True)
    assert arm.read().fault is None
    np.testing.assert_allclose(arm.get_held_setpoint(), RAISED, atol=TICK)
    assert follower.log == []


def test_recovery_reboots_only_the_failed_servo(follower):
    arm = follower.open_with_torque()
    follower.inject_faults(overload="gripper")
    follower.inject_faults()
    follower.set_position([*RAISED[:6], 0.9])
    arm.recover()
    assert follower.bus.get_torque_enabled() == [True] * 6 + [False]
    arm.set_torque(True, True)
    assert arm.read().fault is None
    assert {write.servo for write in follower.log} == {"gripper"}
    assert follower.bus.get_goal_positions()[6] == pytest.approx(0.9, abs=TICK)
    assert follower.servos["gripper"]["goal_current"] == 200


def test_a_rebooted_servo_joins_the_goal_that_its_partner_holds(follower):
    arm = follower.open_with_torque()
    follower.inject_faults(overload="elbow")
    follower.inject_faults()
    follower.set_position(RAISED + np.eye(7)[2] * 0.05)
    arm.recover()
    arm.set_torque(True, True)
    assert follower.servos["elbow"]["torque"] == 1
    assert all(abs(write.value - RAISED[2]) < TICK for write in follower.get_writes("goal"))


def test_a_fault_whose_cause_remains_survives_recovery(follower):
    arm = follower.open_with_torque()
    follower.inject_faults(overload="waist")
    arm.recover()
    arm.set_torque(True, True)
    assert str(arm.read().fault) == "waist: overload"
    assert follower.bus.get_torque_enabled() == [False] + [True] * 6
