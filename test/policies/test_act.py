import math

import pytest
import torch
from support.tiny_policy import create_spec, create_tiny_model

from aloha_act.policies.act import Act
from aloha_act.policies.config import Architecture
from aloha_act.policies.observation import KEYPOINT_RANGE, Keypoints
from aloha_act.policies.transformer import compute_sinusoids
from aloha_act.training.recipe import load_recipe


def create_batch(model, size=2):
    spec = model.spec
    images = torch.randint(256, (size, len(spec.cameras), *spec.image_size, 3), dtype=torch.uint8)
    action_mask = torch.ones(size, spec.chunk_size, dtype=torch.bool)
    actions, noise = torch.randn(size, spec.chunk_size, 14), torch.randn(size, model.noise_size)
    return torch.randn(size, 14), model.observation.vision(images), actions, action_mask, noise


def test_the_paper_recipe_matches_table_iii():
    recipe = load_recipe("paper")
    assert recipe.architecture == Architecture(
        backbone_blocks=(2, 2, 2, 2),
        width=512,
        feedforward=3200,
        heads=8,
        encoder_layers=4,
        decoder_layers=7,
        dropout=0.1,
    )
    assert (recipe.chunk_size, recipe.kl_weight) == (100, 10)
    assert (recipe.batch_size, recipe.learning_rate) == (8, 1e-5)


@pytest.mark.parametrize("name", ["paper", "fast"])
def test_every_parameter_gets_a_gradient(name):
    torch.manual_seed(0)
    spec = create_spec({"image_size": (64, 64), "architecture": load_recipe(name).architecture})
    model = Act(spec)
    sum(model.compute_loss(*create_batch(model, size=1)).values()).backward()
    assert not [n for n, p in model.named_parameters() if p.grad is None or not p.grad.any()]


def test_the_kl_term_is_the_divergence_from_a_unit_gaussian():
    model = create_tiny_model()
    qpos, tokens, actions, action_mask, noise = create_batch(model)
    mean, log_variance = model.style(qpos, model.action_normaliser(actions), action_mask)
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    expected = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1))
    kl = model.compute_loss(qpos, tokens, actions, action_mask, noise)["kl"]
    assert kl.item() == pytest.approx(expected.sum(dim=1).mean().item(), rel=1e-5)


def test_the_l1_term_is_the_mean_error_in_standard_deviations():
    model = create_tiny_model()
    model.style = None
    qpos, tokens, _, action_mask, noise = create_batch(model)
    actions = model.predict_chunk(qpos, tokens) + 0.5 * model.action_normaliser.std
    l1 = model.compute_loss(qpos, tokens, actions, action_mask, noise)["l1"]
    assert l1.item() == pytest.approx(0.5, rel=1e-4)


def test_masked_actions_change_neither_loss():
    model = create_tiny_model()
    qpos, tokens, actions, action_mask, noise = create_batch(model)
    action_mask[:, 6:] = False

    def compute_losses(first_changed):
        changed = actions.clone()
        changed[:, first_changed:] += 5
        return torch.stack(
            [*model.compute_loss(qpos, tokens, changed, action_mask, noise).values()]
        )

    assert torch.equal(compute_losses(6), compute_losses(10))
    assert (compute_losses(5) != compute_losses(10)).all()


def test_inference_uses_a_latent_of_zero():
    encoder = create_tiny_model().observation
    state, tokens = torch.randn(1, 14), torch.randn(1, 2, 4, 32)
    assert torch.allclose(
        encoder(state, tokens, None)[0], encoder(state, tokens, torch.zeros(1, 4))[0]
    )


def test_sinusoids_interleave_sines_and_cosines():
    expected = [math.sin(3), math.cos(3), math.sin(0.03), math.cos(0.03)]
    assert compute_sinusoids(torch.tensor([3]), width=4)[0].tolist() == pytest.approx(expected)


def test_a_keypoint_is_the_mean_position_of_its_activations():
    keypoints = Keypoints(channels=2, feature_sizes=[(3, 5)], config=Architecture(keypoints=2))
    keypoints.detectors.weight.data, keypoints.embedding = torch.eye(2), torch.nn.Identity()
    maps = torch.zeros(1, 2, 3, 5)
    maps[0, 0, 0, 4] = maps[0, 1, 2, 1] = maps[0, 1, 2, 2] = 10
    assert (keypoints(maps).flatten() / KEYPOINT_RANGE).tolist() == [-1, 1, 1, -0.25]
