"""The layers of real models survive `torch.export.save` and our reader."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from transformers import SwinConfig, SwinForImageClassification

from infobound.robustness.networks.exported import load_program


class Calling(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts).flatten(1)


def resizing(mode, **options):
    return lambda: Calling(lambda x: functional.interpolate(x, (5, 20), mode=mode, **options))


def recurrent(kind):
    return lambda: Calling(
        lambda x, layer: layer(x.flatten(2))[0], kind(256, 3, 2, batch_first=True, dropout=0.1)
    )


def normed(norm):
    return lambda: nn.Sequential(norm(nn.Conv2d(3, 2, 3)), nn.Flatten(), norm(nn.Linear(392, 3)))


def swin():
    config = SwinConfig(
        image_size=16, patch_size=2, embed_dim=4, depths=[2, 1], num_heads=[1, 2], window_size=2
    )
    return Calling(lambda x, model: model(x).logits, SwinForImageClassification(config))


def shifted_windows(x):
    """As torchvision's Swin builds its mask: by assigning to slices."""
    mask = x.new_zeros((16, 16))
    mask[:-3, 2:] = 1
    return torch.roll(x, (1, 1), (2, 3)) + mask.masked_fill(mask != 0, -100.0)


def without_gradients(x):
    with torch.no_grad():
        ramp, ones = torch.arange(x.shape[3]).cos(), x.new_ones(1)
    return x * ramp + ones


MODELS = {
    "bilinear, antialiased": resizing("bilinear", antialias=True),
    "bicubic": resizing("bicubic"),
    "bicubic, antialiased": resizing("bicubic", antialias=True),
    "nearest": resizing("nearest-exact"),
    "LSTM": recurrent(nn.LSTM),
    "GRU": recurrent(nn.GRU),
    "weight norm": normed(parametrizations.weight_norm),
    "spectral norm": normed(parametrizations.spectral_norm),
    "the older spectral norm": normed(nn.utils.spectral_norm),
    "Swin": swin,
    "shifted windows": lambda: Calling(shifted_windows),
    "no_grad": lambda: Calling(without_gradients),
}


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_program_gives_the_modules_outputs_and_gradients(name, tmp_path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module, x = MODELS[name]().eval(), torch.rand(5, 3, 16, 16, requires_grad=True)
    torch.export.save(torch.export.export(module, (x.detach()[:3],)), tmp_path / "model.pt2")
    outputs = [model(x) for model in (module, load_program(tmp_path / "model.pt2"))]
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(output.square().sum(), x)[0] for output in outputs]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4 * float(gradients[0].abs().max()))
