"""Joint limits and kinematics of one arm, read from a URDF."""

from dataclasses import dataclass
from functools import cache
from xml.etree import ElementTree

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.robot.joints import Float64Array, Side
from aloha_act.robot.rig import Rig, Role
from aloha_act.robot.urdf import (
    expand_urdf,
    find_joint_path,
    parse_axis,
    parse_numbers,
    parse_origin,
)


@dataclass(frozen=True)
class ArmFrames:
    """An arm of n joints at one set of joint angles, in the world frame (m)."""

    points: Float64Array  # (n + 1, 3): the joints, then the fingertip
    axes: Float64Array  # (n, 3)
    hand: Float64Array  # (3, 3); its x axis points out between the fingers

    def compute_jacobian(self, point: int = -1) -> Float64Array:
        """Return (3, n): the derivative of `points[point]` with respect to each joint angle."""
        columns = np.cross(self.axes, self.points[point] - self.points[:-1])
        columns[point % len(self.points) :] = 0
        return columns.T


class KinematicChain:
    """The revolute joints from a URDF's root link to `tip_link`, with fixed joints merged."""

    def __init__(self, urdf: str, tip_link: str) -> None:
        self.robot = ElementTree.fromstring(urdf)
        self.path = find_joint_path(self.robot, tip_link)
        self.joints = [joint for joint in self.path if joint.get("type") != "fixed"]
        origins, origin = [], np.eye(4)
        for joint in self.path:
            origin = origin @ parse_origin(joint)
            if joint.get("type") == "revolute" and joint.find("mimic") is None:
                origins.append(origin)
                origin = np.eye(4)
            elif joint.get("type") != "fixed":
                raise ValueError(
                    f"URDF joint '{joint.get('name')}' must be fixed, or revolute with no mimic"
                )
        self._tip_origin = origin
        self.base = parse_origin(self.path[0])[:3, 3]  # (3,) the origin of the first joint
        self.axes = np.array([parse_axis(joint) for joint in self.joints])  # in the joints' frames
        self.lower = np.concatenate([parse_numbers(j, "limit", "lower") for j in self.joints])
        self.upper = np.concatenate([parse_numbers(j, "limit", "upper") for j in self.joints])

        # Rodrigues' formula: a joint's transform is origin (I + sin(q) K + (1 - cos(q)) K^2).
        skew = np.zeros((len(origins), 4, 4))
        skew[:, :3, :3] = np.cross(np.eye(3), self.axes[:, None])
        self._sine_term = np.array(origins) @ skew
        self._cosine_term = -self._sine_term @ skew
        self._constant_term = np.array(origins) - self._cosine_term

    def compute_frames(self, angles: Float64Array) -> Float64Array:
        """Return (n, 4, 4): the world transform of each joint's child link.

        Values of `angles` after the first n, such as a gripper's, are ignored.
        """
        angles = np.asarray(angles)[: len(self.joints), None, None]
        frames = self._constant_term + np.sin(angles) * self._sine_term
        frames += np.cos(angles) * self._cosine_term
        for index in range(1, len(frames)):
            frames[index] = frames[index - 1].dot(frames[index])
        return frames

    def compute_points(self, frames: Float64Array) -> Float64Array:
        """Return (n + 1, 3): the joints and the fingertip, given the result of `compute_frames`."""
        return np.concatenate([frames[:, :3, 3], [frames[-1, :3].dot(self._tip_origin[:, 3])]])

    def compute_forward_kinematics(self, angles: Float64Array) -> ArmFrames:
        """Return the joint positions, joint axes and hand orientation at `angles` (rad)."""
        frames = self.compute_frames(angles)
        axes = (frames[:, :3, :3] @ self.axes[:, :, None])[:, :, 0]
        return ArmFrames(
            self.compute_points(frames), axes, frames[-1].dot(self._tip_origin)[:3, :3]
        )

    def solve_inverse_kinematics(
        self, fingertip: Float64Array, hand: Float64Array, initial_angles: Float64Array
    ) -> Float64Array:
        """Return the angles (n,) that reach `fingertip` (3,) with the orientation `hand` (3, 3).

        It iterates damped least squares from `initial_angles`, so it finds a nearby solution.
        """
        angles = initial_angles.copy()
        for _ in range(100):
            frames = self.compute_forward_kinematics(angles)
            rotation_error = np.cross(frames.hand.T, hand.T).sum(axis=0) / 2
            error = np.concatenate([fingertip - frames.points[-1], rotation_error])
            if np.abs(error).max() < 1e-6:
                break
            jacobian = np.vstack([frames.compute_jacobian(), frames.axes.T])
            step = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-3 * np.eye(6), error)
            angles = np.clip(angles + np.clip(step, -0.2, 0.2), self.lower, self.upper)
        return angles


def get_joint_prefix(role: Role, side: Side) -> str:
    """Return the prefix of an arm's joint and link names in the URDF."""
    return side if role == "follower" else f"leader_{side}"


def load_arm_chain(rig: Rig, role: Role, side: Side) -> KinematicChain:
    """Return the chain from the world frame to the fingertip of one of the rig's arms.

    Raise UserError if its joints are not the arm model's, since limits would be misapplied.
    """
    prefix = get_joint_prefix(role, side)
    chain = _load_chain(expand_urdf(rig), f"{prefix}_fingertip_link")
    names = [joint.get("name") for joint in chain.joints]
    expected = [f"{prefix}_{joint}" for joint in rig.get_arm_model(role).arm_joints]
    if names != expected:
        raise UserError(
            f"the URDF of arm model '{rig.get_arms(role).model}' has the joints {names}, "
            f"expected {expected}"
        )
    return chain


_load_chain = cache(KinematicChain)
