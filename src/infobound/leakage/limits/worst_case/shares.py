"""The likeliest leak of each share of a secret, which a result keeps for planning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from infobound.data.labels import Target
from infobound.errors import DataError
from infobound.leakage.limits.worst_case.channel import MAX_VALUES
from infobound.leakage.limits.worst_case.leaks import Leak
from infobound.leakage.limits.worst_case.regression import Value, characters
from infobound.models.sharing import sharing_of

DIGITS = 5


@dataclass(frozen=True, eq=False)
class Shares:
    """A device whose shares add up to the `target` modulo `modulus`, or by XOR if that is 0.

    means: for each share, its values x their means in white noise of variance 1.
    diffuse: for each share, the variance of a further leak that is spread over all functions of its value.
    gaussian: whether the noise's tails passed their test.
    """

    target: str
    modulus: int
    means: Sequence[np.ndarray]
    diffuse: Sequence[float]
    gaussian: bool = True

    @classmethod
    def of(
        cls,
        target: Target,
        values: Sequence[Value],
        leaks: Sequence[Leak],
        weighed: bool,
    ) -> "Shares | None":
        """None where the values are no sharing. One value that is `weighed` stands for a word that leaks its weight."""
        size, columns = len(values[0].classes), np.column_stack([value.codes for value in values])
        try:
            modulus = sharing_of(columns, target.values).modulus if values[1:] else 0
        except DataError:
            return None
        if any(not np.array_equal(value.classes, np.arange(size)) for value in values):
            return None
        rows = np.arange(size)
        if weighed and len(values) == 1 and size <= 9 and np.array_equal(values[0].codes, target.values):
            rows = np.bitwise_count(np.arange(1 << size - 1))
        elif not _is_group(size, modulus):
            return None
        diffuse = [float(np.square(leak.unit[rows]).mean(axis=0) @ leak.hidden) for leak in leaks]
        return cls(
            target.name, modulus, [(leak.unit @ leak.shown)[rows].round(DIGITS) for leak in leaks], diffuse
        )

    @classmethod
    def stored(cls, entry: Any) -> "Shares":
        """From the "device" of a result's JSON form."""
        if entry is None:
            raise DataError(
                "This result holds no fitted device. That takes `bounds` or `evaluate` on a computed target of up to "
                "8 bits, unmasked or in shares that no other target has, that was shown to leak and whose noise "
                "passed its tests."
            )
        try:
            means = [np.array(each, float).reshape(len(each), len(each[0])) for each in entry["means"]]
            device = cls(
                str(entry["target"]), int(entry["modulus"]), means, list(map(float, entry["diffuse"]))
            )
            (size,) = {len(each) for each in device.tables()}
            if not _is_group(size, device.modulus) or not all(
                np.isfinite(each).all() for each in device.tables()
            ):
                raise ValueError("its means do not fit")
        except (LookupError, ZeroDivisionError, TypeError, ValueError) as error:
            raise DataError(f"The fitted device of this result is damaged: {error}.") from error
        return replace(device, gaussian=entry.get("gaussian") is True)

    def tables(self) -> list[np.ndarray]:
        """Each share's means, with a sample for each function in which its diffuse leak lies."""
        return [
            np.hstack([own, *[characters(len(own)) * math.sqrt(diffuse / (len(own) - 1))] * bool(diffuse)])
            for own, diffuse in zip(self.means, self.diffuse, strict=True)
        ]


def _is_group(size: int, modulus: int) -> bool:
    return 1 < size <= MAX_VALUES and (size == modulus if modulus else size.bit_count() == 1)
