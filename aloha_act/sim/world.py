"""The physics of the arms and a task's objects, stepped in lockstep or in real time.

"Coordinates" are MuJoCo's whole `qpos`, which always has both of gym-aloha's arms. "Positions" are
a state vector of the rig, which may have only one.
"""

from collections.abc import Sequence
from functools import cache

import mujoco
import numpy as np
from numpy.typing import NDArray

from aloha_act.common.clock import SECOND_NS
from aloha_act.common.errors import UserError
from aloha_act.robot.grippers import GripperRange
from aloha_act.robot.joints import ARM, GRIPPER, Float64Array, Side
from aloha_act.robot.rig import Rig
from aloha_act.sim.scene import get_task, load_scene
from aloha_act.sim.trial import Trial

FINGER = GripperRange(closed=0.01844, open=0.058)  # m from the center line, as gym-aloha scales it
START_OPENING = FINGER.to_opening(0.02239)  # gym-aloha's
REST_OPENING = 0.1
MAX_CATCH_UP_TICKS = 5  # a longer stall delays the simulated time, rather than the next tick

# gym-aloha's coordinates: six joints and two opposed fingers for each arm, then the objects.
_SCENE_SIDES: tuple[Side, ...] = ("left", "right")
_ARM_JOINT_COUNT = 6
_ARM_SIZE = _ARM_JOINT_COUNT + 2
_OBJECTS = slice(len(_SCENE_SIDES) * _ARM_SIZE, None)


@cache
def _get_joint_indices(sides: Sequence[Side]) -> NDArray[np.intp]:
    """Return, with one row for each side, the coordinate indices of its joints and first finger."""
    starts = [_SCENE_SIDES.index(side) * _ARM_SIZE for side in sides]
    indices: NDArray[np.intp] = np.add.outer(starts, np.arange(_ARM_JOINT_COUNT + 1))
    return indices


def get_joint_positions(
    coordinates: Float64Array, sides: tuple[Side, ...] = _SCENE_SIDES
) -> Float64Array:
    """Return the state vector of the arms on `sides`, given MuJoCo's `qpos`."""
    positions = coordinates[_get_joint_indices(sides)]
    positions[:, GRIPPER] = (positions[:, GRIPPER] - FINGER.closed) / FINGER.travel
    return positions.ravel()


def get_object_poses(coordinates: Float64Array) -> Float64Array:
    return coordinates[_OBJECTS].copy()


def _write_arm_coordinates(
    coordinates: Float64Array, positions: Float64Array, sides: tuple[Side, ...]
) -> None:
    """Write `positions` into MuJoCo's `qpos` or `ctrl`, which order the arms' values alike."""
    indices = _get_joint_indices(sides)
    for arm_indices, pose in zip(indices, positions.reshape(indices.shape), strict=True):
        finger_index, finger = arm_indices[GRIPPER], FINGER.to_angle(pose[GRIPPER])
        coordinates[arm_indices[ARM]] = pose[ARM]
        coordinates[finger_index : finger_index + 2] = finger, -finger


class World:
    """The followers of a simulated rig in its task's scene. An arm that it lacks stays parked."""

    def __init__(self, rig: Rig) -> None:
        assert rig.simulation is not None
        if len(rig.start_pose) != _ARM_JOINT_COUNT:
            raise UserError(
                f"the follower model '{rig.followers.model}' has {len(rig.start_pose)} arm joints, "
                f"expected the {_ARM_JOINT_COUNT} of the simulator's ViperX"
            )
        self.task, self.description = get_task(rig), rig.description
        self.start_positions = np.tile([*rig.start_pose, START_OPENING], len(rig.sides))
        self._sides = rig.sides
        self._parked_positions = np.tile(
            [*rig.followers.rest_pose, REST_OPENING], len(_SCENE_SIDES)
        )
        self._model = load_scene(rig.simulation.task).compile()
        self._data = mujoco.MjData(self._model)
        self._step_ns = round(self._model.opt.timestep * SECOND_NS)
        self._remainder_ns = 0  # advanced, but less than a physics step
        self.reset(self.start_positions, self.task.sample_object_poses(0))

    def reset(self, positions: Float64Array, object_poses: Float64Array) -> None:
        """Put the arms at `positions` and the objects at `object_poses`, all at rest."""
        mujoco.mj_resetData(self._model, self._data)
        self._remainder_ns = 0
        for coordinates in (self._data.qpos, self._data.ctrl):
            _write_arm_coordinates(coordinates, self._parked_positions, _SCENE_SIDES)
        _write_arm_coordinates(self._data.qpos, positions, self._sides)
        self.set_setpoint(positions)
        self.set_object_poses(object_poses)

    def set_object_poses(self, object_poses: Float64Array) -> None:
        """Move the objects and set their velocity to zero. The arms are unaffected."""
        self._data.qpos[_OBJECTS] = object_poses
        self._data.qvel[_OBJECTS] = 0
        mujoco.mj_forward(self._model, self._data)

    def set_setpoint(self, setpoint: Float64Array) -> None:
        self.setpoint = setpoint.copy()
        _write_arm_coordinates(self._data.ctrl, setpoint, self._sides)

    def advance_time(self, duration_ns: int) -> None:
        """Run the physics steps that fit in `duration_ns`, and carry the remainder over."""
        step_count, self._remainder_ns = divmod(self._remainder_ns + duration_ns, self._step_ns)
        if step_count:
            mujoco.mj_step(self._model, self._data, step_count)

    @property
    def coordinates(self) -> Float64Array:
        """A copy of MuJoCo's `qpos`, from which a renderer can draw the scene."""
        return np.array(self._data.qpos)

    @property
    def qpos(self) -> Float64Array:
        return get_joint_positions(self._data.qpos, self._sides)

    @property
    def qvel(self) -> Float64Array:
        velocities: Float64Array = self._data.qvel[_get_joint_indices(self._sides)]
        velocities[:, GRIPPER] /= FINGER.travel
        return velocities.ravel()

    def compute_stage(self) -> int:
        """Return the task's stage in the current state."""
        mujoco.mj_step1(self._model, self._data)  # after a step, the contacts are of its start
        contacts = {frozenset(pair) for pair in self._data.contact.geom.tolist()}

        def is_touching(first: str, second: str) -> bool:
            return frozenset((self._model.geom(first).id, self._model.geom(second).id)) in contacts

        return self.task.compute_stage(is_touching, get_object_poses(self._data.qpos))


class LiveWorld:
    """A world that follows the clock, starts with the arms parked, and tracks the current trial."""

    def __init__(self, rig: Rig, first_seed: int) -> None:
        self.world = World(rig)
        rest_positions = np.tile([*rig.followers.rest_pose, REST_OPENING], len(rig.sides))
        self.world.reset(rest_positions, self.world.task.sample_object_poses(first_seed))
        self.trial = Trial(first_seed)
        self._max_catch_up_ns = MAX_CATCH_UP_TICKS * rig.description.tick_ns
        self._next_seed = first_seed
        self._now_ns: int | None = None

    def advance_to(self, now_ns: int) -> World:
        if self._now_ns is not None:
            self.world.advance_time(min(now_ns - self._now_ns, self._max_catch_up_ns))
        self._now_ns = now_ns
        return self.world

    def update_trial(self) -> Trial:
        self.trial = self.trial.with_stage(self.world.compute_stage())
        return self.trial

    def reset_to_next_seed(self) -> int:
        """Start a new trial, move the objects to its initial poses, and return its seed."""
        self.trial = Trial(self._next_seed)
        self._next_seed += 1
        self.world.set_object_poses(self.world.task.sample_object_poses(self.trial.seed))
        return self.trial.seed
