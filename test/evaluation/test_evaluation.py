import cv2
import numpy as np
import pytest
from support.constants import RATE_HZ, START_POSE
from support.resting_policy import save_resting_policy

from aloha_act.cli.simulation import evaluate_policy
from aloha_act.common.errors import UserError
from aloha_act.evaluation.evaluator import (
    EvaluationCase,
    Evaluator,
    create_rig_for_policy,
    select_unseen_seeds,
)
from aloha_act.evaluation.lockstep import LockstepSimulation
from aloha_act.evaluation.statistics import (
    TrialMetrics,
    compute_seam_acceleration,
    compute_wilson_interval,
    summarize_trials,
)
from aloha_act.evaluation.trial_runner import TrialConfig, TrialRunner
from aloha_act.inference.predictor import Predictor
from aloha_act.inference.schedulers.config import SchedulerConfig
from aloha_act.policies.chunk import Chunk
from aloha_act.policies.spec import get_checkpoint_path, read_spec
from aloha_act.robot.description import ALOHA_DESCRIPTION
from aloha_act.robot.faults import Fault, FaultCode
from aloha_act.sim.trial import Trial
from aloha_act.sim.world import get_object_poses

START_POSITIONS = np.tile([*START_POSE, 0.1], 2)


@pytest.fixture(scope="module")
def simulation():
    simulation = LockstepSimulation(create_rig_for_policy(read_spec("example"), "transfer_cube"))
    yield simulation
    simulation.close()


def predict_start_pose(request):
    return Chunk(request.observation.state.tick, np.tile(START_POSITIONS, (50, 1)))


def test_the_interval_is_wilsons():
    assert compute_wilson_interval(20, 25) == pytest.approx((0.6087, 0.9114), abs=1e-4)


def test_the_summary_distinguishes_transient_from_final_success():
    trials = [
        Trial(0, 4, 4),
        Trial(1, 0, 4),
        Trial(2, 1, 2),
        Trial(3, 4, 4, Fault(FaultCode.COLLISION)),
    ]
    measurements = [(300, 10.0, 0), (100, 50.0, 1), (None, None, 0), (200, np.nan, 2)]
    summary = summarize_trials(
        [TrialMetrics(trial, *values) for trial, values in zip(trials, measurements, strict=True)],
        RATE_HZ,
    )
    assert (summary["success_rate"], summary["held_rate"]) == (0.75, 0.25)
    assert summary["stage_rates"] == [1, 1, 0.75, 0.75]
    assert (summary["finish_seconds"], summary["overruns"]) == (6, 3)
    assert (summary["seam_acceleration"], summary["max_seam_acceleration"]) == (30, 50)
    assert [failure["seed"] for failure in summary["failures"]] == [1, 2, 3]


def test_only_arm_joints_at_seams_count_as_seam_acceleration():
    commands = np.zeros((20, 14))
    commands[:, 0] = 0.03 * np.arange(20)  # fast, but steady
    commands[5:, 1] = 0.5  # within a chunk
    commands[10:, 6] = 1  # a gripper
    commands[10:, 8] = 0.01
    assert compute_seam_acceleration(ALOHA_DESCRIPTION, commands, [10]) == pytest.approx(
        0.01 / 0.02**2
    )
    assert compute_seam_acceleration(ALOHA_DESCRIPTION, commands, [15, 19]) == pytest.approx(
        0, abs=1e-9
    )
    assert compute_seam_acceleration(ALOHA_DESCRIPTION, commands, []) is None


def test_training_seeds_are_skipped():
    assert select_unseen_seeds([read_spec("example")], 47, 3) == [50, 51, 52]


def test_a_policy_gets_the_look_and_image_size_of_its_training():
    spec = read_spec("example").model_copy(update={"look": "gym", "render_size": (480, 640)})
    (camera,) = create_rig_for_policy(spec, "insertion").cameras.values()
    assert (camera.look, camera.height, camera.width) == ("gym", 480, 640)


def test_a_delayed_jump_is_measured_before_the_limits(simulation):
    requests = []

    def predict_with_jump(request):
        requests.append(request)
        chunk = predict_start_pose(request)
        chunk.actions[:, 0] += 0.1 * (len(requests) > 1)  # over the limit of 0.063 rad a tick
        return chunk

    metrics = TrialRunner(
        simulation, predict_with_jump, TrialConfig(SchedulerConfig("rtc"), 15, ticks=70), 0
    ).run()
    ticks = [request.observation.state.tick for request in requests]
    assert np.diff(ticks).tolist() == [40, 25] and requests[1].prefix.delay_ticks == 15
    assert metrics == TrialMetrics(Trial(0), None, pytest.approx(250), 0)


def test_a_chunk_that_arrives_after_its_last_action_ends_the_trial_as_it_would_live(simulation):
    metrics = TrialRunner(
        simulation, predict_start_pose, TrialConfig(SchedulerConfig("ensemble"), 50), 0
    ).run()
    assert metrics.trial.fault == Fault(FaultCode.CHUNK_LATE, "policy", value=50)


def test_the_cube_slides_only_when_configured(simulation):
    final_positions = []
    for slide in (False, True):
        runner = TrialRunner(
            simulation,
            predict_start_pose,
            TrialConfig(SchedulerConfig("naive"), ticks=60, slide=slide),
            3,
        )
        runner.run()
        final_positions.append(get_object_poses(runner.coordinate_history[-1])[:2])
    assert np.linalg.norm(final_positions[1] - final_positions[0]) == pytest.approx(0.03, abs=0.002)


def test_a_longer_trial_ends_once_success_has_lasted_two_seconds_of_motion(simulation):
    predictor = Predictor(get_checkpoint_path("example"), simulation.rig, 1)
    runner = TrialRunner(
        simulation, predictor.predict, TrialConfig(SchedulerConfig("sync"), 20, 2000), 1_000_000
    )
    metrics = runner.run()
    assert metrics.trial.is_final_success
    # Of every 70 ticks 20 are a pause, which does not count.
    assert 120 <= len(runner.coordinate_history) - metrics.finish_ticks < 250


def test_a_failure_is_recorded_and_no_video_is_overwritten(tmp_path):
    policy, video = save_resting_policy(tmp_path / "flow"), tmp_path / "seed_7.mp4"
    Evaluator()(
        EvaluationCase(policy, "insertion", TrialConfig(SchedulerConfig("rtc"), ticks=6), 7, video)
    )
    capture = cv2.VideoCapture(str(video))
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == 3
    blue, green, red = capture.read()[1].astype(int).transpose(2, 0, 1)
    assert (red - np.maximum(blue, green) > 80).sum() > 50  # the peg
    with pytest.raises(UserError, match=r"seed_7\.mp4 exists already"):
        evaluate_policy(str(policy), seed=5, videos=tmp_path)
