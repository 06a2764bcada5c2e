import sys
import uuid
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import ANY, Mock, call

import numpy as np
import pytest
from support.constants import ARM_JOINTS, SIDE_JOINTS
from support.virtual_arm import ARM_MODELS

from aloha_act.common.errors import UserError
from aloha_act.hardware.interbotix import InterbotixArm, samples
from aloha_act.hardware.interbotix.modes import is_folded
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.rig import InterbotixSettings

MS = 1_000_000
ARM_SETTINGS = {
    "driver": "interbotix",
    "robot_model": "aloha_vx300s",
    "robot_name": "nobody",
    "gripper": {"closed": 0.6, "open": 1.6},
}


def test_missing_modules_are_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "aloha_act.hardware.interbotix.sdk", raising=False)
    monkeypatch.setitem(sys.modules, "interbotix_xs_modules.xs_robot.core", None)
    with pytest.raises(DeviceError, match="needs interbotix_xs_modules"):
        InterbotixArm(InterbotixSettings(**ARM_SETTINGS), "follower", ARM_MODELS["follower"])


def test_a_follower_is_never_left_to_gravity_compensation():
    with pytest.raises(UserError, match="leaders only"):
        InterbotixArm(
            InterbotixSettings(**ARM_SETTINGS, gravity_compensation=True),
            "follower",
            ARM_MODELS["follower"],
        )


class FakeClocks:
    monotonic, wall = 0, 5000 * MS

    def monotonic_ns(self):
        return self.monotonic

    def time_ns(self):
        return self.wall + self.monotonic

    def create_message(self, position, age_ms=0, names=SIDE_JOINTS):
        stamp = SimpleNamespace(sec=0, nanosec=self.time_ns() - age_ms * MS)
        header = SimpleNamespace(stamp=stamp)
        return SimpleNamespace(header=header, name=list(names), position=position, effort=[])


@pytest.fixture
def clocks(monkeypatch):
    monkeypatch.setattr(samples, "time", clocks := FakeClocks())
    return clocks


def test_joints_are_found_by_name(clocks):
    message = clocks.create_message(range(7), names=reversed(SIDE_JOINTS))
    assert samples.JointStateFilter(SIDE_JOINTS).get_latest(message)[0].tolist() == [
        6,
        5,
        4,
        3,
        2,
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("position", "age_ms", "expected_error"),
    [
        (np.full(7, -np.pi, np.float32), 0, "-pi"),
        ([0, 0, np.nan, 0, 0, 0, 0], 0, "not finite"),
        ([0, 0, 0], 0, "lack some"),
        (np.zeros(7), 500, "no fresh"),
    ],
)
def test_the_last_valid_sample_replaces_an_invalid_one_until_it_is_stale(
    clocks, position, age_ms, expected_error
):
    state_filter = samples.JointStateFilter(SIDE_JOINTS)
    state_filter.get_latest(clocks.create_message(np.ones(7)))
    clocks.monotonic = 50 * MS
    assert state_filter.get_latest(clocks.create_message(position, age_ms))[0].tolist() == [1] * 7
    clocks.monotonic = 70 * MS
    assert state_filter.get_latest(clocks.create_message(position, age_ms)) is None
    assert expected_error in str(state_filter.fault)


def test_one_joint_may_stand_at_minus_pi(clocks):
    assert (
        samples.JointStateFilter(SIDE_JOINTS).get_latest(
            clocks.create_message([-np.pi, 0, 0, 0, 0, 0, 0])
        )
        is not None
    )


@pytest.mark.parametrize("jump_ms", [-4000, 4000])
def test_a_jump_of_the_wall_clock_neither_interrupts_nor_keeps_a_sample_fresh(clocks, jump_ms):
    state_filter = samples.JointStateFilter(SIDE_JOINTS)
    state_filter.get_latest(message := clocks.create_message(np.ones(7)))
    clocks.wall += jump_ms * MS
    assert state_filter.get_latest(message) is not None
    clocks.monotonic = 70 * MS
    assert state_filter.get_latest(message) is None
    assert state_filter.get_latest(clocks.create_message(np.ones(7))) is not None


@pytest.mark.parametrize(
    ("torque", "disabled_joints", "group", "angles"),
    [
        ((True, True), (), "all", [0.01] * 6 + [1.11]),
        ((True, False), ("gripper",), "arm", [0.01] * 6),
        ((False, True), ARM_JOINTS, "all", [0] * 6 + [1.11]),
    ],
)
def test_the_arm_and_the_gripper_switch_torque_separately(
    clocks, monkeypatch, torque, disabled_joints, group, angles
):
    core = Mock(joint_states=clocks.create_message([0] * 6 + [1.1]))
    core.robot_get_robot_info.return_value = SimpleNamespace(
        mode="position", num_joints=7, joint_names=[*ARM_JOINTS, "left_finger"]
    )
    core.robot_get_motor_registers.return_value = [0] * 7
    sdk = Mock(core=core, is_simulated=True)
    monkeypatch.setattr("aloha_act.hardware.interbotix.arm._connect_sdk", lambda _: sdk)
    settings = InterbotixSettings(**ARM_SETTINGS | {"robot_name": f"test_{uuid.uuid4().hex}"})
    with closing(InterbotixArm(settings, "leader", ARM_MODELS["leader"])) as arm:
        arm.set_torque(*torque)
        arm.write(np.array([0.01] * 6 + [0.51]))
    expected_calls = [call("single", joint, False) for joint in disabled_joints]
    assert core.robot_torque_enable.call_args_list == expected_calls
    sdk.send_goals.assert_called_once_with(group, ANY)
    assert sdk.send_goals.call_args.args[1] == pytest.approx(angles)


def test_a_model_without_a_shoulder_and_an_elbow_is_never_folded():
    model, position = ARM_MODELS["follower"], np.array([0, -1.85, 1.55, 0, 0.8, 0, 0])
    assert is_folded(model, position)
    assert not is_folded(model.model_copy(update={"joints": tuple("abcdefg")}), position)
