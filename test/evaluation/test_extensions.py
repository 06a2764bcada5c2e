"""The whole pipeline with a robot, a task and a policy type that the package does not contain."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.constants import SIDE_JOINTS
from support.demonstrations import write_recipe
from support.entry_points import install_entry_points
from support.streams import Streams
from typer.testing import CliRunner

from aloha_act import open_episode
from aloha_act.bringup.preflight import check_rig
from aloha_act.cli.main import app
from aloha_act.common.errors import UserError
from aloha_act.datasets.directory import EpisodeDirectory
from aloha_act.evaluation.dry_run import simulate_playback
from aloha_act.evaluation.evaluator import EvaluationCase, Evaluator, create_rig_for_policy
from aloha_act.evaluation.lockstep import LockstepSimulation, create_simulated_rig
from aloha_act.evaluation.statistics import summarize_trials
from aloha_act.evaluation.trial_runner import TrialConfig
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.registry import POLICY_TYPES
from aloha_act.policies.spec import read_spec
from aloha_act.recording.recorder import Recorder
from aloha_act.robot.description import JointGroup, RobotDescription
from aloha_act.robot.rig import SimulationSettings
from aloha_act.sim.expert import generate_demonstration
from aloha_act.sim.humanlike import generate_humanlike_demonstration
from aloha_act.sim.tasks import TASKS
from aloha_act.sim.trial import Trial
from aloha_act.sim.world import get_joint_positions

ONE_ARM = RobotDescription(groups=(JointGroup(name="right", joints=SIDE_JOINTS),), rate_hz=30)


@pytest.fixture
def installed_extensions(tmp_path, monkeypatch):
    for registry, group, targets in [
        (TASKS, "aloha_act.tasks", {"push_block": "support.push_task:PUSH_BLOCK"}),
        (POLICY_TYPES, "aloha_act.policy_types", {"mlp": "support.mlp_policy:MLP"}),
    ]:
        install_entry_points(monkeypatch, tmp_path / group, group, targets)
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))  # a cache


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def train_checkpoint(dataset, **recipe_changes):
    recipe = write_recipe(
        dataset.parent, backbone_learning_rate=0, hold_last_action=True, **recipe_changes
    )
    run_command("train", dataset, "--out", dataset.parent / "policy", "--recipe", recipe)
    return dataset.parent / "policy"


def record_teleop_episode(simulation, directory, seed):
    """Teleoperate through the supervisor, and pass the streams to a recorder as the nodes do."""
    recorder = Recorder(directory, simulation.rig, "jpeg", teleop=True)
    object_poses = simulation.world.task.sample_object_poses(seed)
    simulation.start_teleop(object_poses)
    recorder.on_mode(simulation.supervisor.status)
    actions = generate_demonstration(simulation.rig, object_poses)
    for index, action in enumerate([actions[0], *actions]):  # the first tick primes the streams
        observation, now_ns = simulation.get_observation(), simulation.now_ns
        if index == 1:
            recorder.start_episode(now_ns)
        frame = observation.frames["top"]
        recorder.synchronizer.cameras["top"].append(frame.stamp_ns, frame.value)
        recorder.leaders["right"].append(now_ns, action)
        recorder.commands.append(now_ns, simulation.step(action))
        recorder.trial = Trial(seed).with_stage(simulation.world.compute_stage())
        recorder.on_state(observation.state)
    return recorder.keep_episode(), actions


@pytest.mark.usefixtures("installed_extensions")
def test_one_arm_at_30_hz_is_teleoperated_recorded_trained_and_evaluated(tmp_path):
    rig = create_simulated_rig("push_block", ["top"], ONE_ARM, height=48, width=64)
    simulation = LockstepSimulation(rig)
    with EpisodeDirectory(tmp_path / "demos") as directory:
        recordings = [record_teleop_episode(simulation, directory, seed) for seed in range(2)]
    simulation.close()
    parked_arm = get_joint_positions(simulation.world.coordinates, ("left",))
    assert parked_arm[:6] == pytest.approx(rig.followers.rest_pose, abs=0.1)
    for path, actions in recordings:
        with open_episode(path) as episode:
            assert (episode.description, episode.outcome) == (ONE_ARM, "success")
            assert episode.qpos.shape == (48, 7)  # 1.6 s
            np.testing.assert_allclose(episode.action, actions, atol=1e-6)
            np.testing.assert_allclose(episode.qpos[-1, :6], actions[-1, :6], atol=0.1)
    report = simulate_playback(actions, rig)
    assert (report.fault, report.index) == (None, 47)

    checkpoint = train_checkpoint(tmp_path / "demos", chunk_size=24, steps=150)
    spec = read_spec(checkpoint)
    assert spec.description == ONE_ARM
    simulated = create_rig_for_policy(spec, "push_block").description
    assert (simulated.groups, simulated.rate_hz) == (ONE_ARM.groups, 50)  # chunks are resampled
    evaluator, config = Evaluator(), TrialConfig(SchedulerConfig("ensemble"))
    metrics = evaluator(EvaluationCase(checkpoint, "push_block", config, seed=100))
    assert metrics.trial.is_final_success
    summary = summarize_trials([metrics], simulated.rate_hz)
    assert summary["finish_seconds"] == metrics.finish_ticks / 50
    assert 0.6 < summary["finish_seconds"] < 1.6  # the expert pushes from 0.8 s to 1.4 s
    with pytest.raises(UserError, match=r"'insertion' needs the arms \['left', 'right'\]"):
        create_rig_for_policy(spec, "insertion")


def test_a_registered_task_and_policy_type_are_collected_trained_and_evaluated(
    tmp_path, installed_extensions
):
    """`collect` and `eval` run in worker processes, which find both through entry points."""
    dataset = tmp_path / "demos"
    run_command("collect", dataset, "--task", "push_block", "--episodes", 1, "--cameras", "top")
    with open_episode(dataset / "episode_0.hdf5") as episode:
        assert (episode.task, episode.outcome, len(episode)) == ("push_block", "success", 80)
        red, _, blue = episode.image("top", 0).astype(int).transpose(2, 0, 1)
        assert (blue - red > 100).sum() > 10  # the block that the task adds to the scene

    checkpoint = train_checkpoint(
        dataset, chunk_size=40, steps=150, policy_type="mlp", mlp={"hidden_size": 48}
    )
    spec = read_spec(checkpoint)
    assert (spec.policy_type, spec.policy_settings.hidden_size) == ("mlp", 48)
    output = run_command("eval", checkpoint, "--episodes", 1, "--json")
    summary = json.loads(output)
    assert (summary["task"], summary["held_rate"]) == ("push_block", 1)


@pytest.mark.usefixtures("installed_extensions")
def test_the_humanlike_operator_follows_the_arms_and_the_rate():
    rig = create_simulated_rig("push_block", None, ONE_ARM)
    assert list(rig.cameras) == ["top", "angle", "right_wrist"]
    actions = generate_humanlike_demonstration(rig, TASKS["push_block"].sample_object_poses(0), 0)
    assert actions.shape[1] == 7
    assert 0.88 * 1.4 + 0.3 <= len(actions) / 30 <= 1.02 * 1.4 + 0.32


def test_an_unregistered_task_can_be_read_but_not_simulated(tmp_path):
    rig = create_simulated_rig("insertion", ["top"], height=48, width=64)
    rig = rig.model_copy(update={"simulation": SimulationSettings(task="stack_cups")})
    with EpisodeDirectory(tmp_path / "demos") as directory:
        recorder = Streams(directory, rig=rig).record_episode(20)
        path = recorder.keep_episode()
    with open_episode(path) as episode:
        assert episode.task == "stack_cups"
    checkpoint = train_checkpoint(tmp_path / "demos", steps=1)
    assert read_spec(checkpoint).training.task == "stack_cups"
    message = "unknown task 'stack_cups'; valid choices: transfer_cube, insertion"
    with pytest.raises(UserError, match=message):
        run_command("eval", checkpoint)
    with pytest.raises(UserError, match=message):
        check_rig(rig)


def test_the_command_line_imports_no_task():
    script = "import sys, aloha_act.cli.main; assert 'aloha_act.sim.tasks' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
