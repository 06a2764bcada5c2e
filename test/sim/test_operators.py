from functools import cache

import numpy as np
import pytest
from support.supervisor_harness import RIG

from aloha_act.evaluation.lockstep import LockstepSimulation, create_simulated_rig
from aloha_act.robot.kinematics import load_arm_chain
from aloha_act.robot.modes import Mode
from aloha_act.robot.urdf import Y
from aloha_act.sim.expert import generate_demonstration
from aloha_act.sim.humanlike import generate_humanlike_demonstration
from aloha_act.sim.tasks import TASKS

CUBE_POSE = TASKS["transfer_cube"].sample_object_poses(0)


@cache
def create_rig(task_name):
    return create_simulated_rig(task_name, None).model_copy(update={"cameras": {}})


@cache
def create_simulation(task_name):
    return LockstepSimulation(create_rig(task_name))


def run_demonstration(task_name, object_poses, actions):
    """Return qpos on each tick, and assert that the run succeeds within the safety limits."""
    simulation, positions = create_simulation(task_name), []
    simulation.start_teleop(object_poses)
    for action in actions:
        simulation.step(action)
        positions.append(simulation.world.qpos)
    assert (simulation.supervisor.mode, simulation.world.compute_stage()) == (Mode.TELEOP, 4)
    assert not any(arm.limits.clamp_counts for arm in simulation.supervisor.followers.values())
    return np.array(positions)


@pytest.mark.parametrize("peg_error", [(0.01, 0.01), (-0.01, -0.01)])
@pytest.mark.parametrize("socket_error", [(0.01, -0.01), (-0.01, 0.01)])
def test_insertion_tolerates_a_1_cm_pose_error_on_each_part(peg_error, socket_error):
    object_poses = TASKS["insertion"].sample_object_poses(1)
    estimated_poses = object_poses.copy()
    estimated_poses[[0, 1, 7, 8]] += [*peg_error, *socket_error]
    run_demonstration(
        "insertion", object_poses, generate_demonstration(create_rig("insertion"), estimated_poses)
    )


def test_the_insertion_expert_keeps_moving_until_the_peg_is_in():
    object_poses = TASKS["insertion"].sample_object_poses(0)
    qpos = run_demonstration(
        "insertion", object_poses, generate_demonstration(create_rig("insertion"), object_poses)
    )[:340]
    assert np.abs(qpos[10:] - qpos[:-10]).max(axis=1).min() > 0.003


@pytest.mark.parametrize("task", TASKS)
def test_the_humanlike_operator_succeeds_and_ends_at_rest(task):
    object_poses = TASKS[task].sample_object_poses(2)
    actions = generate_humanlike_demonstration(create_rig(task), object_poses, 2)
    run_demonstration(task, object_poses, actions)
    assert (actions[-15:] == actions[-1]).all()
    assert (actions == generate_humanlike_demonstration(create_rig(task), object_poses, 2)).all()


def test_one_scene_gets_different_paths_and_durations_with_pauses_and_tremor():
    runs = [
        generate_humanlike_demonstration(create_rig("transfer_cube"), CUBE_POSE, seed)
        for seed in range(12)
    ]
    compute_kinematics = load_arm_chain(RIG, "follower", "right").compute_forward_kinematics
    expert_y = compute_kinematics(
        generate_demonstration(create_rig("transfer_cube"), CUBE_POSE)[35, 7:]
    ).points[-1, Y]
    offsets = np.array([compute_kinematics(run[35, 7:]).points[-1, Y] for run in runs]) - expert_y
    assert (offsets > 0.06).sum() >= 3 and (offsets < -0.06).sum() >= 3
    assert len({len(run) for run in runs}) > 6
    for run in runs:
        assert len(run) <= 400
        min_motion = np.abs(run[4:-20] - run[:-24]).max(axis=1).min()
        assert 0.0005 < min_motion < 0.004  # rad in four ticks: the tremor alone
