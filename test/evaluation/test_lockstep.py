import numpy as np
import pytest
from support.constants import TICK_NS

from aloha_act.evaluation.lockstep import LockstepSimulation, create_simulated_rig
from aloha_act.sim.expert import generate_demonstration


@pytest.fixture(scope="module")
def simulation():
    simulation = LockstepSimulation(create_simulated_rig("transfer_cube", ["top", "right_wrist"]))
    yield simulation
    simulation.close()


def collect_observations(simulation, start, ticks):
    object_poses, observations = simulation.world.task.sample_object_poses(0), {}
    getattr(simulation, start)(object_poses)
    for tick, action in enumerate(
        generate_demonstration(simulation.rig, object_poses)[: max(ticks) + 1]
    ):
        if tick in ticks:
            observations[tick] = simulation.get_observation()
        simulation.step(action)
    return observations


@pytest.mark.parametrize("start", ["start_teleop", "start_policy"])
def test_a_25_hz_frame_serves_two_ticks(simulation, start):
    observations = collect_observations(simulation, start, range(4)).values()
    frames = [observation.frames["right_wrist"] for observation in observations]
    ages = np.subtract(
        [observation.state.stamp_ns for observation in observations],
        [frame.stamp_ns for frame in frames],
    )
    assert list(ages) == [0, TICK_NS, 0, TICK_NS]
    assert frames[0].value is frames[1].value != frames[2].value is frames[3].value


def test_a_frame_rendered_late_shows_the_scene_at_its_stamp(simulation):
    on_time, late = (
        collect_observations(simulation, "start_policy", [tick])[tick] for tick in (20, 21)
    )
    assert late.frames == on_time.frames
