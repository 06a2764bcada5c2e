import logging

import numpy as np
import pytest
import torch
from support.tiny_policy import FLOW_CONFIG, create_observation, create_spec, create_tiny_model

from aloha_act import load_policy
from aloha_act.common.errors import UserError
from aloha_act.inference.engines.base import CpuEngine, optimize_for_inference
from aloha_act.inference.policy import Policy
from aloha_act.policies import flow
from aloha_act.policies.checkpoint import save_checkpoint
from aloha_act.policies.chunk import Prefix
from aloha_act.policies.guidance import (
    apply_guidance,
    compute_guidance_gain,
    compute_soft_mask,
    integrate_flow,
)

CAUTION_CONFIG = FLOW_CONFIG | {"flow": {"steps": 40, "caution": 0.4}}
CONDITIONED_CONFIG = FLOW_CONFIG | {"flow": {"max_trained_delay": 4}}


def create_policy(model):
    return Policy(model, CpuEngine(optimize_for_inference(model)))


def test_the_soft_mask():
    expected = [1, 1, 0.487551, 0.188770, 0.041324, 0, 0, 0]
    assert compute_soft_mask(8, frozen=2, overlap=5).tolist() == pytest.approx(expected, abs=1e-6)
    assert compute_soft_mask(4, frozen=2, overlap=2).tolist() == pytest.approx([1, 1, 0, 0])
    assert compute_soft_mask(4, frozen=3, overlap=1).tolist() == pytest.approx([1, 0, 0, 0])


def test_the_guidance_gain():
    gains = [compute_guidance_gain(torch.tensor(step / 5), limit=5).item() for step in range(5)]
    assert gains == pytest.approx([5, 4.25, 2.166667, 2.166667, 4.25])
    assert compute_guidance_gain(torch.tensor([0.5, 0.1]), 5).tolist() == pytest.approx([2, 5])


def test_smoothing_keeps_a_ramp_and_halves_an_oscillation_at_four_hertz():
    smoother, seconds = flow.create_smoothing_matrix(200, 20), torch.arange(200) / 50
    torch.testing.assert_close(smoother @ seconds, seconds, atol=1e-4, rtol=0)
    oscillation = (2 * torch.pi * 3.8 * seconds).sin()
    torch.testing.assert_close(
        (smoother @ oscillation)[50:150], oscillation[50:150] / 2, atol=0.01, rtol=0
    )


def test_guidance_goes_through_the_transposed_jacobian():
    matrix = torch.tensor([[-1.0, 2], [0, 1]])
    field = apply_guidance(
        lambda x, _: matrix @ x, torch.tensor([3.0, 9]), torch.tensor([1.0, 0]), 5
    )
    assert field(torch.ones(2), torch.tensor(0.5)).tolist() == [2.5, 4]


def test_the_guided_sampler_on_an_exact_gaussian_flow():
    covariance = torch.tensor([[1, 0.9], [0.9, 1]])

    def compute_velocity(x, time):
        noisy = time**2 * covariance + (1 - time) ** 2 * torch.eye(2)
        return (time * covariance @ noisy.inverse() @ x - x) / (1 - time)

    first = torch.tensor([1.0, 0])
    chunk = integrate_flow(
        apply_guidance(compute_velocity, first, first, 5), torch.zeros(2), steps=5
    )
    assert chunk.tolist() == pytest.approx([0.965511, 0.753675], abs=1e-5)


def test_guidance_agrees_with_finite_differences_on_the_network(monkeypatch):
    arguments = []
    monkeypatch.setattr(
        flow, "apply_guidance", lambda *parts: arguments.extend(parts) or apply_guidance(*parts)
    )
    create_policy(create_tiny_model(FLOW_CONFIG)).predict(
        *create_observation(0), Prefix(np.ones((6, 14)), 2)
    )
    velocity, target, mask, limit = arguments
    chunk, time, step = torch.randn(1, 10, 14), torch.tensor(0.6), 0.003

    def compute_error(x):
        estimate = x + (1 - time) * velocity(x, time)
        return (mask * (target - estimate).double() ** 2).sum().item() / 2

    correction = (
        apply_guidance(*arguments)(chunk, time) - velocity(chunk, time)
    ) / compute_guidance_gain(time, limit)
    size = correction.norm().item()
    for direction in [correction / size, *torch.randn(5, 1, 10, 14) / 140**0.5]:
        slope = (
            compute_error(chunk + step * direction) - compute_error(chunk - step * direction)
        ) / (2 * step)
        assert (correction * direction).sum().item() == pytest.approx(-slope, abs=size / 100)


def test_the_seed_sets_the_noise_and_images_are_encoded_once_a_chunk():
    model, calls = create_tiny_model(FLOW_CONFIG), []
    model.observation.register_forward_hook(lambda *_: calls.append(1))
    policy, prefix = create_policy(model), Prefix(np.ones((6, 14)), 2)
    first, again, other = (
        policy.predict(*create_observation(0), prefix, seed) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert len(calls) == 3


def test_caution_scales_the_chunk_and_time_at_early_flow_times(monkeypatch):
    inputs = []

    def estimate_zero(self, noisy, frozen, times, memory):
        inputs.append((times.item(), noisy.norm().item()))
        return torch.zeros_like(noisy)

    monkeypatch.setattr(flow.Flow, "_estimate_chunk", estimate_zero)
    model = create_tiny_model(FLOW_CONFIG | {"flow": {"caution": 0.4}})
    create_policy(model).predict(*create_observation(0), seed=3)
    times, sizes = np.transpose(inputs)
    assert times == pytest.approx([0, 0.1, 0.4, 0.6, 0.8])
    assert sizes / model.create_sampling_inputs(3)[0].norm().item() == pytest.approx(
        [0, 0.4, 0.6, 0.4, 0.2], 1e-5
    )


def test_a_prefix_that_the_chunk_already_follows_changes_nothing():
    """Actions after the prefix must not be guided towards zero."""
    policy = create_policy(create_tiny_model(FLOW_CONFIG | {"flow": {"steps": 1}}))
    unguided = policy.predict(*create_observation(0))
    np.testing.assert_allclose(
        policy.predict(*create_observation(0), Prefix(unguided[:4], 2)), unguided, atol=1e-5
    )


@pytest.mark.parametrize(("delay", "frozen_count"), [(3, 3), (6, 4)])
def test_a_conditioned_model_keeps_the_frozen_actions_with_no_backward_pass(
    monkeypatch, delay, frozen_count
):
    monkeypatch.delattr(torch.autograd, "grad")
    policy, actions = create_policy(create_tiny_model(CONDITIONED_CONFIG)), np.full((8, 14), 0.7)
    chunk = policy.predict(*create_observation(0), Prefix(actions, delay))
    np.testing.assert_allclose(chunk[:frozen_count], 0.7, atol=1e-5)
    assert not np.allclose(chunk[frozen_count], 0.7)
    assert not np.allclose(
        chunk[frozen_count:], policy.predict(*create_observation(0))[frozen_count:]
    )


@pytest.mark.parametrize(("config", "scored_count"), [(FLOW_CONFIG, 10), (CONDITIONED_CONFIG, 8)])
def test_the_loss_is_the_squared_error_of_the_velocity_after_the_prefix(config, scored_count):
    model = create_tiny_model(config)
    torch.nn.init.zeros_(model.head.weight)
    torch.nn.init.zeros_(model.head.bias)
    actions = model.action_normaliser.unnormalize(torch.full((1, 10, 14), 2.0))
    # Median noise gives a quarter of the largest time, 0.9, and half the largest delay.
    noise, valid = torch.zeros(1, model.noise_size), torch.ones(1, 10, dtype=torch.bool)
    loss = model.compute_loss(torch.zeros(1, 14), torch.zeros(1, 2, 4, 32), actions, valid, noise)
    velocity, expected = (0 - 0.225 * 2) / (1 - 0.225), 2 - 0
    assert loss["flow"].item() == pytest.approx(
        (velocity - expected) ** 2 * scored_count / 10, 1e-4
    )


@pytest.mark.parametrize("config", [FLOW_CONFIG, CAUTION_CONFIG, CONDITIONED_CONFIG])
def test_a_saved_flow_policy_gives_the_same_chunks_on_the_fastest_engine(tmp_path, caplog, config):
    save_checkpoint(create_tiny_model(config), tmp_path / "flow")
    loaded, reference = (
        load_policy(tmp_path / "flow", "fp32"),
        create_policy(create_tiny_model(config)),
    )
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    for prefix in (None, Prefix(np.ones((6, 14)), 2), Prefix(-np.ones((9, 14)), 4)):
        inputs = (*create_observation(0), prefix, 7)
        np.testing.assert_allclose(loaded.predict(*inputs), reference.predict(*inputs), atol=1e-3)


def test_an_invalid_prefix_or_flow_config_is_rejected():
    with pytest.raises(UserError, match="takes no prefix"):
        create_policy(create_tiny_model()).predict(
            *create_observation(0), Prefix(np.ones((2, 14)), 1)
        )
    with pytest.raises(UserError, match=r"prefix\.actions must be finite"):
        prefix = Prefix(np.full((2, 14), np.nan), 1)
        create_policy(create_tiny_model(FLOW_CONFIG)).predict(*create_observation(0), prefix)
    with pytest.raises(ValueError, match="no CVAE"):
        create_spec(FLOW_CONFIG | {"architecture": {}})
