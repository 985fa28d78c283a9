"""The layers of a network while it trains on its intervals."""

import pytest
import torch
from torch import nn

from infobound.robustness.certified.network.training import _interval


@pytest.mark.parametrize(
    ("kind", "sizes", "shape"), [(nn.Linear, (5, 3), (16, 5)), (nn.Conv2d, (2, 3, 4, 2, 1), (16, 2, 8, 8))]
)
def test_a_centred_layer_keeps_the_bias_with_which_it_answers_the_same_alone(kind, sizes, shape):
    torch.manual_seed(0)
    layer, lower, mean = kind(*sizes), 3 + torch.rand(shape), torch.tensor([-1.0, 0.0, 2.0])
    upper = lower + torch.rand(shape)
    for _ in range(200):
        centred = _interval(layer, lower, upper, mean)
    torch.testing.assert_close(layer((lower + upper) / 2).transpose(0, 1).flatten(1).mean(1), mean)
    torch.testing.assert_close(_interval(layer, lower, upper, None), centred)
