import pytest
import torch

import infobound as ib
from infobound.robustness.networks.architectures import ACTIVATION_LAYERS, Network
from infobound.robustness.training.recipe import ACTIVATIONS, ARCHITECTURES


# The sizes of the ImageNet ResNets, which have a 7 x 7 stem where ours is 3 x 3.
@pytest.mark.parametrize(
    ("name", "published"), [("resnet18", 11_689_512), ("resnet50", 25_557_032), ("resnet101", 44_549_160)]
)
def test_resnets_have_the_published_number_of_weights(name, published):
    with torch.device("meta"):
        network = Network(name, (3, 32, 32), range(1000))
    assert sum(parameter.numel() for parameter in network.parameters()) == published - 3 * 64 * (49 - 9)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(1, 28, 28), (9, 7, 3)])
def test_takes_flat_or_shaped_images(name, shape):
    with torch.device("meta"):
        network, x = Network(name, shape, "abc"), torch.zeros(2, *shape)
    assert network(x).shape == network(x.flatten(1)).shape == (2, 3)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_chosen_activation_is_the_only_one(activation):
    with torch.device("meta"):
        kinds = {type(part) for part in Network("resnet18", (1, 8, 8), "ab", activation).modules()}
    assert kinds & set(ACTIVATION_LAYERS.values()) == {ACTIVATION_LAYERS[activation]}


def test_a_convolution_on_flat_rows_asks_for_the_shape():
    with pytest.raises(ib.DataError, match="--input-shape"):
        Network("cnn", (784,), "ab")
