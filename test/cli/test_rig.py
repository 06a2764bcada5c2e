import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
import typer
import yaml
from support.virtual_arm import RAISED, VirtualArm
from typer.testing import CliRunner

from aloha_act.cli import calibrate
from aloha_act.cli.rig import doctor
from aloha_act.common.errors import UserError
from aloha_act.hardware.dynamixel.arm import DynamixelArm
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.rig import get_rig_path, load_rig
from aloha_act.sim.virtual_bus.servo import Servo

RIG = """\
# Bench 2, by the wíndow
followers:
  left: {{driver: dynamixel, port: {0}/follower_left, gripper: {{open: 1.5, closed: -0.5}}}}
  right:
    driver: dynamixel
    port: {0}/follower_right
    gripper:
      closed: "-0.5"   # new fingers
      open: 1.5
  rest_pose: [0, -1.7, 1.55, 0, 0.65, 0]
leaders:
  left: {{driver: dynamixel, port: {0}/leader_left, gripper: {{closed: -0.5, open: 1.5}}}}
  right: {{driver: dynamixel, port: {0}/leader_right, gripper: {{closed: -0.5, open: 1.5}}}}
  rest_pose: [0, -1.8, 1.55, 0, 0.8, 0]
cameras: {{}}
""".replace("driver: dynamixel,", "driver: dynamixel, reply_timeout: 0.04,")
ARM_NAMES = ["follower_left", "follower_right", "leader_left", "leader_right"]


def run_cli(*arguments, **options):
    app = typer.Typer()
    app.command()(doctor)
    app.command()(calibrate.calibrate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


class RigFixture:
    def __init__(self, directory, arms):
        self.directory, self.arms = directory, arms
        self.rig = directory / "rig.yaml"
        self.rig.write_text(RIG.format(directory))

    def edit_rig(self, old, new):
        self.rig.write_text(self.rig.read_text().replace(old, new))

    def add_usb_adapter(self, name, latency_ms, serial="FT000"):
        """Create a U2D2's sysfs entries: the port is below an interface of the USB device."""
        tty = self.arms[name].bus.link_path.resolve().name
        usb = self.directory / "sys/devices" / serial
        (usb / "1-1:1.0" / tty).mkdir(parents=True)
        (usb / "idVendor").write_text("0403\n")
        (usb / "serial").write_text(f"{serial}\n")
        (usb / "1-1:1.0" / tty / "latency_timer").write_text(f"{latency_ms}\n")
        link = self.directory / "sys/bus/usb-serial/devices" / tty
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(usb / "1-1:1.0" / tty)
        return link

    def run_doctor(self, *arguments):
        return run_cli("doctor", "--rig", self.rig, "--sysfs", self.directory / "sys", *arguments)

    def get_failures(self, *arguments):
        result = self.run_doctor(*arguments)
        lines = result.output.splitlines()
        failures = [
            f"{line} {next_line}" for line, next_line in pairwise(lines) if line.startswith("FAIL")
        ]
        assert all("fix: " in failure for failure in failures)
        assert result.exit_code == bool(failures)
        return failures


@pytest.fixture
def virtual_rig(tmp_path):
    with ExitStack() as stack:
        arms = {
            name: stack.enter_context(VirtualArm(tmp_path / name, name.split("_")[0]))
            for name in ARM_NAMES
        }
        yield RigFixture(tmp_path, arms)


def test_a_healthy_rig_passes_and_is_not_written_to(virtual_rig, monkeypatch):
    virtual_rig.arms["follower_left"].open_with_torque().close()
    virtual_rig.add_usb_adapter("leader_left", 1)
    writes = []
    monkeypatch.setattr(Servo, "write", lambda *call: writes.append(call))
    monkeypatch.setattr(Servo, "reboot", lambda *call: writes.append(call))
    result = virtual_rig.run_doctor()
    assert result.exit_code == 0
    assert "left follower: 9 servos answer; torque on at [0.10, -0.96, 1.16," in result.output
    assert "right follower: the next start will set: Drive Mode, Current Limit" in result.output
    assert "left leader: USB latency timer 1 ms" in result.output
    assert writes == []


def test_each_arms_failure_is_reported(virtual_rig):
    virtual_rig.arms["follower_left"].inject_faults(missing="elbow")
    virtual_rig.arms["follower_right"].inject_faults(overload="gripper", hot="elbow_shadow")
    virtual_rig.arms["leader_left"].inject_faults(unplugged=True)
    timer = virtual_rig.add_usb_adapter("leader_right", 16) / "latency_timer"
    virtual_rig.arms["leader_right"].set_position([*RAISED[:6], -1.5])
    expected = [
        "left follower: no reply from elbow (ID 4) ",
        "right follower: gripper (ID 9): overload",
        "right follower: warmest servo: elbow_shadow (ID 5) at 75 C",
        "leader_left does not exist",
        f"echo 1 | sudo tee {timer}",
        "right leader: the gripper is at -1.50 rad",
    ]
    for failure, text in zip(virtual_rig.get_failures(), expected, strict=True):
        assert text in failure


def remove_left_arms(virtual_rig):
    values = yaml.safe_load(virtual_rig.rig.read_text())
    for role in ("follower", "leader"):
        del values[f"{role}s"]["left"]
        virtual_rig.arms[f"{role}_left"].inject_faults(unplugged=True)
    virtual_rig.rig.write_text(yaml.safe_dump(values))


def test_doctor_checks_only_the_arms_of_a_one_arm_rig(virtual_rig):
    remove_left_arms(virtual_rig)
    result = virtual_rig.run_doctor()
    assert re.findall(r"ok +(.*): 9 servos answer", result.output) == [
        "right follower",
        "right leader",
    ]
    assert result.exit_code == 0
    virtual_rig.arms["leader_right"].inject_faults(missing="elbow")
    (failure,) = virtual_rig.get_failures()
    assert "right leader: no reply from elbow (ID 4)" in failure


def test_a_one_arm_rig_is_calibrated(virtual_rig, monkeypatch):
    remove_left_arms(virtual_rig)
    simulate_gripper_motion(virtual_rig, monkeypatch, [0.6, 1.6, 0.0, 0.9])
    assert run_cli("calibrate", "--rig", virtual_rig.rig, input="y\n").exit_code == 0
    simulate_touches(virtual_rig, monkeypatch, compute_touch_poses([0.005] * 6)[:3])
    assert calibrate_table(virtual_rig).exit_code == 0
    rig = load_rig(virtual_rig.rig)
    assert rig.sides == ("right",)
    assert rig.followers.right.gripper.closed == pytest.approx(0.6, abs=1e-3)
    assert rig.leaders.right.gripper.open == pytest.approx(0.9, abs=1e-3)
    assert rig.safety.table_height == pytest.approx(-0.005, abs=0.0005)


def test_the_disk_estimate_follows_the_rate(virtual_rig, monkeypatch):
    usage = shutil.disk_usage(virtual_rig.directory)._replace(free=300_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "for about 100 min" in virtual_rig.run_doctor().output
    virtual_rig.edit_rig("cameras: {}", "cameras: {}\nrate_hz: 25")
    assert "for about 200 min" in virtual_rig.run_doctor().output


def test_swapped_and_shared_ports(virtual_rig):
    virtual_rig.edit_rig("/follower_left", "/leader_left")
    swapped, shared = virtual_rig.get_failures()
    assert "a follower's is an XM540-W270" in swapped
    assert "is the left follower's port too" in shared


def test_a_wrong_offset_fails_only_with_torque_enabled(virtual_rig):
    virtual_rig.arms["follower_left"].open_with_torque().close()
    for name in ("follower_left", "follower_right"):
        virtual_rig.arms[name].inject_faults(shadow_offset=100)
    (failure,) = virtual_rig.get_failures()
    assert "left follower: shoulder (ID 2), shoulder_shadow (ID 3): Homing Offset" in failure


def test_a_port_in_use_is_reported_and_not_disturbed(virtual_rig):
    running = virtual_rig.arms["follower_left"].open_with_torque()
    virtual_rig.add_usb_adapter("leader_left", 1)
    script = f"import os; os.open('{virtual_rig.directory}/leader_left', os.O_NOCTTY); "
    script += "print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        locked, unlocked = virtual_rig.get_failures()
        other.communicate(b"\n")
    assert "another program is using it" in locked
    assert f"(pid {other.pid})" in unlocked
    assert running.read() is not None


def test_a_port_without_permission(virtual_rig, monkeypatch):
    access = os.access  # root may open anything, so the denial is simulated
    monkeypatch.setattr(os, "access", lambda p, m: Path(p).name != ARM_NAMES[2] and access(p, m))
    (failure,) = virtual_rig.get_failures()
    assert "usermod -aG dialout" in failure


def test_cameras(virtual_rig):
    video = cv2.VideoWriter(
        str(virtual_rig.directory / "v.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 48)
    )
    for shade in range(10):
        video.write(np.full((48, 64, 3), 20 * shade, np.uint8))
    video.release()
    good = f"{{driver: video, path: {virtual_rig.directory}/v.avi, width: 64, height: 48, fps: 10}}"
    missing = f"{{driver: v4l2, device: {virtual_rig.directory}/CAM}}"
    virtual_rig.edit_rig("cameras: {}", f"cameras: {{one: {good}, two: {good}, three: {missing}}}")
    result = virtual_rig.run_doctor()
    assert "ok    one: 64x48 at" in result.output
    assert "ok    two: 64x48 at" in result.output
    assert f"FAIL  three: {virtual_rig.directory}/CAM does not exist" in result.output
    assert result.exit_code == 1


def test_disk(virtual_rig, monkeypatch):
    assert virtual_rig.get_failures("--dataset", virtual_rig.directory / "new/batch") == []
    assert not (virtual_rig.directory / "new").exists()
    assert (
        "not a writable directory"
        in virtual_rig.get_failures("--dataset", virtual_rig.rig / "batch")[0]
    )
    usage = shutil.disk_usage(virtual_rig.directory)._replace(free=10_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "make room" in virtual_rig.get_failures()[0]


def test_interbotix_arms_without_their_workspace(virtual_rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "aloha_act.hardware.interbotix.sdk", None)
    virtual_rig.edit_rig(
        f"driver: dynamixel, reply_timeout: 0.04, port: {virtual_rig.directory}/leader_left",
        "driver: interbotix, robot_model: wx250s, robot_name: nobody",
    )
    (failure,) = virtual_rig.get_failures()
    assert "source the Interbotix workspace" in failure


@pytest.mark.parametrize(("name", "arms"), [("sim", 0), ("virtual", 4)])
def test_the_simulated_rigs_pass(name, arms, tmp_path):
    result = run_cli("doctor", "--rig", name, "--dataset", tmp_path)
    assert "ok    simulator" in result.output
    assert result.output.count("9 servos answer") == arms
    assert result.exit_code == 0


def test_udev_rules(virtual_rig):
    tty = virtual_rig.add_usb_adapter("leader_left", 16, serial="FT89ABCD").name
    virtual_rig.edit_rig(f"{virtual_rig.directory}/follower_left", "/dev/ttyDXL_not_plugged_in")
    virtual_rig.edit_rig(f"{virtual_rig.directory}/follower_right", "/dev/ttyUSB77")
    virtual_rig.edit_rig(
        "cameras: {}", "cameras: {high: {driver: v4l2, device: /dev/CAM_NOT_PLUGGED_IN}}"
    )
    output = virtual_rig.run_doctor("--udev").output
    assert f"# {tty} has serial FT89ABCD" in output
    latency, arm, camera = [line for line in output.splitlines() if line and line[0] != "#"]
    assert 'ATTR{device/latency_timer}="1"' in latency
    assert arm.endswith('"6014", ATTRS{serial}=="FILL_IN", SYMLINK+="ttyDXL_not_plugged_in"')
    assert camera.startswith('SUBSYSTEM=="video4linux"')


def simulate_gripper_motion(virtual_rig, monkeypatch, angles):
    """At each instruction, move the named gripper, whose torque must be off, to the next angle."""
    angles = iter(angles)

    def follow_instruction(instruction):
        for name, arm in virtual_rig.arms.items():
            if " ".join(reversed(name.split("_"))) in instruction:
                assert not arm.bus.get_torque_enabled()[6]
                arm.set_position([*RAISED[:6], next(angles)])

    monkeypatch.setattr(calibrate, "_prompt_user", follow_instruction)


@pytest.fixture
def register_writes(monkeypatch):
    """Every write that reaches a virtual servo, as (servo, address)."""
    writes, write = [], Servo.write

    def record_write(servo, address, *arguments):
        writes.append((servo, address))
        return write(servo, address, *arguments)

    monkeypatch.setattr(Servo, "write", record_write)
    return writes


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_declining_the_register_changes_writes_nothing(virtual_rig, register_writes, answer):
    before = virtual_rig.rig.read_bytes()
    result = run_cli("calibrate", "--rig", virtual_rig.rig, input=answer)
    assert "EEPROM  Operating Mode 16 -> 5: gripper (ID 9)" in result.output
    assert "EEPROM  Current Limit 1193 -> 200: gripper (ID 9)" in result.output
    assert (result.exit_code, register_writes, virtual_rig.rig.read_bytes()) == (1, [], before)


def test_the_listed_eeprom_changes_are_the_written_ones(virtual_rig, monkeypatch, register_writes):
    names = {10: "Drive Mode", 11: "Operating Mode", 20: "Homing Offset", 38: "Current Limit"}
    names |= {48: "Max Position Limit"}
    virtual_rig.arms["follower_right"].inject_faults(shadow_offset=100)
    virtual_rig.arms["leader_left"].servos["elbow"]["max_position"] = 4095
    simulate_gripper_motion(virtual_rig, monkeypatch, [0.0, 1.0] * 8)
    output = run_cli("calibrate", "--rig", virtual_rig.rig, input="y\n").output
    for name, arm in virtual_rig.arms.items():
        heading = " ".join(reversed(name.split("_")))
        section = re.search(rf"^{heading}:\n((?:  .*\n)+)", output, re.MULTILINE)[1]
        listed = {
            (register, int(servo_id))
            for register, servos in re.findall(r"EEPROM  ([A-Za-z ]+) (?:\d|al).*: (.*)", section)
            for servo_id in re.findall(r"ID (\d)", servos)
        }
        assert listed == {
            (names[address], servo["id"])
            for servo, address in register_writes
            if address < 64 and servo in arm.servos.values()
        }
    assert "Homing Offset aligned with shoulder (ID 2): shoulder_shadow (ID 3)" in output

    register_writes.clear()
    assert "already have ALOHA's settings" in run_cli("calibrate", "--rig", virtual_rig.rig).output
    assert {address for _, address in register_writes} <= {64}  # Torque Enable


def test_eeprom_locked_by_torque_is_rejected_before_any_write(virtual_rig, register_writes):
    virtual_rig.arms["leader_right"].servos["waist"]["torque"] = 1
    with pytest.raises(DeviceError, match=r"right leader: waist .* Drive Mode must be 0"):
        run_cli("calibrate", "--rig", virtual_rig.rig, input="y\n\n")
    assert register_writes == []


def test_calibration_changes_only_the_numbers(virtual_rig, monkeypatch):
    virtual_rig.arms["follower_left"].open_with_torque().close()
    virtual_rig.rig.chmod(0o600)
    before = virtual_rig.rig.read_text()
    reversed_angles = [1.0, 0.1]  # opened first and closed second, so it is asked for again
    simulate_gripper_motion(
        virtual_rig, monkeypatch, [0.6, 1.6, *reversed_angles, 0.5, 1.7, -0.1, 0.8, 0.0, 0.9]
    )
    assert run_cli("calibrate", "--rig", virtual_rig.rig, input="y\n").exit_code == 0
    rig = load_rig(virtual_rig.rig)
    arms = (rig.followers.left, rig.followers.right, rig.leaders.left, rig.leaders.right)
    angles = [angle for arm in arms for angle in (arm.gripper.closed, arm.gripper.open)]
    assert angles == pytest.approx([0.6, 1.6, 0.5, 1.7, -0.1, 0.8, 0.0, 0.9], abs=1e-3)
    no_numbers = str.maketrans("", "", '0123456789.-"')
    assert virtual_rig.rig.read_text().translate(no_numbers) == before.translate(no_numbers)
    assert virtual_rig.rig.stat().st_mode & 0o777 == 0o600
    assert virtual_rig.arms["follower_left"].bus.get_torque_enabled() == [True] * 6 + [False]
    assert {write.servo for arm in virtual_rig.arms.values() for write in arm.log} <= {"gripper"}


def test_calibration_into_a_copy(virtual_rig, monkeypatch):
    before = virtual_rig.rig.read_bytes()
    simulate_gripper_motion(virtual_rig, monkeypatch, [0.0, 1.0] * 4)
    run_cli(
        "calibrate",
        "--rig",
        virtual_rig.rig,
        "--out",
        virtual_rig.directory / "copy.yaml",
        input="y\n",
    )
    assert load_rig(virtual_rig.directory / "copy.yaml").leaders.right.gripper.closed == 0
    assert virtual_rig.rig.read_bytes() == before


def test_an_abandoned_or_faulty_calibration_stores_nothing(virtual_rig):
    before = virtual_rig.rig.read_bytes()
    result = run_cli("calibrate", "--rig", virtual_rig.rig, input="y\n\n\n\n")
    assert "It opened by 0.00 rad" in result.output
    assert result.exit_code == 1
    virtual_rig.arms["follower_left"].inject_faults(overload="gripper")
    with pytest.raises(DeviceError, match="left follower: gripper: overload"):
        run_cli("calibrate", "--rig", virtual_rig.rig, input="\n")
    assert virtual_rig.rig.read_bytes() == before


def test_what_cannot_be_saved_is_rejected_before_measuring(virtual_rig):
    shared = yaml.safe_load(virtual_rig.rig.read_text())
    shared["leaders"]["right"]["gripper"] = shared["leaders"]["left"]["gripper"]
    (virtual_rig.directory / "shared.yaml").write_text(yaml.safe_dump(shared))
    for arguments, message in [
        (["sim"], "simulated"),
        (["aloha2"], "--out"),
        ([virtual_rig.rig, "--out", get_rig_path("aloha1")], "never changed"),
        ([virtual_rig.rig, "--out", virtual_rig.directory / "shared.yaml"], "exists"),
        ([virtual_rig.rig, "--out", virtual_rig.directory / "no/such.yaml"], "cannot write"),
        ([virtual_rig.directory / "shared.yaml"], "alias"),
    ]:
        with pytest.raises(UserError, match=message):
            run_cli("calibrate", "--rig", *arguments)


ALOHA_2_GEOMETRY = """\
geometry:
  bases: {left: {xyz: [-0.469, 0, 0.02], yaw: 0}, right: {xyz: [0.469, 0, 0.02], yaw: 3.14159}}
  finger_length: 0.077
safety:
  table_height: -0.03  # by ruler
"""
FOLDED = [0, -1.7, 1.55, 0, 0.65, 0, 0.5]


def compute_touch_pose(waist, height, finger_length=0.085, tilt=0.0):
    """Joint angles with the fingertip `height` above the base, from the ViperX's dimensions.

    The shoulder is at 0, so the elbow is 0.42705 m up. The forearm is 0.3 m long.
    """
    hand_length = 0.069744 + 0.0687 + finger_length
    elbow = np.arcsin((0.42705 - hand_length * np.cos(tilt) - height) / 0.3)
    return [waist, 0, elbow, 0, np.pi / 2 - tilt - elbow, 0, -0.5]


def compute_touch_poses(heights, finger_length=0.085):
    waists = [-0.5, 0, 0.5] * 2
    return [compute_touch_pose(*pair, finger_length) for pair in zip(waists, heights, strict=True)]


def simulate_touches(virtual_rig, monkeypatch, poses):
    """Move the named follower to the next pose at each instruction. Return the instructions."""
    poses, instructions = iter(poses), []

    def follow_instruction(instruction):
        instructions.append(instruction)
        if match := re.search(r"Hold the (\w+) follower", instruction):
            arm = virtual_rig.arms[f"follower_{match[1]}"]
            assert not any(arm.bus.get_torque_enabled())
            arm.set_position(next(poses))

    monkeypatch.setattr(calibrate, "_prompt_user", follow_instruction)
    return instructions


def calibrate_table(virtual_rig):
    return run_cli("calibrate", "--table", "--rig", virtual_rig.rig, input="y\n")


def test_the_table_is_measured_by_touch_with_torque_off(virtual_rig, monkeypatch):
    virtual_rig.rig.write_text(before := virtual_rig.rig.read_text() + ALOHA_2_GEOMETRY)
    virtual_rig.arms["follower_left"].set_position(FOLDED)
    virtual_rig.arms["follower_left"].open_with_torque().close()
    heights = [-0.026, -0.024, -0.028, -0.027, -0.029, -0.026]
    simulate_touches(virtual_rig, monkeypatch, compute_touch_poses(heights, finger_length=0.077))
    assert calibrate_table(virtual_rig).exit_code == 0
    table_height = load_rig(virtual_rig.rig).safety.table_height
    assert table_height == pytest.approx(-0.024 - 0.01, abs=0.0005)
    assert virtual_rig.rig.read_text() == before.replace("-0.03 ", f"{table_height} ")
    received = {(write.kind, write.value) for arm in virtual_rig.arms.values() for write in arm.log}
    assert received == {("torque", 0)}
    assert virtual_rig.arms["leader_left"].servos["gripper"]["operating_mode"] == 16  # never opened


def test_a_tilted_or_repeated_touch_is_requested_again(virtual_rig, monkeypatch):
    first, *others = compute_touch_poses([0.005] * 6)
    tilted, repeated = compute_touch_pose(0, 0.05, tilt=0.7), compute_touch_pose(-0.4, 0.05)
    instructions = simulate_touches(virtual_rig, monkeypatch, [first, tilted, repeated, *others])
    calibrate_table(virtual_rig)
    assert instructions[3].startswith("The fingers were tilted by 40 degrees")
    assert instructions[4].startswith("That point was within 10 cm of an earlier one")
    assert load_rig(virtual_rig.rig).safety.table_height == pytest.approx(-0.005, abs=0.0005)


def test_a_moving_touch_is_requested_again(virtual_rig, monkeypatch):
    poses = compute_touch_poses([0] * 6)
    instructions = simulate_touches(
        virtual_rig, monkeypatch, [compute_touch_pose(-0.5, 0.008), *poses]
    )
    read = DynamixelArm.read

    def read_while_lowering(driver):
        state = read(driver)
        if len(instructions) == 2:
            virtual_rig.arms["follower_left"].set_position(poses[0])
        return state

    monkeypatch.setattr(DynamixelArm, "read", read_while_lowering)
    calibrate_table(virtual_rig)
    assert instructions[2].startswith("The fingertips moved by 8 mm")
    assert load_rig(virtual_rig.rig).safety.table_height == pytest.approx(-0.01, abs=0.0005)


@pytest.mark.parametrize(
    ("heights", "message"),
    [
        ([0, 0, 0.014, 0, 0, 0], "a spread of 14 mm"),  # one touch on an object
        ([0, 0, 0, -0.012, -0.012, -0.012], "a spread of 12 mm"),  # the bases differ in height
        ([-0.02] * 6, r"expected 0 \+/- 15"),
        ([0.02] * 6, r"expected 0 \+/- 15"),
    ],
)
def test_an_implausible_table_height_is_rejected(virtual_rig, monkeypatch, heights, message):
    before = virtual_rig.rig.read_bytes()
    simulate_touches(virtual_rig, monkeypatch, compute_touch_poses(heights))
    with pytest.raises(UserError, match=message):
        calibrate_table(virtual_rig)
    assert virtual_rig.rig.read_bytes() == before


def test_a_raised_follower_keeps_its_torque(virtual_rig, monkeypatch):
    virtual_rig.arms["follower_left"].set_position(FOLDED)
    followers = [virtual_rig.arms["follower_left"], virtual_rig.arms["follower_right"]]
    for arm in followers:
        arm.open_with_torque().close()
    simulate_touches(virtual_rig, monkeypatch, [])
    with pytest.raises(UserError, match="right follower is raised with torque on"):
        calibrate_table(virtual_rig)
    assert all(all(arm.bus.get_torque_enabled()) and not arm.log for arm in followers)
