"""The one list of ciphers, and their parts by name."""

from collections.abc import Callable, Sequence

import numpy as np

from infobound.data.targets.ciphers.aes import AES
from infobound.data.targets.ciphers.ascon import ASCON
from infobound.data.targets.ciphers.des import DES
from infobound.data.targets.ciphers.present import PRESENT
from infobound.data.targets.ciphers.words import WORDS

CIPHERS = [AES, DES, PRESENT, ASCON, WORDS]


def tables() -> dict[str, np.ndarray]:
    return {name: table for cipher in CIPHERS for name, table in cipher.tables.items()}


def permutations() -> dict[str, Sequence[int]]:
    return {name: order for cipher in CIPHERS for name, order in cipher.permutations.items()}


def schedules() -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    return {name: schedule for cipher in CIPHERS for name, schedule in cipher.schedules.items()}


def layouts() -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    return {name: layout for cipher in CIPHERS for name, layout in cipher.layouts.items()}


def layers() -> dict[str, Sequence[str]]:
    return {name: boxes for cipher in CIPHERS for name, boxes in cipher.layers.items()}


def key_sizes() -> set[int]:
    return {size for cipher in CIPHERS for size in cipher.key_sizes}
