"""Expands the rig's URDF, and reads transforms and joint paths from any URDF."""

import math
from functools import cache
from typing import get_args
from xml.etree.ElementTree import Element

import numpy as np
import xacro

from aloha_act.common.errors import UserError
from aloha_act.common.filesystem import get_share_directory
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.rig import Rig, Role

X, Y, Z = 0, 1, 2


def compute_rotation(axis: int, angle: float) -> Float64Array:
    """Return the (3, 3) rotation by `angle` rad about the axis `X`, `Y` or `Z`."""
    cos, sin = math.cos(angle), math.sin(angle)
    if axis == X:
        return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    if axis == Y:
        return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def expand_urdf(rig: Rig) -> str:
    """Return the URDF of the rig's arms, with its arm models, base poses and finger length."""
    arguments = {"sides": " ".join(rig.sides), "finger_length": str(rig.geometry.finger_length)}
    for side in rig.sides:
        base = rig.geometry.bases[side]
        arguments[f"{side}_xyz"] = " ".join(map(str, base.xyz))
        arguments[f"{side}_yaw"] = str(base.yaw)
    for role in get_args(Role):
        urdf = rig.get_arm_model(role).urdf
        arguments[f"{role}_file"] = urdf.file
        arguments[f"{role}_macro"] = urdf.macro
        arguments[f"{role}_dimensions"] = urdf.dimensions
    shapes = rig.get_arm_model("follower").urdf.collision_shapes
    arguments["follower_shapes"] = shapes or "no_shapes"
    return _expand_xacro(**arguments)


@cache
def _expand_xacro(**arguments: str) -> str:
    path = get_share_directory() / "urdf" / "aloha.urdf.xacro"
    try:
        return str(xacro.process_file(str(path), mappings=arguments).toxml())
    except xacro.XacroException as error:
        raise UserError(f"the `urdf` section of an arm model is invalid: {error}") from None


def get_attribute(element: Element, tag: str, attribute: str, default: str | None = None) -> str:
    """Return `attribute` of the child `tag`. Without a `default` it is required."""
    child = element.find(tag)
    value = default if child is None else child.get(attribute, default)
    if value is None:
        raise ValueError(f"URDF {element.tag} '{element.get('name')}' has no {tag} {attribute}")
    return value


def parse_numbers(
    element: Element, tag: str, attribute: str, default: str | None = None
) -> Float64Array:
    return np.array(get_attribute(element, tag, attribute, default).split(), float)


def parse_origin(element: Element) -> Float64Array:
    """Return the `origin` of a joint or a shape as a (4, 4) transform."""
    roll, pitch, yaw = parse_numbers(element, "origin", "rpy", "0 0 0")
    transform = np.eye(4)
    transform[:3, :3] = (
        compute_rotation(Z, yaw) @ compute_rotation(Y, pitch) @ compute_rotation(X, roll)
    )
    transform[:3, 3] = parse_numbers(element, "origin", "xyz", "0 0 0")
    return transform


def parse_axis(joint: Element) -> Float64Array:
    """Return the unit axis of `joint` in its own frame."""
    axis = parse_numbers(joint, "axis", "xyz", "1 0 0")
    return axis / np.linalg.norm(axis)


def find_joint_path(robot: Element, link_name: str) -> list[Element]:
    """Return the joints from the root link to `link_name`, in that order."""
    parent_joints = {get_attribute(j, "child", "link"): j for j in robot.findall("joint")}
    if link_name not in parent_joints:
        raise ValueError(f"the URDF has no joint whose child link is '{link_name}'")
    path: list[Element] = []
    while (joint := parent_joints.get(link_name)) is not None:
        path.insert(0, joint)
        link_name = get_attribute(joint, "parent", "link")
    return path
