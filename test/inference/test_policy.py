import numpy as np
import pytest
import torch
from support.tiny_policy import create_observation, create_tiny_model

from aloha_act import load_policy
from aloha_act.common.errors import UserError
from aloha_act.policies.checkpoint import save_checkpoint


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    save_checkpoint(create_tiny_model(), directory := tmp_path_factory.mktemp("policy"))
    policy = load_policy(directory, "fp32")
    policy.warm_up()
    return policy


def predict_with_model(qpos, images):
    frames = torch.from_numpy(np.stack([images["top"], images["angle"]]))
    return create_tiny_model()(torch.tensor(qpos).float()[None], frames[None])[0].detach().numpy()


def test_predictions_are_those_of_the_model_as_trained(policy):
    qpos, images = create_observation(0)
    chunk = policy.predict(qpos, images)
    assert chunk.shape == (10, 14)
    np.testing.assert_allclose(chunk, predict_with_model(qpos, images), atol=1e-5)


def test_images_are_resized_matched_by_name_and_extras_ignored(policy):
    qpos, images = create_observation(0)
    doubled = {name: images[name].repeat(2, 0).repeat(2, 1) for name in ("angle", "top")}
    chunk = policy.predict(qpos, {"wrist": None} | doubled)
    np.testing.assert_allclose(chunk, predict_with_model(qpos, images), atol=1e-5)


def test_a_mutated_frame_buffer_is_detected(policy):
    qpos, images = create_observation(0)
    before = policy.predict(qpos, images)
    images["angle"][:12] = 0
    after = policy.predict(qpos, images)
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(after, predict_with_model(qpos, images), atol=1e-5)


def test_read_only_and_reversed_arrays_are_accepted(policy):
    qpos, images = create_observation(0)
    images["top"] = images["top"][..., ::-1]
    images["angle"].flags.writeable = False
    qpos = qpos.astype(np.float32)[::-1]
    np.testing.assert_allclose(
        policy.predict(qpos, images), predict_with_model(qpos.copy(), images), atol=1e-5
    )


@pytest.mark.parametrize(
    ("qpos", "top", "message"),
    [
        (np.zeros(7), np.zeros((24, 32, 3), np.uint8), r"shape \(14,\), not \(7,\)"),
        (np.full(14, np.nan), np.zeros((24, 32, 3), np.uint8), "finite"),
        (np.zeros(14), np.zeros((24, 32, 3)), "'top' must be uint8"),
        (np.zeros(14), np.zeros((3, 24, 32), np.uint8), r"not uint8 \(3, 24, 32\)"),
        (np.zeros(14), np.zeros((0, 0, 3), np.uint8), "'top' must be"),
        (np.zeros(14), np.zeros((24, 32, 3), np.uint8), "camera 'angle'; given: top"),
    ],
)
def test_bad_input_is_named(policy, qpos, top, message):
    with pytest.raises(UserError, match=message):
        policy.predict(qpos, {"top": top})


def test_an_unknown_precision_is_rejected_by_name():
    with pytest.raises(UserError, match="'int4'; valid choices: auto, fp32, int8"):
        load_policy("example", "int4")
