import pytest
import torch

from aloha_act.training.muon import Muon


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_a_step_follows_the_gradients_directions_but_not_their_magnitudes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    weight = torch.nn.Parameter(torch.zeros(shape))
    weight.grad = left @ torch.logspace(0, -2, 8).diag() @ right
    optimizer = Muon([weight], weight_decay=0)
    optimizer.param_groups[0]["lr"] = 1
    optimizer.step()
    projected = -left.T @ weight.detach() @ right.T / (0.2 * 32**0.5)
    torch.testing.assert_close(projected, torch.eye(8), atol=0.35, rtol=0)
    assert weight.square().mean().sqrt().item() == pytest.approx(0.2, rel=0.2)
