import pytest
import torch
from torch.nn import functional

from aloha_act.policies.config import Architecture
from aloha_act.policies.dropout import Dropout
from aloha_act.policies.transformer import Attention


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tenth_is_dropped_and_the_mean_is_preserved(dtype):
    torch.manual_seed(0)
    values = (1 + torch.rand(999, 1001)).to(dtype).requires_grad_()
    result = Dropout(0.1)(values)
    assert (result == 0).float().mean() == pytest.approx(0.1, abs=0.001)
    assert result.float().mean().item() == pytest.approx(1.5, abs=0.002)
    result.sum().backward()
    torch.testing.assert_close(values.grad, (result != 0).to(dtype) / 0.9)


def test_torchs_seed_determines_the_mask_and_evaluation_drops_nothing():
    dropout, ones = Dropout(0.5), torch.ones(100)
    torch.manual_seed(1)
    first, second = dropout(ones), dropout(ones)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), first) and not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)


def test_attention_in_training_matches_torch_when_nothing_is_dropped():
    torch.manual_seed(0)
    attention = Attention(Architecture(width=16, heads=2, dropout=1e-9))
    queries, keys = torch.randn(3, 5, 16), torch.randn(3, 7, 16)
    attention_mask = torch.arange(7) < torch.tensor([[2], [7], [4]])
    memory = attention.project_keys_values(keys, keys)
    query = attention.query(queries).view(3, 5, 2, 8).transpose(1, 2)
    attended = functional.scaled_dot_product_attention(
        query, *memory, attention_mask[:, None, None]
    )
    expected = attention.out(attended.transpose(1, 2).flatten(2))
    torch.testing.assert_close(attention(queries, memory, attention_mask), expected)
