"""Checks that run before any process starts, and so before anything can move."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import numpy as np

from aloha_act.bags import MIN_FREE_BYTES
from aloha_act.common.errors import UserError, format_install_command
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.hardware.pedal import Pedal
from aloha_act.robot.clearance import CollisionModel
from aloha_act.robot.faults import DeviceError
from aloha_act.robot.joints import Pose
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.rig import PedalSettings, Rig, Role
from aloha_act.sim.scene import get_task, require_simulator

LIMIT_TOLERANCE = 0.01  # rad; allows for rounded angles in a rig file


def check_rig(rig: Rig) -> None:
    """Raise `UserError` if the simulator is missing, or a start or rest pose is unreachable."""
    if rig.simulation:
        require_simulator()
        get_task(rig)  # raises if it is not registered
    for role in get_args(Role):
        _check_pose(
            rig, role, rig.get_arms(role).rest_pose, f"{role}s.rest_pose: the arms cannot park"
        )
        _check_pose(rig, role, rig.start_pose, f"start_pose: the {role}s cannot start")
    if rig.safety.collision_guard:
        _check_clearance(rig, rig.start_pose, "start_pose", check_self=True)
        _check_clearance(rig, rig.followers.rest_pose, "followers.rest_pose", check_self=False)


def check_pedal(pedal: PedalSettings) -> None:
    try:
        Pedal(pedal).close()
    except DeviceError as error:
        raise UserError(str(error)) from None


def check_dataset_directory(directory: Path) -> None:
    EpisodeDirectory(directory).close()


def check_bag_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UserError(f"{directory} exists already; set bag:= to a new directory or off")
    existing_parent = check_writable(
        directory / "metadata.yaml", "set bag:= to another directory or off"
    )
    if shutil.disk_usage(existing_parent).free < MIN_FREE_BYTES:
        raise UserError(f"{directory}: under 1 GiB is free; set bag:= to another directory or off")


def check_writable(file: Path, advice: str) -> Path:
    """Return the nearest existing parent of `file`. Raise `UserError` unless it is writable."""
    existing_parent = next(parent for parent in file.parents if parent.exists())
    if not existing_parent.is_dir() or not os.access(existing_parent, os.W_OK):
        raise UserError(f"{file.parent} cannot be written; {advice}")
    return existing_parent


def check_ros(rviz: bool) -> None:
    """Raise `UserError` unless exactly one ROS 2 is installed, with the viewers if `rviz`."""
    if find_spec("rclpy") is None:
        raise UserError(f"no rclpy: source ROS 2 or, {format_install_command('ros')}")
    python_prefix = Path(sys.prefix).resolve()
    for prefix in _get_ament_prefixes():
        if prefix.resolve() != python_prefix and all(
            (root / "lib/librcl.so").exists() for root in (python_prefix, prefix)
        ):
            raise UserError(
                f"ROS 2 is in both {python_prefix} and {prefix}, whose libraries crash when mixed; "
                "use a shell that has not sourced ROS 2, or remove .venv and run `make setup` in "
                "this one"
            )
    if rviz:
        find_executable("robot_state_publisher", "robot_state_publisher")
        find_executable("rviz2", "rviz2")


def _get_ament_prefixes() -> list[Path]:
    return [Path(p) for p in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if p]


def _check_pose(rig: Rig, role: Role, pose: Pose, error_prefix: str) -> None:
    chain = load_arm_chain(rig, role, rig.sides[0])
    joints = rig.get_arm_model(role).arm_joints
    for joint, angle, lower, upper in zip(joints, pose, chain.lower, chain.upper, strict=True):
        if not lower - LIMIT_TOLERANCE <= angle <= upper + LIMIT_TOLERANCE:
            raise UserError(
                f"{error_prefix} with the {joint} at {angle}; "
                f"its limits are {lower:.2f} and {upper:.2f}"
            )


def _check_clearance(rig: Rig, pose: Pose, key: str, check_self: bool) -> None:
    """Reject a pose that the collision guard would not let the followers reach."""
    chains = [load_arm_chain(rig, "follower", side) for side in rig.sides]
    model = CollisionModel(chains, rig.geometry.keep_out)
    distances = model.compute_clearances(np.tile(pose, len(chains))).distances
    if not check_self:
        distances[model.is_self_pair] = np.inf
    if distances.min() < rig.safety.collision_margin:
        group, sphere = divmod(int(distances.argmin()), len(model.spheres))
        raise UserError(
            f"{key}: {model.spheres[sphere].link_name} is within collision_margin of "
            f"{model.group_names[group]}; check the rig's 'geometry' section"
        )


def find_executable(package: str, executable: str) -> Path:
    for prefix in _get_ament_prefixes():
        if (path := prefix / "lib" / package / executable).exists():
            return path
    raise UserError(f"the ROS 2 package {package} is not installed, or its setup is not sourced")


def has_terminal() -> bool:
    """Return whether this is a foreground job. Reading the terminal stops a background job."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
