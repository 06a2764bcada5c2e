"""transfer_cube_demos.npz holds three runs of ACT's scripted expert in gym-aloha 0.1.5."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.constants import GRIPPERS, TICK_NS

from aloha_act.evaluation.lockstep import LockstepSimulation, create_simulated_rig
from aloha_act.robot.modes import Mode
from aloha_act.robot.rig import load_rig
from aloha_act.sim.expert import generate_demonstration
from aloha_act.sim.perturbations import ObjectPerturbation
from aloha_act.sim.renderer import Renderer
from aloha_act.sim.world import World, get_object_poses

needs_gym = pytest.mark.skipif(not find_spec("dm_control"), reason="needs gym-aloha's dependencies")

DEMOS = np.load(Path(__file__).with_name("transfer_cube_demos.npz"))


def create_world(task_name):
    return World(create_simulated_rig(task_name, None))


@pytest.mark.parametrize("run", range(3))
def test_the_world_replays_gym_alohas_runs(run):
    world, positions = create_world("transfer_cube"), []
    world.reset(world.start_positions, DEMOS["cube_pose"][run])
    for action in DEMOS["action"][run]:
        positions.append(world.qpos)
        world.set_setpoint(action)
        world.advance_time(TICK_NS)
    assert np.abs(np.delete(positions - DEMOS["qpos"][run], GRIPPERS, axis=1)).max() < 0.01
    assert world.compute_stage() == 4


@pytest.mark.parametrize("source", ["teleop", "policy"])
@pytest.mark.parametrize("run", range(3))
def test_gym_alohas_runs_succeed_through_the_safety_limits(run, source):
    simulation = LockstepSimulation(load_rig("virtual").model_copy(update={"cameras": {}}))
    getattr(simulation, f"start_{source}")(DEMOS["cube_pose"][run])
    for action in DEMOS["action"][run]:
        simulation.step(action.astype(float))
    assert (simulation.supervisor.mode, simulation.world.compute_stage()) == (Mode(source), 4)


@needs_gym
def test_the_cube_pose_for_a_seed_matches_gym_aloha():
    from gym_aloha.utils import sample_box_pose

    assert create_world("transfer_cube").task.sample_object_poses(1000) == pytest.approx(
        sample_box_pose(1000)
    )


@needs_gym
def test_the_peg_and_socket_poses_for_a_seed_match_gym_aloha():
    from gym_aloha.utils import sample_insertion_pose

    expected = np.concatenate(sample_insertion_pose(1000))
    assert create_world("insertion").task.sample_object_poses(1000) == pytest.approx(expected)


@needs_gym
def test_the_insertion_stages_are_gym_alohas_rewards():
    from gym_aloha.tasks.sim import InsertionTask

    world, stages = create_world("insertion"), set()
    object_poses = world.task.sample_object_poses(0)
    world.reset(world.start_positions, object_poses)
    model, data = world._model, world._data
    names = SimpleNamespace(id2name=lambda geom, _: model.geom(geom).name)
    actions = generate_demonstration(create_simulated_rig("insertion", None), object_poses)
    actions[360:, 7] += 0.2  # the peg is forced against the socket's wall, then out of it
    for action in actions:
        world.set_setpoint(action)
        world.advance_time(TICK_NS)
        stages.add(stage := world.compute_stage())
        assert stage == InsertionTask().get_reward(SimpleNamespace(model=names, data=data))
    assert stages == {0, 1, 2, 3, 4}


@pytest.mark.parametrize("seed", [0, 4, 9])  # the last two start near an edge
def test_the_slide_moves_the_cube_3_cm_early_and_within_its_area(seed):
    world = create_world("transfer_cube")
    start = world.task.sample_object_poses(seed)
    world.reset(world.start_positions, start)
    slide, distances = ObjectPerturbation(world, seed), []
    for tick in range(60):
        slide(tick)
        world.advance_time(TICK_NS)
        x, y = position = get_object_poses(world.coordinates)[:2]
        distances.append(np.linalg.norm(position - start[:2]))
    assert [distances[29], distances[45], distances[59]] == pytest.approx(
        [0, 0.03, 0.03], abs=0.001
    )
    assert np.diff(distances).max() < 0.003
    assert 0 <= x <= 0.2 and 0.4 <= y <= 0.6


@pytest.mark.parametrize("look", ["fast", "gym"])
def test_the_top_camera_shows_the_red_cube_where_it_is(look):
    world, renderer = create_world("transfer_cube"), Renderer("transfer_cube", look, 120, 160)
    world.set_object_poses(np.array([0.1, 0.7, 0.02, 1, 0, 0, 0]))
    image = renderer.render(world.coordinates, "top").astype(int)
    renderer.close()
    # A pinhole 0.8 m above (0, 0.6), with 78 degrees across 120 rows.
    pixels = 0.1 / 0.77 * 60 / np.tan(np.radians(39))
    center = np.argwhere(image[..., 0] - image[..., 2] > 100).mean(axis=0)
    assert center == pytest.approx([59.5 - pixels, 79.5 + pixels], abs=0.7)


@pytest.mark.skipif(not find_spec("triton"), reason="needs a torch that comes with Triton")
def test_torch_can_load_its_compiler_after_the_renderer():
    render = (
        "from aloha_act.sim.renderer import Renderer; Renderer('insertion', 'fast', 8, 8).close()"
    )
    subprocess.run([sys.executable, "-c", f"{render}; import torch._dynamo"], check=True)
