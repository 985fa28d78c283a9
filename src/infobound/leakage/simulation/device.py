"""The simulated device: its traces, and their mutual information."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from infobound.checks import one_of, whole
from infobound.data.dataset import Dataset
from infobound.data.labels import Law, Target, binomial_law, uniform_law
from infobound.data.targets.ciphers.aes import SBOX
from infobound.errors import DataError
from infobound.leakage.simulation import exact
from infobound.leakage.simulation.channel import CONVERTER_MARGIN, Channel
from infobound.leakage.simulation.hiding import INDEX_BITS, OVERSHOOT, SLOTS, Timing, shuffled_levels
from infobound.results import Estimate
from infobound.runtime.parallel import ordered_map

MAX_BITS = 16
MAX_SHARES = 32
MAX_DELAY = 1000
MAX_NOISE_SAMPLES = 10_000_000
MAX_BYTES_IN_MEMORY = 16 << 30
SNR_RANGE = (1e-9, 1e9)  # Beyond it, float32 traces would round away the signal or the noise.

# Each block has its own random streams. Changing either size changes the rows that a seed gives.
BLOCK_VALUES = 1 << 20
BLOCK_ROWS = 1 << 16

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Device:
    """What a `Simulation` draws and knows. Its docstring describes the fields."""

    bits: int = 8
    shares: int = 1
    snr: float = 1.0
    summed: bool = False
    noise_samples: int = 0
    quantise: int | None = None
    aes: bool = False
    key: bytes | str | None = field(default=None, repr=False)
    byte: int = 0
    label: Literal["value", "hw"] = "value"
    jitter: float = 0.0
    delays: int = 0
    shuffled: bool = False

    def __post_init__(self) -> None:
        ranges = {"bits": (1, MAX_BITS), "shares": (1, MAX_SHARES), "byte": (0, 15)}
        ranges |= {"noise_samples": (0, MAX_NOISE_SAMPLES), "delays": (0, MAX_DELAY)}
        ranges |= {} if self.quantise is None else {"quantise": (1, 16)}
        for name, (least, most) in ranges.items():
            object.__setattr__(self, name, whole(name, getattr(self, name), least, most))
        if self.snr != 0 and not SNR_RANGE[0] <= self.snr <= SNR_RANGE[1]:
            raise DataError(
                f"snr must be 0, or a ratio of variances (not decibels) from {SNR_RANGE[0]:g} to "
                f"{SNR_RANGE[1]:g}, not {self.snr}."
            )
        if not 0 <= self.jitter <= 1:
            raise DataError(f"jitter is a chance from 0 to 1, not {self.jitter}.")
        one_of("label", self.label, ("value", "hw"))
        if self.key is not None:
            object.__setattr__(self, "key", _key_bytes(self.key))
            object.__setattr__(self, "aes", True)
        if self.aes and self.bits != 8:
            raise DataError(f"An AES S-box output has 8 bits, not {self.bits}. Leave out bits, or AES.")
        if self.byte and not self.aes:
            raise DataError("byte chooses a byte of the AES state. Turn on aes (--aes), or give a key.")

    @property
    def channel(self) -> Channel:
        """How one leaking sample depends on the weight behind it."""
        top = self.bits * self.shares if self.summed else self.bits
        sigma = math.sqrt(self.bits / 4 / self.snr) if self.snr else 1.0
        margin = CONVERTER_MARGIN + OVERSHOOT * bool(self.jitter or self.delays)
        return Channel(top, sigma, self.quantise, margin)

    @property
    def leaking_samples(self) -> np.ndarray:
        """The columns that carry the shares, in their order, before any jitter or delay."""
        count = 1 if self.summed else self.shares
        count = SLOTS * (count + INDEX_BITS) if self.shuffled else count
        return np.arange(count) + np.arange(1, count + 1) * self.noise_samples // (count + 1)

    @property
    def _timing(self) -> Timing:
        leaking = self.leaking_samples
        return Timing(len(leaking) + self.noise_samples, leaking, self.jitter, self.delays)

    @property
    def samples(self) -> int:
        return self._timing.samples

    @property
    def hiding(self) -> list[str]:
        used = {"jitter": self.jitter, "random delays": self.delays, "shuffling": self.shuffled}
        return [name for name, amount in used.items() if amount]

    @property
    def law(self) -> Law:
        """The law of the labels."""
        return binomial_law(self.bits) if self.label == "hw" else uniform_law(np.arange(1 << self.bits))

    @property
    def expression(self) -> str:
        """The target expression that gives the labels from the fields."""
        value = f"sbox(plaintext[{self.byte}] ^ key[{self.byte}])" if self.aes else "secret"
        return f"hw({value})" if self.label == "hw" else value

    def sample(self, rows: int, seed: int = 0) -> Dataset:
        """Draw traces. For one seed, a shorter sample is the start of a longer one.

        The fields are `secret` and `shares`; with AES also `plaintext`, `key` and, if masked, `masks`.
        If shuffled, `order` has the index of the value in each slot.
        """
        rows = whole("rows", rows, 1)
        if rows * self.row_bytes > MAX_BYTES_IN_MEMORY:
            raise DataError(
                f"{rows:,} traces would take {rows * self.row_bytes / 2**30:,.0f} GiB of memory, and the "
                f"limit is {MAX_BYTES_IN_MEMORY >> 30}. Stream them to a file with write()."
            )
        arrays = {name: np.empty((rows, *a.shape[1:]), a.dtype) for name, a in self.layout.items()}
        for span, block in self.blocks(rows, seed):
            for name, values in block.items():
                arrays[name][span] = values
        traces, labels = arrays.pop("traces"), arrays.pop("labels")
        target = Target(self.expression, labels, self.law, self.expression)
        return Dataset(traces, fields=arrays).replace(targets=(target,))

    def mutual_information(self) -> float:
        """The MI between the label and a whole trace, in bits, by quadrature. Quantisation is included.

        The error is below 1e-9 bit. Many separate shares at a high SNR are refused: `estimate_information`
        serves those. Under jitter, delays or shuffling it is the MI given the timing and order, an upper limit.
        """
        return _mutual_information(self.bits, self.shares, self.summed, self.channel) if self.snr else 0.0

    def estimate_information(self, rows: int = 1_000_000, seed: int = 0) -> Estimate:
        """The MI in bits from random traces and their true posteriors, for any number of shares."""
        rows, seed = whole("rows", rows, 2), whole("seed", seed, 0)
        if not self.snr:
            return Estimate(0.0, 0.0)
        return exact.sampled_information(self.bits, self.shares, self.summed, self.channel, rows, seed)

    def template_limits(self) -> exact.TemplateLimits:
        """The PI and HI, in bits, that per-class Gaussian templates reach with unlimited traces."""
        if self.shares > 1 and not self.summed:
            raise DataError("The limits of Gaussian templates need one leaking sample: sum the shares.")
        if not self.snr:
            return exact.TemplateLimits(0.0, 0.0)
        return exact.template_limits(self.bits, self.shares, self.channel)

    @property
    def layout(self) -> Arrays:
        """Every array of a sample, with no rows."""
        return self._draw(0, True, slice(0, 0))[1]

    @property
    def row_bytes(self) -> int:
        return sum(array.itemsize * math.prod(array.shape[1:]) for array in self.layout.values())

    @property
    def block_rows(self) -> int:
        return min(BLOCK_ROWS, max(1, BLOCK_VALUES // self.samples))

    def blocks(self, rows: int, seed: int = 0, traces: bool = True) -> Iterator[tuple[slice, Arrays]]:
        """The rows of `sample(rows, seed)` in order, a few megabytes at a time, with or without traces."""
        rows, seed, size = whole("rows", rows, 1), whole("seed", seed, 0), self.block_rows
        spans = (slice(start, min(start + size, rows)) for start in range(0, rows, size))
        draw = functools.partial(self._draw, seed, traces)
        return map(draw, spans) if rows <= size else ordered_map(draw, spans, local=True)

    def _draw(self, seed: int, traces: bool, span: slice) -> tuple[slice, Arrays]:
        index = span.start // self.block_rows
        streams = (
            np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(index, part)))
            for part in itertools.count()
        )
        values, states, noise = itertools.islice(streams, 3)
        shares = values.integers(1 << self.bits, size=(span.stop - span.start, self.shares), dtype=np.uint16)
        shares = shares.astype(np.uint8 if self.bits <= 8 else np.uint16)
        fields = self._aes_fields(states, shares) if self.aes else {}
        secret = np.bitwise_xor.reduce(shares, axis=1)
        labels = np.bitwise_count(secret) if self.label == "hw" else secret
        if self.shuffled:
            fields["order"] = next(streams).random((len(shares), SLOTS)).argsort(axis=1).astype(np.uint8)
        block = (
            {"traces": self._leak(self._levels(shares, fields, streams), noise, streams)} if traces else {}
        )
        return span, block | {"labels": labels, "secret": secret, "shares": shares} | fields

    def _levels(
        self, shares: np.ndarray, fields: Arrays, streams: Iterator[np.random.Generator]
    ) -> np.ndarray:
        """Rows x leaking samples. The other values of a shuffle have masks of their own, which are not recorded."""
        if self.shuffled:
            every = next(streams).integers(1 << self.bits, size=(len(shares), SLOTS, self.shares))
            if self.aes:
                every[..., 0] ^= SBOX[fields["plaintext"] ^ fields["key"]] ^ np.bitwise_xor.reduce(
                    every, axis=2
                )
            every[:, self.byte] = shares
            shares = every
        weights = np.bitwise_count(shares)
        weights = weights.sum(axis=-1, keepdims=True) if self.summed else weights
        return shuffled_levels(weights, fields["order"], self.bits) if self.shuffled else weights

    def _leak(
        self, levels: np.ndarray, noise: np.random.Generator, streams: Iterator[np.random.Generator]
    ) -> np.ndarray:
        channel, timing = self.channel, self._timing
        traces = noise.standard_normal((len(levels), timing.work), np.float32)
        traces *= np.float32(channel.sigma)
        resting = np.full(timing.work, channel.top / 2, np.float32)
        if self.snr:
            resting[timing.leaking] = 0
            traces[:, timing.leaking] += levels
        traces += resting
        return channel.convert(
            timing.stretched(traces, channel, streams) if self.jitter or self.delays else traces
        )

    def _aes_fields(self, random: np.random.Generator, shares: np.ndarray) -> Arrays:
        """Draw plaintexts and keys, and change the first share so that all XOR to the S-box output."""
        plaintext, key = np.hsplit(random.integers(256, size=(len(shares), 32), dtype=np.uint8), 2)
        if isinstance(self.key, bytes):
            key = np.broadcast_to(np.frombuffer(self.key, np.uint8), key.shape)
        masks = shares[:, 1:]
        shares[:, 0] = SBOX[plaintext[:, self.byte] ^ key[:, self.byte]] ^ np.bitwise_xor.reduce(
            masks, axis=1
        )
        return {"plaintext": plaintext, "key": key} | ({"masks": masks} if self.shares > 1 else {})


_mutual_information = functools.lru_cache(maxsize=256)(exact.mutual_information)


def _key_bytes(key: Any) -> bytes:
    try:
        parsed = bytes.fromhex(key.lower().removeprefix("0x")) if isinstance(key, str) else bytes(list(key))
    except (TypeError, ValueError):
        parsed = b""
    if len(parsed) != 16:
        raise DataError("The key must be 16 bytes, or 32 hex digits.")
    return parsed
