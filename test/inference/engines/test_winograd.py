import pytest
import torch

from aloha_act.inference.engines.winograd import WinogradConv
from aloha_act.policies.backbone import NormedConv


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (15, 6)])
@torch.no_grad()
def test_winograd_equals_the_direct_convolution(size):
    torch.manual_seed(0)
    conv, features = NormedConv(5, 7, 3), torch.randn(1, 5, *size)
    conv.shift.normal_()
    torch.testing.assert_close(WinogradConv(conv)(features), conv(features), atol=5e-5, rtol=0)
