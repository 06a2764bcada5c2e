import numpy as np
import pytest
from support.tiny_policy import FLOW_CONFIG, create_observation, create_spec, create_tiny_model

from aloha_act import load_policy
from aloha_act.common.errors import UserError
from aloha_act.common.images import decode_jpeg, encode_jpeg
from aloha_act.inference.compatibility import check_compatibility
from aloha_act.inference.predictor import Predictor
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.chunk import InferenceRequest, Prefix
from aloha_act.robot.description import ALOHA_DESCRIPTION, JointGroup, RobotDescription
from aloha_act.robot.rig import load_rig
from aloha_act.robot.state import FollowerState, Frame, Observation


def test_a_prefix_round_trips_through_the_legacy_gripper_convention(tmp_path):
    model = create_tiny_model(FLOW_CONFIG | {"flow": {"max_trained_delay": 4}}, ["cam_high"])
    model.spec = model.spec.model_copy(update={"gripper": "legacy"})
    save_checkpoint(model, tmp_path / "policy")
    rig = load_rig("aloha1")
    servo = rig.legacy_gripper.servo.model_copy(update={"closed": 0.2, "open": 0.9})
    legacy = rig.legacy_gripper.model_copy(update={"servo": servo})
    predictor = Predictor(tmp_path / "policy", rig.model_copy(update={"legacy_gripper": legacy}), 1)

    qpos, images = create_observation(0)
    frames = {"cam_high": Frame(0, encode_jpeg(images["top"], 85))}
    observation = Observation(FollowerState(0, qpos, qpos, qpos, 0), frames)
    prefix_actions = np.random.default_rng(0).random((5, 14))
    chunks = [
        predictor.predict(InferenceRequest(observation, Prefix(prefix_actions, 3), seed))
        for seed in (1, 2)
    ]
    for chunk in chunks:
        assert chunk.actions[:3] == pytest.approx(prefix_actions[:3], abs=1e-5)
    assert np.abs(chunks[0].actions - chunks[1].actions).max() > 0.01


def test_parallel_decoding_follows_each_camera_and_recovers_from_a_corrupt_jpeg(tmp_path):
    save_checkpoint(create_tiny_model(), tmp_path / "policy")
    predictor = Predictor(tmp_path / "policy", load_rig("sim"), 2, "fp32")
    policy = load_policy(tmp_path / "policy", "fp32")
    qpos = create_observation(0)[0]
    first, second, third = (
        encode_jpeg(create_observation(seed)[1]["top"], 85) for seed in range(3)
    )

    def predict_chunk(top, angle):
        frames = {"top": Frame(0, top), "angle": Frame(0, angle)}
        return predictor.predict(
            InferenceRequest(Observation(FollowerState(0, qpos, qpos, qpos, 0), frames))
        )

    for top, angle in [(first, second), (first, third), (third, first)]:
        with pytest.raises(ValueError, match="not a JPEG"):
            predict_chunk(top, b"corrupt")
        expected = policy.predict(qpos, {"top": decode_jpeg(top), "angle": decode_jpeg(angle)})
        np.testing.assert_allclose(predict_chunk(top, angle).actions, expected, atol=1e-5)


LEFT, RIGHT = ALOHA_DESCRIPTION.groups
RENAMED_RIGHT = JointGroup(name="right", joints=("hip", *RIGHT.joints[1:]))


@pytest.mark.parametrize(
    ("groups", "rate_hz", "expected"),
    [
        ([LEFT], 50, "the policy is for left (7 joints) at 50 Hz"),
        ([RIGHT, LEFT], 30, "the policy is for right (7 joints), left (7 joints) at 30 Hz"),
        ([LEFT, RENAMED_RIGHT], 50, "right_hip"),
    ],
)
def test_a_policy_for_another_robot_is_rejected_naming_both(groups, rate_hz, expected):
    spec = create_spec(description=RobotDescription(groups=groups, rate_hz=rate_hz))
    with pytest.raises(UserError) as error:
        check_compatibility(spec, load_rig("sim"))
    assert expected in str(error.value)
    assert "the rig is left (7 joints), right (7 joints) at 50 Hz" in str(error.value)
