"""A task as another package would define it: the right arm pushes a block across the table."""

import math

import mujoco
import numpy as np

from aloha_act.sim.tasks.base import CLOSED, RIGHT_FINGER, UNIT_X, Task, Waypoint

TARGET_X = 0.05  # m; the block starts near 0.07


def replace_cube_with_block(scene):
    scene.delete(scene.body("box"))
    block = scene.worldbody.add_body(name="block")
    block.add_freejoint()
    block.add_geom(
        name="block", type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.04, 0.06, 0.03], rgba=[0, 0, 1, 1]
    )
    block.explicitinertial, block.mass, block.inertia = True, 0.05, [0.002] * 3


def sample_object_poses(seed):
    x, y = np.random.default_rng(seed).uniform([0.068, 0.495], [0.072, 0.505])
    return np.array([x, y, 0.03, 1, 0, 0, 0])


def compute_stage(is_touching, object_poses):
    return 4 if object_poses[0] < TARGET_X else int(is_touching("block", RIGHT_FINGER))


def plan_waypoints(object_poses):
    block, pitch = np.array([*object_poses[:2], 0.02]), math.radians(60)
    return {
        "right": [
            Waypoint(0.8, block + 0.1 * UNIT_X, pitch, 0, CLOSED),
            Waypoint(1.4, block - 0.08 * UNIT_X, pitch, 0, CLOSED),
        ]
    }


PUSH_BLOCK = Task(
    scene="bimanual_viperx_transfer_cube.xml",
    sides=("right",),
    duration_s=1.6,
    sample_object_poses=sample_object_poses,
    compute_stage=compute_stage,
    plan_waypoints=plan_waypoints,
    edit_scene=replace_cube_with_block,
)
