"""Records synthetic demonstrations in lockstep."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from aloha_act.common.choices import ImageFormat, OperatorName
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory, get_simulated_tasks, get_unused_seed
from aloha_act.datasets.writer import EpisodeWriter, Row
from aloha_act.evaluation.lockstep import LockstepSimulation
from aloha_act.evaluation.workers import map_seeds
from aloha_act.robot.rig import Rig
from aloha_act.sim.expert import generate_demonstration
from aloha_act.sim.humanlike import generate_humanlike_demonstration
from aloha_act.sim.trial import SUCCESS

MAX_CONSECUTIVE_FAILURES = 10


class Demonstrator:
    """A worker's job: records the demonstration of a seed into `output_directory`."""

    def __init__(
        self, rig: Rig, operator: OperatorName, image_format: ImageFormat, output_directory: Path
    ) -> None:
        self._simulation = LockstepSimulation(rig)
        self._operator = operator
        self._image_format = image_format
        self._output_directory = output_directory

    def __call__(self, seed: int) -> tuple[Path, bool]:
        """Return the episode's path, and whether its last tick is a success."""
        simulation, rig = self._simulation, self._simulation.rig
        object_poses = simulation.world.task.sample_object_poses(seed)
        path = self._output_directory / str(seed)
        writer = EpisodeWriter(path, rig, self._image_format, seed)
        simulation.start_teleop(object_poses)
        if self._operator == "humanlike":
            actions = generate_humanlike_demonstration(rig, object_poses, seed)
        else:
            actions = generate_demonstration(rig, object_poses)
        for action in actions:
            observation = simulation.get_observation()
            leader_stamps_ns = (simulation.now_ns,) * len(rig.sides)
            writer.append(Row(observation, action, leader_stamps_ns, simulation.step(action)))
        is_success = simulation.world.compute_stage() == SUCCESS
        writer.close("success" if is_success else "failure")
        return path, is_success


def collect_episodes(
    dataset: Path,
    rig: Rig,
    episodes: int,
    seed: int | None,
    images: ImageFormat = "jpeg",
    operator: OperatorName = "scripted",
) -> Iterator[Path]:
    """Add `episodes` successful demonstrations to `dataset`, and yield the path of each.

    Seeds count up from `seed`, or from the first that `dataset` has not used. Failed
    demonstrations are moved to its directory of discarded episodes.
    """
    assert rig.simulation is not None
    with (
        EpisodeDirectory(dataset) as directory,
        TemporaryDirectory(prefix=".", dir=dataset) as temporary_directory,
    ):
        existing_tasks = get_simulated_tasks(dataset)
        if existing_tasks and rig.simulation.task not in existing_tasks:
            raise UserError(
                f"{dataset} holds episodes of {existing_tasks.pop()}, not {rig.simulation.task}; "
                "pass that --task, or another directory"
            )
        create_job = partial(Demonstrator, rig, operator, images, Path(temporary_directory))
        next_seed = get_unused_seed(dataset) if seed is None else seed
        remaining_count, failure_count = episodes, 0
        while remaining_count:
            seeds = range(next_seed, next_seed + remaining_count)
            next_seed = seeds.stop
            for path, is_success in map_seeds(create_job, seeds):
                if is_success:
                    remaining_count, failure_count = remaining_count - 1, 0
                    yield directory.keep_episode(path)
                    continue
                directory.discard_episode(path)
                if (failure_count := failure_count + 1) == MAX_CONSECUTIVE_FAILURES:
                    raise UserError(
                        f"the {operator} operator failed task '{rig.simulation.task}' "
                        f"{failure_count} times in a row"
                    )
