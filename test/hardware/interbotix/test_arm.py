"""The real `interbotix_xs_modules` over real ROS, against Interbotix's own simulator."""

import itertools
import math
import random
import time
from contextlib import ExitStack

import numpy as np
import pytest
from support.virtual_arm import ARM_MODELS

from aloha_act.common.errors import UserError
from aloha_act.hardware.interbotix import InterbotixArm
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.rig import InterbotixSettings

pytest.importorskip(
    "interbotix_xs_modules",
    reason="THE INTERBOTIX DRIVER IS NOT TESTED: source an Interbotix workspace to test it",
)
from support import xs_sdk

from aloha_act.hardware.interbotix import sdk as sdk_module

RAISED = [0.0, -0.96, 1.16, 0.0, -0.3, 0.0, 1.1]  # servo angles; the gripper is half open
GOAL = np.array([0.2, -0.9, 1.1, 0.1, -0.2, 0.3, 0.25])
GOAL_ANGLES = [*GOAL[:6], 0.85]
CONFIGURED_MODES = {"gripper": "current_based_position"}


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def wait_for_position(arm, pose):
    return wait_until(
        lambda: (state := arm.read()) and np.allclose(state.position, pose, atol=1e-5)
    )


def wait_for_fault(arm):
    return str(wait_until(lambda: (state := arm.read()) and state.fault))


class SdkFixture(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def start_sdk(self, pose=None, torque_enabled=True, **modes):
        sdk = xs_sdk.start_with_servos(self.directory, **modes)
        self.callback(sdk.stop)
        if pose:
            sdk.set_position(pose)
        for joint in xs_sdk.JOINTS:
            sdk.set_joint_torque(joint, torque_enabled)
        return sdk

    def start_leader_sdk(self, pose=None):
        sdk = self.start_sdk(pose, gripper="position")
        sdk.servos["waist"]["Model_Number"] = 1020  # an XM430
        return sdk

    def start_process(self, name, **modes):
        process = self.enter_context(xs_sdk.start_unmodified(self.directory, name, **modes))
        self.callback(process.kill)
        return process

    def open_arm(self, name, role="follower", **changes):
        settings = InterbotixSettings(
            driver="interbotix",
            robot_model="aloha_vx300s",
            robot_name=name,
            gripper={"closed": 0.6, "open": 1.6},
            **changes,
        )
        arm = InterbotixArm(settings, role, ARM_MODELS[role])
        self.callback(arm.close)
        return arm

    def start_holding_arm(self):
        sdk = self.start_sdk(RAISED, **CONFIGURED_MODES)
        arm = self.open_arm(sdk.robot_name)
        arm.set_torque(True, True)
        return sdk, arm


@pytest.fixture
def sdk_fixture(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")  # the same, on Humble
    with SdkFixture(tmp_path) as sdk_fixture:
        yield sdk_fixture


def test_the_unmodified_simulator_is_driven_and_recovered_after_a_restart(sdk_fixture):
    name = xs_sdk.create_unique_name()
    slow = {"profile_type": "time", "profile_velocity": 60_000}
    process = sdk_fixture.start_process(
        name, arm=slow, gripper="pwm"
    )  # which would never reach the goal
    arm = sdk_fixture.open_arm(name)
    arm.set_torque(True, True)
    arm.write(GOAL)
    wait_for_position(arm, GOAL)
    arm.close()

    arm = sdk_fixture.open_arm(name)
    assert arm.get_held_setpoint() == pytest.approx(GOAL)
    process.kill()
    wait_until(lambda: arm.read() is None)
    assert str(arm.read_fault) == "xs_sdk publishes no fresh joint states"

    sdk_fixture.start_process(name)
    wait_until(arm.read)
    wait_until(lambda: arm.recover() or ((state := arm.read()) and not state.fault))
    arm.write(GOAL)
    wait_for_position(arm, GOAL)


def test_an_absent_sdk_is_an_error(sdk_fixture, monkeypatch):
    monkeypatch.setattr(sdk_module, "ATTACH_TIMEOUT_S", 0.2)
    with pytest.raises(DeviceError, match=r"nothing serves /test_\w+/set_operating_modes"):
        sdk_fixture.open_arm(xs_sdk.create_unique_name())


def test_an_sdk_without_joint_states_is_an_error(sdk_fixture, monkeypatch):
    monkeypatch.setattr(sdk_module, "ATTACH_TIMEOUT_S", 1.0)
    sdk = sdk_fixture.start_sdk()
    sdk.transform_message = lambda message: None
    with pytest.raises(DeviceError, match="nothing publishes"):
        sdk_fixture.open_arm(sdk.robot_name)


def test_an_arm_has_one_owner_at_a_time(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    with pytest.raises(UserError, match="another run has this arm"):
        sdk_fixture.open_arm(sdk.robot_name)
    arm.close()
    assert sdk_fixture.open_arm(sdk.robot_name).get_held_setpoint() is not None


def test_a_leader_is_rejected_as_a_follower(sdk_fixture):
    sdk = sdk_fixture.start_leader_sdk()
    with pytest.raises(DeviceError, match="is an XM430-W350, but a follower's is an XM540-W270"):
        sdk_fixture.open_arm(sdk.robot_name)
    assert sdk.log == []
    assert wait_until(sdk_fixture.open_arm(sdk.robot_name, "leader").read).fault is None


def test_opening_a_raised_arm_keeps_its_goals_and_grip(sdk_fixture):
    sdk = sdk_fixture.start_sdk(**CONFIGURED_MODES)
    sdk.set_position(
        RAISED, goals=[0.0, -1.0, 1.1, 0.0, -0.3, 0.0, 0.6]
    )  # it sags, and holds something
    before = {joint: sdk.servos[joint]["Goal_Position"] for joint in xs_sdk.JOINTS}
    arm = sdk_fixture.open_arm(sdk.robot_name)
    arm.set_torque(True, True)
    assert arm.get_held_setpoint() == pytest.approx([0, -1, 1.1, 0, -0.3, 0, 0], abs=math.pi / 2048)
    state = wait_until(arm.read)
    assert state.position == pytest.approx([*RAISED[:6], 0.5])
    assert (state.velocity[0], state.effort[0], sdk.log) == (0.5, 120, [])
    arm.write(arm.get_held_setpoint())
    arm.close()
    wait_until(lambda: sdk.log)
    assert [event[0] for event in sdk.log] == ["goal"]
    assert before == {joint: sdk.servos[joint]["Goal_Position"] for joint in xs_sdk.JOINTS}


@pytest.mark.parametrize("torque_enabled", [True, False])
def test_at_rest_only_what_differs_is_set_and_torque_is_as_found(sdk_fixture, torque_enabled):
    sdk = sdk_fixture.start_sdk(
        torque_enabled=torque_enabled, arm={"profile_type": "time", "profile_velocity": 2000}
    )
    sdk.servos["gripper"] |= {"Current_Limit": 1193, "Goal_Current": 1193}
    arm = sdk_fixture.open_arm(sdk.robot_name)
    assert sdk.get_events("mode") == [("gripper", "current_based_position")]
    assert {joint for joint, *_ in sdk.get_events("torque")} == {"gripper"}
    assert [sdk.servos["gripper"][name] for name in ("Current_Limit", "Goal_Current")] == [200, 200]
    assert {sdk.motor_map[joint]["profile_velocity"] for joint in xs_sdk.JOINTS} == {0}
    assert sdk.get_torque_enabled() == [torque_enabled] * 7
    assert (arm.get_held_setpoint() is not None) == torque_enabled


@pytest.mark.parametrize(
    ("modes", "limit", "message"),
    [
        ({}, 200, "mode of the gripper must change"),
        (
            CONFIGURED_MODES | {"arm": {"operating_mode": "velocity"}},
            200,
            "mode of the arm must change",
        ),
        (CONFIGURED_MODES, 1193, "current limit of the gripper must change"),
        (
            CONFIGURED_MODES | {"arm": {"operating_mode": "current"}},
            200,
            "gravity compensation off",
        ),
    ],
)
def test_a_raised_arm_is_rejected_rather_than_dropped(sdk_fixture, modes, limit, message):
    sdk = sdk_fixture.start_sdk(RAISED, **modes)
    sdk.servos["gripper"]["Current_Limit"] = limit
    with pytest.raises(DeviceError, match=message):
        sdk_fixture.open_arm(sdk.robot_name)
    assert sdk.log == []


@pytest.mark.parametrize(
    ("register", "message"),
    [
        ("Current_Limit", "gripper: Current_Limit stays 1193"),
        ("Operating_Mode", "gripper does not accept the mode current_based_position"),
    ],
)
def test_a_servo_that_ignores_a_setting_blocks_the_start(sdk_fixture, register, message):
    sdk = sdk_fixture.start_sdk()
    sdk.servos["gripper"]["Current_Limit"] = 1193
    sdk.ignored_registers.add(register)
    with pytest.raises(DeviceError, match=message):
        sdk_fixture.open_arm(sdk.robot_name)


def test_torque_is_enabled_at_the_present_position_before_any_goal(sdk_fixture):
    sdk = sdk_fixture.start_sdk(torque_enabled=False, **CONFIGURED_MODES)
    sdk.set_position(
        [0.0, -1.9, 1.5, 0.0, -0.3, 0.0, 1.1], goals=[1.0] * 7
    )  # the shoulder is outside
    arm = sdk_fixture.open_arm(sdk.robot_name)
    arm.write(np.ones(7))  # ignored: torque is disabled
    arm.set_torque(True, True)
    arm.write(GOAL)
    arm.close()
    wait_until(lambda: sdk.joint_states.position[:7].tolist() == pytest.approx(GOAL_ANGLES))
    assert [goal for *_, goal in sdk.get_events("torque")] == [
        2048,
        841,
        3025,
        2048,
        1852,
        2048,
        2765,
    ]
    goals, torques, times = zip(*sdk.get_events("goal"), strict=True)
    assert np.all(torques)
    assert goals[0] == pytest.approx([0, -1.85, 1.5, 0, -0.3, 0, 1.1], abs=0.035)
    assert np.abs(np.diff(goals, axis=0)).max() <= 0.0315
    assert 0.95 / (times[-1] - times[0]) < 3.3  # rad/s at the shoulder


@pytest.mark.parametrize(
    ("drive_mode", "profile_velocity"), [(0, 20), (4, 413)]
)  # 0.2 rad at 0.48 rad/s
def test_a_joint_outside_its_limits_returns_at_limited_speed(
    sdk_fixture, drive_mode, profile_velocity
):
    sdk = sdk_fixture.start_sdk(
        [0.0, -2.05, 1.5, 0.0, -0.3, 0.0, 1.1], torque_enabled=False, **CONFIGURED_MODES
    )
    sdk.servos["shoulder"]["Drive_Mode"] = drive_mode
    arm = sdk_fixture.open_arm(sdk.robot_name)
    sdk.log.clear()
    arm.set_torque(True, True)
    arm.close()
    assert [event[2:] for event in sdk.log if event[1] == "shoulder"] == [
        ("Profile_Velocity", pytest.approx(profile_velocity, rel=0.01)),
        ("Goal_Position", 841),
        (True, 841),
        ("Profile_Velocity", 0),
    ]
    assert {joint for joint, name, _ in sdk.get_events("write") if "Profile" in name} == {
        "shoulder"
    }


def test_speed_is_also_limited_when_a_mode_change_enables_torque(sdk_fixture):
    outside_limits = [0.0, -2.05, 1.5, 0.0, -0.3, 0.0, 1.1]
    sdk = sdk_fixture.start_sdk(
        outside_limits, torque_enabled=False, arm={"operating_mode": "velocity"}, **CONFIGURED_MODES
    )
    sdk_fixture.open_arm(sdk.robot_name)
    assert sdk.velocity_at_torque_enable["shoulder"] == 20  # 0.48 rad/s
    assert sdk.servos["shoulder"]["Goal_Position"] == 841
    assert not any(sdk.motor_map[joint]["profile_velocity"] for joint in xs_sdk.JOINTS)
    assert not any(sdk.get_torque_enabled())


@pytest.mark.parametrize("angle", [3.3, -3.3])
def test_torque_stays_disabled_while_a_joint_is_past_180_degrees(sdk_fixture, angle):
    sdk = sdk_fixture.start_sdk(
        [*RAISED[:3], angle, *RAISED[4:]], torque_enabled=False, **CONFIGURED_MODES
    )
    arm = sdk_fixture.open_arm(sdk.robot_name)
    arm.set_torque(True, True)
    assert wait_for_fault(arm).startswith("forearm_roll: turned past 180 degrees")
    assert sdk.log == []
    sdk.set_position(RAISED)
    arm.recover()
    assert (wait_until(arm.read).fault, sdk.get_torque_enabled()) == (None, [1] * 7)


def test_a_leader_past_180_degrees_stays_in_gravity_compensation(sdk_fixture):
    sdk = sdk_fixture.start_leader_sdk(RAISED)
    arm = sdk_fixture.open_arm(sdk.robot_name, "leader", gravity_compensation=True)
    arm.set_torque(False, False)
    wait_until(lambda: sdk.get_events("gravity"))
    sdk.set_position([*RAISED[:5], 3.3, RAISED[6]])
    arm.set_torque(True, True)
    assert wait_for_fault(arm).startswith("wrist_rotate: turned past 180 degrees")
    assert sdk.get_events("gravity") == [(True,)]


def test_torque_changes_once_however_often_it_is_asked_for(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    for _ in range(50):
        arm.set_torque(True, False)
    arm.write(GOAL)
    wait_for_position(arm, [*GOAL[:6], 0.5])
    assert [event[:2] for event in sdk.get_events("torque")] == [("gripper", False)]
    arm.set_torque(False, False)
    arm.close()
    assert (sdk.get_torque_enabled(), arm.get_held_setpoint()) == ([0] * 7, None)


def test_a_goal_that_is_not_finite_is_never_sent(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    with pytest.raises(ValueError, match="not finite"):
        arm.write(np.full(7, np.nan))
    arm.close()
    assert sdk.log == []


def simulate_failed_read(message):
    message.position = [-math.pi] * 9
    return message


def test_five_percent_packet_loss_is_tolerated(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    rng, count = random.Random(0), itertools.count()
    sdk.should_drop_reply = lambda: rng.random() < 0.05
    sdk.transform_message = lambda message: (
        message if next(count) % 5 else simulate_failed_read(message)
    )
    states = []
    for _ in range(200):
        states.append(arm.read())
        time.sleep(0.005)
    states = [state for state in states if state]
    assert len(states) > 100
    assert {(state.position[1], state.fault) for state in states} == {(-0.96, None)}


def test_a_dead_bus_gives_no_sample(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    sdk.transform_message = simulate_failed_read
    wait_until(lambda: arm.read() is None and "-pi" in str(arm.read_fault))
    sdk.transform_message = lambda message: message
    assert wait_until(arm.read).position[1] == -0.96


@pytest.mark.parametrize("servo", ["waist", "gripper", "elbow_shadow"])
def test_an_overload_is_named_and_rebooted_alone(sdk_fixture, servo):
    sdk, arm = sdk_fixture.start_holding_arm()
    sdk.set_hardware_error(servo)
    assert wait_for_fault(arm).startswith(f"{servo}: hardware error")
    arm.recover()
    assert wait_until(arm.read).fault is None
    assert (sdk.get_events("reboot"), sdk.get_events("goal")) == ([(servo,)], [])
    assert [event[:2] for event in sdk.get_events("torque")] == [(servo.split("_")[0], True)]
    arm.write(GOAL)
    wait_for_position(arm, GOAL)


def test_a_hardware_error_from_before_the_start_can_be_recovered(sdk_fixture):
    sdk = sdk_fixture.start_sdk(RAISED, **CONFIGURED_MODES)
    sdk.set_hardware_error("gripper")
    arm = sdk_fixture.open_arm(sdk.robot_name)
    arm.set_torque(True, True)
    assert wait_for_fault(arm).startswith("gripper: hardware error")
    arm.recover()
    assert (wait_until(arm.read).fault, sdk.get_torque_enabled()) == (None, [1] * 7)


def test_lost_torque_is_a_fault_and_the_other_joints_still_accept_goals(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    sdk.set_joint_torque("elbow", False)
    assert wait_for_fault(arm) == "elbow: lost torque"
    arm.write(GOAL)
    wait_for_position(arm, [*GOAL[:2], RAISED[2], *GOAL[3:]])


def test_temperature_and_a_changed_mode_are_reported(sdk_fixture):
    sdk, arm = sdk_fixture.start_holding_arm()
    sdk.servos["shoulder_shadow"]["Present_Temperature"] = 72
    wait_until(lambda: (state := arm.read()) and state.temperature.tolist() == [35, 72, *[35] * 5])
    sdk.servos["gripper"]["Operating_Mode"] = 3
    assert wait_for_fault(arm).startswith("gripper: its mode was changed")


def test_a_raised_leader_is_released_into_gravity_compensation(sdk_fixture):
    sdk = sdk_fixture.start_leader_sdk(RAISED)
    arm = sdk_fixture.open_arm(sdk.robot_name, "leader", gravity_compensation=True)
    arm.set_torque(False, False)
    arm.write(GOAL)
    arm.close()
    assert (sdk.get_events("gravity"), sdk.get_events("torque")) == ([(True,)], [])

    sdk.log.clear()
    arm = sdk_fixture.open_arm(sdk.robot_name, "leader", gravity_compensation=True)
    arm.set_torque(False, False)
    assert (arm.get_held_setpoint(), wait_until(arm.read).fault) == (None, None)
    arm.set_torque(True, False)
    arm.write(GOAL)
    wait_for_position(arm, [*GOAL[:6], 0.5])
    assert (sdk.log[0], sdk.get_torque_enabled()) == (("gravity", False), [1] * 6 + [0])


def test_a_parked_leader_disables_torque_without_gravity_compensation(sdk_fixture):
    sdk = sdk_fixture.start_leader_sdk()
    arm = sdk_fixture.open_arm(sdk.robot_name, "leader", gravity_compensation=True)
    arm.set_torque(False, False)
    arm.close()
    assert (sdk.get_events("gravity"), sdk.get_torque_enabled()) == ([], [0] * 7)
