"""Cameras with different image sizes."""

import numpy as np
import pytest
import torch
from support.tiny_policy import ACT_CONFIG, create_observation, create_spec, create_tiny_model

from aloha_act import load_policy
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.observation import pad_to_common_shape

SIZES = {"top": (24, 64), "angle": (48, 32)}


def create_mixed_model(keypoints):
    architecture = ACT_CONFIG["architecture"] | {"keypoints": keypoints}
    return create_tiny_model(ACT_CONFIG | {"image_size": SIZES, "architecture": architecture})


def create_images():
    return {camera: create_observation(0, size)[1][camera] for camera, size in SIZES.items()}


@pytest.mark.parametrize(("keypoints", "token_count"), [(0, 2 * 4 + 3 * 2), (4, 2)])
def test_a_padded_batch_yields_each_cameras_own_tokens(keypoints, token_count):
    vision, images = create_mixed_model(keypoints).observation.vision, [*create_images().values()]
    tokens = vision(torch.tensor(np.array([pad_to_common_shape(images)])))
    expected = [
        vision(torch.tensor(image)[None, None], torch.tensor([index]))
        for index, image in enumerate(images)
    ]
    torch.testing.assert_close(tokens, torch.cat(expected, dim=2))
    assert tokens.shape[2] == len(vision.positions) == token_count


@pytest.mark.parametrize("keypoints", [0, 4])
def test_the_loaded_policy_matches_the_model(tmp_path, keypoints):
    model, images = create_mixed_model(keypoints), create_images()
    save_checkpoint(model, tmp_path / "policy")
    policy = load_policy(tmp_path / "policy", "fp32")
    assert policy.spec.image_sizes == SIZES
    padded = torch.tensor(np.array([pad_to_common_shape([*images.values()])]))
    expected = model(torch.zeros(1, 14), padded)[0].detach()
    np.testing.assert_allclose(policy.predict(np.zeros(14), images), expected, atol=1e-4)


def test_every_camera_needs_a_size():
    with pytest.raises(ValueError, match="entries for top, expected one for each of: top, angle"):
        create_spec(ACT_CONFIG | {"image_size": {"top": (24, 32), "agnle": (24, 32)}})
