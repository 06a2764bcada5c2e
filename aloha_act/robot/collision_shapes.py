"""Collision shapes from a URDF: boxes on an arm's base, and spheres on its moving links."""

from dataclasses import dataclass

import numpy as np

from aloha_act.robot.geometry import KeepOutBox
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.kinematics import KinematicChain
from aloha_act.robot.urdf import get_attribute, parse_numbers, parse_origin


@dataclass(frozen=True)
class Sphere:
    link_name: str
    depth: int  # the number of joints that move it
    center: Float64Array  # (4,) homogeneous, in the frame of the last of those joints
    radius: float
    kind: str  # the shape's name in the URDF; "finger" and "rail" have their own rules


@dataclass(frozen=True)
class Box:
    name: str
    transform: Float64Array  # (4, 4), from its center to the world frame
    half_size: Float64Array  # (3,)

    @classmethod
    def from_keep_out(cls, name: str, box: KeepOutBox) -> "Box":
        transform = np.eye(4)
        transform[:3, 3] = np.add(box.min, box.max) / 2
        return cls(f"keep_out.{name}", transform, np.subtract(box.max, box.min) / 2)


def read_shapes(chain: KinematicChain) -> tuple[list[Sphere], list[Box]]:
    """Return the shapes of the links of `chain`.

    Raises ValueError for any other geometry, so that no link is silently unguarded.
    """
    spheres, boxes = [], []
    depth, link_origin = 0, np.eye(4)
    for joint in chain.path:
        if joint in chain.joints:
            depth, link_origin = depth + 1, np.eye(4)
        else:
            link_origin = link_origin @ parse_origin(joint)
        name = get_attribute(joint, "child", "link")
        for shape in chain.robot.findall(f"link[@name='{name}']/collision"):
            origin, tag = link_origin @ parse_origin(shape), "sphere" if depth else "box"
            if shape.find(f"geometry/{tag}") is None:
                raise ValueError(f"every collision shape of URDF link '{name}' must be a {tag}")
            if depth:
                radius = float(get_attribute(shape, "geometry/sphere", "radius"))
                spheres.append(Sphere(name, depth, origin[:, 3], radius, shape.get("name", "")))
            else:
                boxes.append(Box(name, origin, parse_numbers(shape, "geometry/box", "size") / 2))
    if not spheres:
        raise ValueError(f"the URDF has no collision spheres on the chain to '{name}'")
    return spheres, boxes
