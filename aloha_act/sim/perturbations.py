"""A disturbance that a policy must observe and react to: the object moves during the reach."""

import numpy as np

from aloha_act.common.errors import UserError
from aloha_act.sim.trial import MAX_SEED
from aloha_act.sim.world import World, get_object_poses

DISTANCE_M = 0.03
START_S, END_S = 0.6, 0.9  # in the episode; the experts' fingers descend after 1.5 s
MAX_SAMPLE_COUNT = 1000


class ObjectPerturbation:
    """Slides the task's first object along the table, within the area of its initial poses."""

    def __init__(self, world: World, seed: int) -> None:
        self._world = world
        self._ticks = range(world.description.to_ticks(START_S), world.description.to_ticks(END_S))
        random, start_poses = np.random.default_rng([seed, 1]), world.task.sample_object_poses(seed)
        # The direction is towards another initial pose, since the area is convex.
        for _ in range(MAX_SAMPLE_COUNT):
            other_poses = world.task.sample_object_poses(int(random.integers(MAX_SEED)))
            offset = (other_poses - start_poses)[:2]
            if (distance := np.linalg.norm(offset)) >= DISTANCE_M:
                self._step = offset / distance * DISTANCE_M / len(self._ticks)
                return
        raise UserError(
            f"--slide: no initial pose of the task's first object is {DISTANCE_M} m "
            f"from that of seed {seed}"
        )

    def __call__(self, tick: int) -> None:
        """Apply the motion of `tick`, which counts from 0 at the start of the episode."""
        if tick in self._ticks:
            object_poses = get_object_poses(self._world.coordinates)
            object_poses[:2] += self._step
            self._world.set_object_poses(object_poses)
