"""Starts a graph with `aloha-act launch`, or with `ros2 launch` where that is installed."""

import os
import shutil
import sys
from importlib.util import find_spec

import pytest
from support.graph import Graph

from aloha_act.robot.rig import get_rig_path

needs_ros2_launch = pytest.mark.skipif(
    find_spec("launch_ros") is None or shutil.which("ros2") is None,
    reason="NOT TESTED: `ros2 launch`, because launch_ros is not installed here",
)


def write_fast_rig(directory, rig="sim"):
    """Write a bundled rig with faster homing and parking, and return its path."""
    (path := directory / "rig.yaml").write_text(
        get_rig_path(rig).read_text() + "safety: {ramp_speed: 1.5}"
    )
    return path


def start_graph(directory, launch_mode, ros2, /, **arguments):
    command = ["ros2", "launch", "aloha_act", f"{launch_mode}.launch.py"] if ros2 else None
    prefixes = os.pathsep.join(filter(None, [os.environ.get("AMENT_PREFIX_PATH"), sys.prefix]))
    return Graph(directory, launch_mode, command, {"AMENT_PREFIX_PATH": prefixes}, **arguments)
