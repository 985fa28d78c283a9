"""What attacks on several parts leave of the whole key."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from infobound.data.targets.ciphers.registry import key_sizes
from infobound.data.targets.evaluation import Fields
from infobound.leakage.attacks.bracket import bracket
from infobound.leakage.attacks.success import Needed
from infobound.results.views import Column, LineChart, Series, Table
from infobound.runtime.parallel import ordered_map

ACCURACY = 1.0  # Bits. Attacks differ among themselves by several.
ENUMERABLE_BITS = 32
CLEAR_BITS = 10  # Luck gains so many on a guess once in 1,024 times.
TABLE_ROWS = 12


@dataclass(frozen=True, eq=False)
class FullKey:
    """The attacked `parts` as one key of so many `bits`, after each of `counts` traces.

    log2_rank: the median over the `attacks`. 0 is first.
    log2_rank_bracket: 2 x counts. It is proven that the median of these attacks lies between the two.
    log2_rank_band: 2 x counts, the 5% and 95% quantiles over the attacks.
    success_rate: the share of attacks in which every part is first at once.
    traces_measured, traces_range: from how many traces on that share was reached, if it was; and a 95% range.
    repeatable: that count is at most an eighth of the attack traces, and no part is first by luck alone.
    key_bits: the size of the cipher's key, where the data shows it.
    """

    parts: tuple[str, ...]
    bits: float
    counts: np.ndarray
    attacks: np.ndarray
    log2_rank: np.ndarray
    log2_rank_bracket: np.ndarray
    log2_rank_band: np.ndarray
    success_rate: np.ndarray
    traces_measured: int | None
    traces_range: tuple[int | None, int | None]
    repeatable: bool
    key_bits: int | None = None

    @classmethod
    def of(
        cls,
        parts: dict[str, int],
        counts: np.ndarray,
        brackets: np.ndarray,
        rates: np.ndarray,
        needed: Needed,
        key_bits: int | None,
    ) -> "FullKey":
        """`parts` gives each one's guesses. `brackets` is attacks x counts x 2, and NaN where an attack ended."""
        middles = np.log2(1 + np.exp2(brackets[..., 0] - brackets[..., 1])) + brackets[..., 1] - 1
        return cls(
            parts=tuple(parts),
            bits=sum(map(math.log2, parts.values())),
            counts=counts,
            attacks=np.isfinite(middles).sum(axis=0),
            log2_rank=np.nanmedian(middles, axis=0),
            log2_rank_bracket=np.nanmedian(brackets, axis=0).T,
            log2_rank_band=np.nanquantile(middles, [0.05, 0.95], axis=0),
            success_rate=rates,
            traces_measured=needed.traces,
            traces_range=(needed.low, needed.high),
            repeatable=needed.repeatable,
            key_bits=key_bits,
        )

    @property
    def what(self) -> str:
        return "the key" if self.key_bits is not None and self.bits >= self.key_bits else self.name

    @property
    def name(self) -> str:
        if self.key_bits is not None and self.bits < self.key_bits:
            left = self.key_bits - self.bits
            return f"the {self.bits:.4g}-bit part of the key that was attacked ({left:.4g} bits remain)"
        if self.key_bits is None and self.bits == 128:
            return "the 128-bit round key of these 16 parts (all of the key only if that has 128 bits)"
        return f"the {self.bits:.4g}-bit key of these {len(self.parts)} parts"

    @property
    def clearly_first(self) -> bool:
        """Whether it comes first, among too many keys for that to be luck."""
        return self.traces_measured is not None and self.bits >= CLEAR_BITS

    @property
    def searchable(self) -> int | None:
        """The position among the counts from which on the rank is within reach of a search, and far from a guess's."""
        highs = np.maximum.accumulate(self.log2_rank_bracket[1, ::-1])[::-1]
        within = np.flatnonzero(highs <= min(ENUMERABLE_BITS, self.bits - CLEAR_BITS))
        return int(within[0]) if len(within) else None

    def remaining(self) -> str:
        """In words, from when on the rest could be searched; or else what the longest attack leaves."""
        at, highs = -1 if self.searchable is None else self.searchable, self.log2_rank_bracket[1]
        rank = "a median rank" if self.attacks[at] > 1 else "a rank"
        if self.searchable is not None:
            left = f"at most 2^{math.ceil(highs[at])}, which can be searched"
            return f"After {self.counts[at]:,} traces it has {rank} of {left}."
        return f"After {self.counts[at]:,} traces it has {rank} of 2^{self.log2_rank[at]:.0f}."

    def table(self) -> Table:
        columns = [Column("Traces"), Column("Attacks"), Column("Median log2 rank", 1)]
        columns += [
            Column("Proven at least", 1, "lower"),
            Column("At most", 1, "upper"),
            Column("Success rate", 2),
        ]
        unfinished = np.flatnonzero(self.success_rate < 1)
        shown = np.arange(min(len(self.counts), unfinished.max(initial=0) + 2))[-TABLE_ROWS:]
        values = (
            self.counts,
            self.attacks,
            self.log2_rank,
            *self.log2_rank_bracket,
            self.success_rate.round(3),
        )
        return Table(
            "The full key", columns, list(zip(*(each[shown].tolist() for each in values), strict=True))
        )

    def chart(self) -> LineChart:
        series = Series("median", self.counts, self.log2_rank, *self.log2_rank_band)
        return LineChart(
            "Rank of the full key (band: 90% of attacks)", "Attack traces", "log2 rank", [series], True
        )


def key_bits(fields: Fields) -> int | None:
    keys = fields.get("key")
    return None if keys is None or keys[0].size not in key_sizes() else 8 * keys[0].size


def rank_brackets(leads: Sequence[np.ndarray]) -> np.ndarray:
    """Attacks x counts x 2, from each part's attacks x counts x guesses of leads over the true guess."""
    ends = np.array([0, *itertools.accumulate(part.shape[-1] for part in leads)])

    def of_attack(attack: int) -> list[tuple[float, float]]:
        rows = np.hstack([part[attack] for part in leads], dtype=np.float64)
        return [bracket(row, ends, ACCURACY) for row in rows]

    return np.array(list(ordered_map(of_attack, range(len(leads[0])), local=True)))
