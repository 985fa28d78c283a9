"""The public face of the simulated device."""

from dataclasses import dataclass

from infobound.leakage.simulation.device import Device
from infobound.leakage.simulation.files import SimulatedFile, write_simulation
from infobound.runtime.output import PathLike


@dataclass(frozen=True)
class Simulation(Device):
    """A device that leaks the Hamming weights of the Boolean shares of a uniform secret, in Gaussian noise.

    bits: the width of the secret.
    shares: how many shares XOR to it; 1 is no masking.
    snr: the variance of one share's weight (bits / 4) over that of the noise. At 0 nothing leaks.
    summed: all weights add up in one sample, instead of one sample for each share.
    noise_samples: further samples that hold only noise. The leaking ones are spread evenly among them.
    quantise: the resolution in bits of a converter that spans the signal and 3 noise deviations each side.
    aes: the secret is sbox(plaintext[byte] ^ key[byte]), for random plaintexts.
    byte: which of the 16 it is.
    key: 16 bytes or their hex text, which implies `aes`. Without it every trace has its own random key.
    label: "value" for the secret, or "hw" for its Hamming weight. The MI is the same.
    jitter: the chance that a clock cycle of four samples lasts one sample longer.
    delays: up to so many idle samples come ahead of each leaking one. With jitter or delays, the noise samples have a
        shape that all traces share, by which they can be aligned.
    shuffled: the secret is one of 16 values, with AES the state's bytes, whose order is random. Each slot also leaks
        the four bits of its index.

    >>> device = ib.Simulation(bits=4, shares=2, snr=10)
    >>> round(device.mutual_information(), 4), device.sample(1000).x.shape
    (0.7002, (1000, 2))
    """

    def write(self, path: PathLike, rows: int, seed: int = 0) -> SimulatedFile:
        """Stream the rows of `sample(rows, seed)` to an .h5 or .npz file, and report their MI.

        The file holds `traces`, `labels`, and the fields `secret` and `shares`; with AES also `plaintext`, `key` and
        `masks`. Under one seed, a shorter run is the start of a longer one.
        """
        return write_simulation(self, path, rows, seed)
