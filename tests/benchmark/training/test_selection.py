import pytest
import torch

from fslbench import low_component, small_loss


def test_small_loss_by_hand():
    losses = torch.tensor([4.0, 1, 3, 2, 0])
    assert [small_loss(losses, dropped).tolist() for dropped in (0, 0.5, 1)] == [[4, 1, 3, 2, 0], [4, 1], [4]]
    assert len(small_loss(torch.arange(20.0), 0.9)) == 2


def test_the_mixture_finds_the_lower_cluster():
    torch.manual_seed(0)
    values = torch.cat([0.8 + 0.05 * torch.randn(300), 0.1 + 0.05 * torch.randn(100)])
    assert low_component(values).tolist() == pytest.approx([0] * 300 + [1] * 100, abs=1e-3)


@pytest.mark.parametrize("values", [[0.3, 0.3, 0.3], [0.5], [0, float("nan")]])
def test_what_cannot_be_split_counts_as_low(values):
    assert low_component(torch.tensor(values)).tolist() == [1] * len(values)
