"""The built-in networks."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from infobound.errors import DataError
from infobound.robustness.networks.inputs import has_channels_last
from infobound.robustness.threats.plain import directions

Activation = Callable[[], nn.Module]

ACTIVATION_LAYERS: dict[str, Activation] = {
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "leaky-relu": nn.LeakyReLU,
    "selu": nn.SELU,
}
RESNET_BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3)}
MLP_WIDTH = 256
SMALLEST_IMAGE = 4
IMAGE_RAMPS, TABLE_RAMPS, INTERVAL_WIDTH = 1, 4, 128


class Network(nn.Module):
    """A classifier that knows its classes. It takes x / scale, flat or in `input_shape`, and gives logits.

    `trained_with` records the threat, scale and recipe of its training. The logits are `gain` times the
    body's plus `offset`, by which training draws an overconfident model toward the class proportions.
    A `directional` one, which was trained against an angle, scales each input to length 1.
    `widening` multiplies the units of an "interval" CNN. Files do not record it.
    """

    centre: Tensor
    spread: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        architecture: str | nn.Module,
        input_shape: Sequence[int],
        classes: Sequence[Any],
        activation: str = "relu",
        pieces: int | None = None,
        widening: int = 1,
    ) -> None:
        super().__init__()
        self.architecture = architecture if isinstance(architecture, str) else None
        self.activation, self.pieces, self.directional = activation, pieces, False
        self.input_shape = tuple(input_shape)
        self.classes = tuple(classes)
        self.trained_with: dict[str, Any] = {}
        self.convolutional = self.architecture in ("cnn", *RESNET_BLOCKS) or (
            self.architecture == "interval" and _is_image(input_shape)
        )
        self.register_buffer("centre", torch.zeros(() if self.convolutional else self.input_shape))
        self.register_buffer("spread", torch.ones(()))
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("offset", torch.zeros(len(self.classes)))
        self.body = self._build(architecture, widening) if isinstance(architecture, str) else architecture

    def _build(self, architecture: str, widening: int) -> nn.Module:
        activation, outputs = ACTIVATION_LAYERS[self.activation], len(self.classes)
        shape = self.input_shape
        if architecture == "linear":
            return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), outputs))
        if architecture == "max-affine":
            pieces = self.pieces or 1
            return nn.Sequential(
                nn.Flatten(), nn.Linear(math.prod(shape), outputs * pieces), LargestPiece(pieces)
            )
        if architecture == "mlp":
            return _mlp(math.prod(shape), outputs, activation)
        if architecture == "interval" and not self.convolutional:
            return _interval_mlp(math.prod(shape), outputs)
        if not _is_image(shape):
            raise DataError(
                f"'{architecture}' needs images of at least {SMALLEST_IMAGE} x {SMALLEST_IMAGE} pixels, "
                f"but a point has the shape {self.input_shape}. Give the shape (--input-shape 1,28,28), "
                "or use 'mlp'."
            )
        shape = _channels_first(shape)
        if architecture == "interval":
            return _interval_cnn(shape, outputs, widening)
        if architecture == "cnn":
            return _cnn(shape, outputs, activation)
        return _resnet(architecture, shape[0], outputs, activation)

    def standardise_on(self, x: Tensor, by_feature: bool = False) -> None:
        """Centre and scale inside the network, so that the data's units and offset do not affect training."""
        if self.architecture is None:
            return
        x = x.reshape(-1, *self.input_shape)
        self.centre.copy_(x.mean() if self.convolutional else x.mean(0))
        if self.architecture == "interval" and self.convolutional:
            self.centre.copy_((x.max() + x.min()) / 2)
            spread = (x.max() - x.min()) / 2
        elif self.architecture == "interval":
            spread = 2 * x.std(0)
        else:
            spread = x.std(0) if by_feature and not self.convolutional else (x - self.centre).std()
        self.spread = spread.where(spread > 0, 1)

    def stretch(self, units: np.ndarray) -> None:
        """From now on, take inputs that are `units` times as large."""
        factors = self.centre.new_tensor(units).reshape(self.input_shape)
        self.centre, self.spread = self.centre * factors, self.spread * factors

    def on_directions(self) -> "Network":
        """The same weights, for inputs that have length 1 already."""
        network = copy.copy(self)
        network.directional = False
        return network

    def load_weights(self, weights: Mapping[str, Tensor], assign: bool = False) -> None:
        """Load a state dict, which before release 0.3 had no gain and no offset."""
        neutral = {"gain": torch.ones(()), "offset": torch.zeros(len(self.classes))}
        for name in ("centre", "spread"):  # Either is one number, or one a feature.
            if weights[name].shape == self.input_shape:
                setattr(self, name, getattr(self, name).new_empty(self.input_shape))
        self.load_state_dict({**neutral, **weights}, assign=assign)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.offset, self.unscaled(x), self.gain)

    def unscaled(self, x: Tensor) -> Tensor:
        """The body's own logits."""
        return self.body(self.standardised(x))

    def standardised(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self.input_shape)
        if self.directional:
            x = directions(x)
        if self.architecture is not None:
            x = (x - self.centre) / self.spread
        if self.convolutional and has_channels_last(self.input_shape):
            x = x.permute(0, 3, 1, 2)
        return x


def _channels_first(shape: Sequence[int]) -> tuple[int, ...]:
    return (shape[2], *shape[:2]) if has_channels_last(shape) else tuple(shape)


def _is_image(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and min(_channels_first(shape)[1:]) >= SMALLEST_IMAGE


class Ramps(nn.Module):
    """For each channel or feature, `count` ramps from 0 to 2 of learned place and slope. They first tile [-1, 1].

    Where a ramp is flat, no attack moves it, so the intervals behind it are narrow.
    """

    def __init__(self, channels: int, count: int, images: bool) -> None:
        super().__init__()
        self.images, shape = images, (count, channels, *[1, 1] * images)
        places = torch.linspace(-1, 1, 2 * count + 1)[1::2]
        self.places = nn.Parameter(places.repeat_interleave(channels).reshape(shape))
        self.log_slopes = nn.Parameter(torch.full(shape, math.log(count)))

    def forward(self, x: Tensor) -> Tensor:
        x = (x if self.images else x.flatten(1))[:, None]
        return (nn.functional.hardtanh((x - self.places) * self.log_slopes.exp()) + 1).flatten(1, 2)


class LargestPiece(nn.Module):
    """The largest of each run of `pieces` columns."""

    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.pieces = pieces

    def forward(self, scores: Tensor) -> Tensor:
        return scores.unflatten(1, (-1, self.pieces)).amax(2)


def _mlp(inputs: int, outputs: int, activation: Activation) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(inputs, MLP_WIDTH),
        activation(),
        nn.Linear(MLP_WIDTH, MLP_WIDTH),
        activation(),
        nn.Linear(MLP_WIDTH, outputs),
    )


def _cnn(shape: Sequence[int], outputs: int, activation: Activation) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 16, 4, stride=2, padding=1),
        activation(),
        nn.Conv2d(16, 32, 4, stride=2, padding=1),
        activation(),
        nn.Flatten(),
        nn.Linear(32 * (height // 4) * (width // 4), 100),
        activation(),
        nn.Linear(100, outputs),
    )


def _interval_mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        Ramps(inputs, TABLE_RAMPS, images=False),
        nn.Linear(TABLE_RAMPS * inputs, INTERVAL_WIDTH),
        nn.ReLU(),
        nn.Linear(INTERVAL_WIDTH, INTERVAL_WIDTH),
        nn.ReLU(),
        nn.Linear(INTERVAL_WIDTH, outputs),
    )


def _interval_cnn(shape: Sequence[int], outputs: int, widening: int) -> nn.Module:
    channels, rows, columns = shape
    first, second, hidden = (widening * units for units in (16, 32, INTERVAL_WIDTH))
    return nn.Sequential(
        Ramps(channels, IMAGE_RAMPS, images=True),
        nn.Conv2d(IMAGE_RAMPS * channels, first, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(first, second, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(second * (rows // 4) * (columns // 4), hidden),
        nn.ReLU(),
        nn.Linear(hidden, outputs),
    )


def _normalised_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool, activation: Activation):
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            layers = [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
        else:
            layers = [(inputs, width, 3, stride), (width, width, 3, 1)]
        branch = [part for layer in layers for part in (_normalised_convolution(*layer), activation())]
        self.branch, self.activation = nn.Sequential(*branch[:-1]), branch[-1]
        same_shape = stride == 1 and inputs == self.outputs
        self.skip = nn.Identity() if same_shape else _normalised_convolution(inputs, self.outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.branch(x) + self.skip(x))


def _resnet(name: str, channels: int, outputs: int, activation: Activation) -> nn.Module:
    """The variant for small images: a 3 x 3 stem and no early pooling."""
    layers, inputs = [_normalised_convolution(channels, 64, 3), activation()], 64
    for stage, blocks in enumerate(RESNET_BLOCKS[name]):
        for index in range(blocks):
            stride = 2 if stage and not index else 1
            block = ResidualBlock(inputs, 64 << stage, stride, name != "resnet18", activation)
            layers.append(block)
            inputs = block.outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, outputs))
