"""Signed distances between collision shapes, and their derivatives in the joint angles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aloha_act.robot.collision_shapes import Box, read_shapes
from aloha_act.robot.geometry import KeepOutBox
from aloha_act.robot.joints import Float64Array
from aloha_act.robot.kinematics import KinematicChain

MIN_JOINTS_APART = 3  # links of one arm that are nearer than this are adjacent by design
EXCLUDED = 1000.0  # m, added to the distance of a pair that is not guarded
EPSILON = 1e-9
OTHER_ARM_GROUP, OWN_ARM_GROUP, RAIL_GROUP = SPHERE_GROUPS = range(3)
FIRST_BOX_GROUP = len(SPHERE_GROUPS)
SKEW_BASIS = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)  # a vector to its cross matrix


@dataclass(frozen=True)
class Clearances:
    """The distance from each sphere to the nearest shape in each obstacle group.

    The groups are the other arms, the sphere's own arm, the pairs of a finger and another arm's
    finger rail, and then each box.
    """

    distances: Float64Array  # (groups, spheres) m; negative where shapes overlap
    gradients: Float64Array  # (joints, groups, spheres) m/rad


class CollisionModel:
    """The shapes of any number of arms, whose angles are concatenated in the order of `chains`."""

    def __init__(
        self, chains: Sequence[KinematicChain], keep_out: Mapping[str, KeepOutBox]
    ) -> None:
        self._chains = chains
        starts = np.cumsum([0, *(len(chain.joints) for chain in chains)])
        self.joint_slices = [slice(starts[i], starts[i + 1]) for i in range(len(chains))]
        self._axes = np.concatenate([chain.axes for chain in chains])[:, :, None]

        shapes = [read_shapes(chain) for chain in chains]
        self.spheres = [sphere for spheres, _ in shapes for sphere in spheres]
        sphere_arms = np.array([i for i, (spheres, _) in enumerate(shapes) for _ in spheres])
        depths = np.array([sphere.depth for sphere in self.spheres])
        self._frame_indices = starts[sphere_arms] + depths - 1
        self._centers = np.array([sphere.center for sphere in self.spheres])[:, :, None]
        self._radii = np.array([sphere.radius for sphere in self.spheres])
        joints = np.arange(starts[-1])[:, None]
        self._is_moved = 1.0 * ((starts[sphere_arms] <= joints) & (joints <= self._frame_indices))

        is_same_arm = sphere_arms[:, None] == sphere_arms
        kinds = np.array([sphere.kind for sphere in self.spheres])
        is_finger, is_rail = kinds == "finger", kinds == "rail"
        is_finger_and_rail = np.outer(is_finger, is_rail) | np.outer(is_rail, is_finger)
        is_guarded = [
            ~is_same_arm & ~np.outer(is_finger, is_finger) & ~is_finger_and_rail,
            is_same_arm & (np.abs(depths[:, None] - depths) >= MIN_JOINTS_APART),
            ~is_same_arm & is_finger_and_rail,
        ]
        self._sphere_offsets = (
            np.where(is_guarded, 0, EXCLUDED) - self._radii[:, None] - self._radii
        )

        boxes = [box for _, base in shapes for box in base]
        boxes += [Box.from_keep_out(name, box) for name, box in keep_out.items()]
        box_arms = [i for i, (_, base) in enumerate(shapes) for _ in base] + [-1] * len(keep_out)
        is_own_base = np.array(box_arms)[:, None] == sphere_arms
        self._box_offsets = EXCLUDED * (is_own_base & (depths < MIN_JOINTS_APART)) - self._radii
        transforms = np.array([box.transform for box in boxes]).reshape(-1, 4, 4)
        self._box_rotations = transforms[:, :3, :3]
        self._world_to_boxes = np.linalg.inv(transforms)[:, :3]
        self._half_sizes = np.array([box.half_size for box in boxes]).reshape(-1, 3, 1)

        self.group_names = ["another arm", "its own arm", "another arm"]
        self.group_names += [box.name for box in boxes]
        # (groups, spheres): whether both shapes of a pair belong to one arm.
        self.is_self_pair = np.pad(is_own_base, ((FIRST_BOX_GROUP, 0), (0, 0)))
        self.is_self_pair[OWN_ARM_GROUP] = True

    def compute_clearances(self, angles: Float64Array) -> Clearances:
        """Return the distances and their gradients at `angles` (joints,), in rad."""
        arms = zip(self._chains, self.joint_slices, strict=True)
        frames = np.concatenate([chain.compute_frames(angles[joints]) for chain, joints in arms])
        centers = (frames[self._frame_indices] @ self._centers)[:, :, 0].T.copy()  # (4, spheres)
        sphere_distances, sphere_normals, nearest = self._measure_spheres(centers[:3])
        box_distances, box_normals = self._measure_boxes(centers)

        # A joint with twist T moves a center c at T c, and changes a distance with normal n at
        # n . T c. The other sphere lies on that normal, so for its joints only the sign differs.
        normals = np.concatenate([sphere_normals, box_normals]).transpose(1, 0, 2)
        products = normals[:, None] * centers[:, None]  # (3, 4, groups, spheres)
        gradients = self._compute_twists(frames).reshape(-1, 12) @ products.reshape(12, -1)
        gradients = gradients.reshape(len(frames), *normals.shape[1:])
        is_moved = self._is_moved[:, None]
        gradients[:, :FIRST_BOX_GROUP] *= is_moved - self._is_moved.take(nearest, axis=1)
        gradients[:, FIRST_BOX_GROUP:] *= is_moved
        return Clearances(np.concatenate([sphere_distances, box_distances]), gradients)

    def _compute_twists(self, frames: Float64Array) -> Float64Array:
        """Return (joints, 3, 4): for each joint, the map from a point to its velocity."""
        axes = (frames[:, :3, :3] @ self._axes)[:, :, 0]
        skew = (axes @ SKEW_BASIS).reshape(-1, 3, 3)
        return np.concatenate([skew, -skew @ frames[:, :3, 3:]], axis=2)

    def _measure_spheres(
        self, centers: Float64Array
    ) -> tuple[Float64Array, Float64Array, np.ndarray]:
        """Return distances (groups, spheres), normals (groups, 3, spheres) and nearest indices."""
        squares = (centers * centers).sum(axis=0)
        lengths = (-2 * centers.T) @ centers
        lengths += squares
        lengths += squares[:, None] + EPSILON
        np.sqrt(lengths, out=lengths)
        nearest = np.array([(lengths + offsets).argmin(axis=1) for offsets in self._sphere_offsets])
        indices = np.arange(len(squares))
        lengths = lengths[indices, nearest]
        normals = (centers[:, None] - centers.take(nearest, axis=1)) / lengths
        distances = (
            lengths + self._sphere_offsets[np.arange(len(nearest))[:, None], indices, nearest]
        )
        return distances, normals.transpose(1, 0, 2), nearest

    def _measure_boxes(self, centers: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return distances (boxes, spheres) and normals (boxes, 3, spheres).

        Inside a box, the normal points through the nearest face.
        """
        local = self._world_to_boxes @ centers
        excess = np.abs(local) - self._half_sizes
        penetration = np.minimum(excess.max(axis=1, keepdims=True) - EPSILON, 0)
        outward = np.maximum(excess - penetration, 0)
        lengths = np.sqrt((outward * outward).sum(axis=1, keepdims=True))
        normals = self._box_rotations @ np.copysign(outward / lengths, local)
        return (lengths + penetration)[:, 0] + self._box_offsets, normals
