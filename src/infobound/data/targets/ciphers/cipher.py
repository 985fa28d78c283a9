"""What a target can use of a cipher."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Cipher:
    """Each part goes by the name of the function that a target calls, which no other cipher may use.

    tables: S-boxes. A key part that is XORed into one has as many guesses as the table has entries.
    permutations: of a block's words. Position i takes the word from `permutation[i]`.
    schedules: from keys x bytes to keys x rounds x words. A key of the wrong size raises `DataError`.
    key_sizes: in bytes. A field that is one such vector is taken for a constant.
    layouts: from rows x bytes of a whole field to rows x words of up to 8 bits.
    layers: for a block whose words each have their own S-box, the names of those.
    """

    tables: Mapping[str, np.ndarray]
    permutations: Mapping[str, Sequence[int]] = field(default_factory=dict)
    schedules: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    key_sizes: tuple[int, ...] = ()
    layouts: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    layers: Mapping[str, Sequence[str]] = field(default_factory=dict)
