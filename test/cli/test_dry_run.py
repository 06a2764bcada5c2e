"""`episodes play --dry-run`, and the same check before a real `play`."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support.collisions import ARM_COLLISION, HOME, SELF_COLLISION, interpolate_waypoints
from support.recordings import RECORDING_NAMES, load_joint_tables, needs_recordings
from typer.testing import CliRunner

from aloha_act.bringup.launch_plan import build_launch_plan
from aloha_act.cli.main import app
from aloha_act.common.errors import UserError

WITHOUT_ROS_OR_DEVICES = """
import runpy, sys
sys.modules.update(dict.fromkeys(["rclpy", "serial", "dynamixel_sdk", "mujoco", "torch"]))
runpy.run_module("aloha_act", run_name="__main__")
"""


def write_episode(tmp_path, actions, sim=True):
    with h5py.File(path := tmp_path / "episode_0.hdf5", "w") as file:
        file.attrs["sim"] = sim
        file["action"] = file["observations/qpos"] = actions
        file["observations/images/top"] = np.zeros((len(actions), 4, 4, 3), np.uint8)
    return path


def run_dry(path, rig="aloha1"):
    arguments = ["episodes", "play", str(path), "--rig", rig, "--dry-run", "--json"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    report = json.loads(result.stdout)
    assert result.exit_code == (report["fault"] is not None)
    return report


def test_clamps_and_deviations_are_reported(tmp_path):
    actions = np.tile(HOME, (30, 1))
    actions[10:, 0] = 0.2  # four ticks at 0.0628 rad each, of which three are clamped
    actions[10:, 13] = -0.4
    assert run_dry(write_episode(tmp_path, actions)) == {
        "fault": None,
        "max_arm_deviation_rad": pytest.approx(0.2 - 0.0628),
        "max_gripper_deviation": pytest.approx(0.4 - 0.24 / 2.1123),
        "clamp_counts": {"joint": 0, "speed": 3, "table": 0, "collision": 0},
    }


def test_a_jump_is_a_fault_at_its_row(tmp_path):
    actions = np.tile(HOME, (30, 1))
    actions[12:, 7] = 0.7
    assert run_dry(write_episode(tmp_path, actions))["fault"] == {
        "code": "action_jump",
        "message": "policy right_waist: the action would jump 0.70 rad",
        "index": 12,
    }


@pytest.mark.parametrize(
    ("waypoints", "contact_row"), [(ARM_COLLISION, 64), (SELF_COLLISION, 32)], ids=["arms", "base"]
)
def test_even_a_brief_collision_is_reported_and_refused(tmp_path, waypoints, contact_row):
    actions = interpolate_waypoints(waypoints, segment_ticks=40, hold_ticks=0)
    path = write_episode(tmp_path, np.concatenate([actions, actions[::-1]]))
    report = run_dry(path)
    assert report["fault"]["code"] == "collision"
    assert report["fault"]["index"] == pytest.approx(contact_row, abs=5)
    assert report["clamp_counts"]["collision"] > 0
    with pytest.raises(UserError, match=rf"row {report['fault']['index']}: .* nothing was played"):
        build_launch_plan("play", {"episode": str(path), "rig": "aloha1"})


def test_it_needs_no_ros_and_no_device(tmp_path):
    path = write_episode(tmp_path, np.tile(HOME, (5, 1)))
    arguments = ["episodes", "play", str(path), "--rig", "aloha2", "--dry-run"]
    command = [sys.executable, "-c", WITHOUT_ROS_OR_DEVICES, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("no fault\n")


def test_json_alone_starts_nothing(tmp_path):
    with pytest.raises(UserError, match="--json requires --dry-run"):
        CliRunner().invoke(
            app, ["episodes", "play", str(tmp_path), "--json"], catch_exceptions=False
        )


@needs_recordings
@pytest.mark.parametrize("name", [name for name in RECORDING_NAMES if name.startswith("static_")])
def test_real_recordings_pass_on_aloha1(tmp_path, name):
    report = run_dry(write_episode(tmp_path, load_joint_tables(name)["action"], sim=False))
    assert report["fault"] is None
    assert report["clamp_counts"]["collision"] == 0
    assert report["max_gripper_deviation"] <= 0.1
