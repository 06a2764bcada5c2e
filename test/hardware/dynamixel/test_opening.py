import subprocess
import sys

import numpy as np
import pytest
from support.virtual_arm import ARM_MODELS, RAISED, TICK

from aloha_act.robot.arm_model import ArmModel
from aloha_act.robot.faults import DeviceError
from aloha_act.sim.virtual_bus.servo import Servo


def test_a_stock_follower_is_configured_with_torque_disabled(follower):
    follower.open()
    gripper = follower.servos["gripper"]
    assert [gripper[key] for key in ("operating_mode", "current_limit", "goal_current")] == [
        5,
        200,
        200,
    ]
    assert [servo["drive_mode"] for servo in follower.servos.values()] == [
        0,
        1,
        0,
        1,
        0,
        0,
        1,
        0,
        0,
    ]
    assert follower.log == []


def test_a_stock_leader_is_set_up(leader):
    leader.open()
    assert {servo["operating_mode"] for servo in leader.servos.values()} == {3}
    assert [servo["drive_mode"] for servo in leader.servos.values()] == [0, 0, 1, 0, 1, 0, 1, 0, 0]


def test_the_joints_and_servo_limits_come_from_the_arm_model(follower):
    values = ARM_MODELS["follower"].model_dump()
    del values["servos"][6]  # forearm_roll
    values["servos"][1] |= {"joint": "base", "max_position": 2560}
    values["joints"] = ("base", "shoulder", "elbow", "wrist_angle", "wrist_rotate", "gripper")
    model = ArmModel.model_validate(values | {"start_pose": [0] * 5})
    arm = follower.open(model=model)
    arm.set_torque(True, False)
    assert follower.bus.get_torque_enabled() == [True, True, True, False, True, True, False]
    arm.write(np.array([1.0, -0.9, 1.1, 0.2, 0.3, 1.0]))
    np.testing.assert_allclose(arm.read().position, np.delete(RAISED, 3), atol=TICK)
    expected = [np.pi / 4, -0.9, 1.1, RAISED[3], 0.2, 0.3, RAISED[6]]
    np.testing.assert_allclose(follower.bus.get_goal_positions(), expected, atol=TICK)
    follower.inject_faults(overload="waist")
    assert str(arm.read().fault) == "base: overload"


def test_opening_tolerates_packet_loss(follower):
    follower.inject_faults(packet_loss=0.05, corrupt_replies=0.05)
    follower.open_with_torque(reply_timeout=0.01)
    np.testing.assert_allclose(follower.bus.get_goal_positions(), RAISED, atol=TICK)


def test_reopening_a_raised_arm_writes_nothing_and_finds_its_goals(follower, monkeypatch):
    first = follower.open_with_torque()
    goal = np.array([0.1, -0.99, 1.12, -0.2, -0.3, 0.4, 0.0])  # it sags, and grips something
    first.write(goal)
    first.read()
    first.close()
    writes = []
    monkeypatch.setattr(Servo, "write", lambda *arguments: writes.append(arguments))
    second = follower.open()
    second.set_torque(True, True)
    assert second.read().fault is None
    np.testing.assert_allclose(second.get_held_setpoint(), goal, atol=TICK)
    assert writes == []


def test_a_wrong_setting_under_torque_is_an_error_and_the_arm_stays_up(follower):
    follower.open_with_torque().close()
    follower.servos["elbow"]["drive_mode"] = 5
    with pytest.raises(DeviceError, match=r"elbow \(ID 4\): Drive Mode must be 1.*support the arm"):
        follower.open()
    assert all(follower.bus.get_torque_enabled())
    assert follower.log == []


def test_a_servo_that_ignores_its_current_limit_blocks_the_start(follower):
    follower.inject_faults(ignores_writes="gripper")
    with pytest.raises(DeviceError, match=r"gripper \(ID 9\): Current Limit stays 1193"):
        follower.open()


def test_swapped_ports_are_rejected_before_any_write(leader):
    with pytest.raises(DeviceError, match="is an XM430-W350, but a follower's is an XM540-W270"):
        leader.open("follower")
    assert leader.servos["shoulder"]["drive_mode"] == 4


@pytest.mark.parametrize("role", ["follower", "leader"])
@pytest.mark.parametrize(
    ("offset", "horn_offset_ticks"), [(150, 0), (-150, 30), (0, -9), (2000, 60)]
)
def test_a_shadow_without_torque_is_aligned(request, role, offset, horn_offset_ticks):
    virtual_arm = request.getfixturevalue(role)
    shadow = virtual_arm.servos["elbow_shadow"]
    shadow["homing_offset"], shadow.horn_offset_ticks = offset, horn_offset_ticks
    virtual_arm.set_position(RAISED)
    virtual_arm.open()
    assert shadow["present_position"] == virtual_arm.servos["elbow"]["present_position"]


def test_a_shadow_beyond_the_offset_range_is_rejected(follower):
    follower.servos["elbow_shadow"].horn_offset_ticks = 1100
    follower.set_position(RAISED)
    with pytest.raises(DeviceError, match=r"elbow_shadow \(ID 5\): its offset is wrong, 1100"):
        follower.open()


def test_a_wrong_shadow_under_torque_is_rejected_and_the_arm_stays_up(follower):
    follower.open_with_torque().close()
    follower.inject_faults(shadow_offset=100)
    with pytest.raises(DeviceError, match=r"shoulder_shadow.*support the arm"):
        follower.open()
    assert follower.log == []


def test_open_errors_name_their_cause_and_release_the_port(follower):
    follower.inject_faults(missing="elbow")
    with pytest.raises(DeviceError, match=r"follower: no reply from elbow \(ID 4\)$"):
        follower.open()
    follower.inject_faults()
    follower.open()
    with pytest.raises(DeviceError, match="another program is using it"):
        follower.open()
    follower.inject_faults(unplugged=True)
    with pytest.raises(DeviceError, match="No such file"):
        follower.open()
    follower.bus.link_path.write_text("")
    with pytest.raises(DeviceError, match="not a serial port"):
        follower.open()


def test_a_usb_adapter_must_have_low_latency_and_no_other_user(follower, tmp_path, monkeypatch):
    monkeypatch.setattr("aloha_act.hardware.dynamixel.arm.SYSFS", tmp_path)
    timer = (
        tmp_path
        / "bus/usb-serial/devices"
        / follower.bus.link_path.resolve().name
        / "latency_timer"
    )
    timer.parent.mkdir(parents=True)
    timer.write_text("16\n")
    with pytest.raises(DeviceError, match="latency timer is 16 ms"):
        follower.open()
    timer.write_text("1\n")
    script = (
        f"import os; os.open('{follower.bus.link_path}', os.O_NOCTTY); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(DeviceError, match=f"in use by .*pid {other.pid}"):
            follower.open()
        other.communicate(b"\n")
    assert follower.open().read() is not None
