"""A square matrix of bits that stores only its non-zero 64-bit words.

A dense graph takes 1.5 bits a pair and a sparse one at most 12 bytes an edge, so one form serves both.
"""

from typing import NamedTuple

import numpy as np

from infobound.runtime.jit import count_bits, jit, lowest_bit

ONE = np.uint64(1)
THINNING = 3


class BitRows(NamedTuple):
    """Row u holds `words[starts[u]:starts[u + 1]]`. Bit b of a word in slot s is column 64 s + b.

    Slots increase along a row.
    """

    starts: np.ndarray
    slots: np.ndarray
    words: np.ndarray

    @property
    def size(self) -> int:
        return len(self.starts) - 1

    def counts(self) -> np.ndarray:
        """The number of set bits in each row."""
        return self.margins()[0]

    def margins(self) -> tuple[np.ndarray, np.ndarray]:
        """The number of set bits in each row, and the columns that have any."""
        counts, occupied = _count_rows(self)
        return counts, np.flatnonzero(np.unpackbits(occupied.view(np.uint8), bitorder="little"))

    def columns(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The set columns of these rows, in order: where each row starts, and the columns."""
        return _list_columns(self, np.asarray(rows, np.int64))

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "BitRows":
        """A copy that keeps only these rows and columns, with their numbers unchanged."""
        kept, mask = np.zeros(self.size, np.bool_), np.zeros(-(-self.size // 64) * 64, np.bool_)
        kept[rows] = mask[columns] = True
        room = int(np.diff(self.starts)[kept].sum()) + 1
        copy = _empty(self.size, room)
        _restrict(self, kept, np.packbits(mask, bitorder="little").view(np.uint64), copy)
        return _trimmed(copy)

    def union(self, other: "BitRows") -> "BitRows":
        merged = _empty(self.size, len(self.words) + len(other.words))
        _merge(self, other, merged)
        return _trimmed(merged)

    def transposed(self) -> "BitRows":
        starts = np.zeros(self.size + 1, np.int64)
        _transpose(self, starts[1:], np.empty(0, np.int32), np.empty(0, np.uint64))
        np.cumsum(starts, out=starts)
        _, slots, words = _empty(0, starts[-1])
        _transpose(self, starts[:-1].copy(), slots, words)
        return BitRows(starts, slots, words)


def _empty(size: int, room: int) -> BitRows:
    return BitRows(np.zeros(size + 1, np.int64), np.empty(room, np.int32), np.empty(room, np.uint64))


def _trimmed(rows: BitRows) -> BitRows:
    return BitRows(rows.starts, rows.slots[: rows.starts[-1]], rows.words[: rows.starts[-1]])


class RowCollector:
    """Builds a matrix of at most about `room` words, from dense bands of `total` words whose rows increase.

    Each band has its share of the room that is left. One that needs more keeps only a part, since whoever
    uses the matrix must then search for what is missing anyway, and works faster on a thin one.
    """

    def __init__(self, size: int, total: int, room: int) -> None:
        self.bits = 0
        self.partial: list[int] = []  # The rows that lost words.
        self._rows = _empty(size, min(total, room + size))  # Pages that are never written take no memory.
        self._room, self._words_left, self._end = room, total, 0

    def add(self, rows: np.ndarray, dense: np.ndarray, first_slot: int) -> None:
        lengths, bits = _measure_band(dense)
        kept, share = lengths, self._room * dense.size // self._words_left
        if lengths.sum() > share:
            ascending = np.sort(lengths)
            levels = (share // THINNING - np.cumsum(ascending) + ascending) // np.arange(len(rows), 0, -1)
            kept = np.minimum(lengths, max(1, levels.max()))
            self.partial += rows[kept < lengths].tolist()
        self._rows.starts[rows + 1] = kept
        _fill_band(dense, first_slot, rows, lengths, self._rows, self._end)
        self._end += int(kept.sum())
        self._room -= min(share, int(lengths.sum()))
        self._words_left -= dense.size
        self.bits += bits

    def finish(self) -> BitRows:
        return _trimmed(self._rows._replace(starts=np.cumsum(self._rows.starts)))


def from_pairs(size: int, rows: np.ndarray, columns: np.ndarray) -> BitRows:
    """The matrix with these bits set. Pairs may repeat."""
    width = -(-size // 64)
    keys = np.sort(rows.astype(np.int64) * (width * 64) + columns)
    heads = np.flatnonzero(np.diff(keys >> 6, prepend=-1))
    words = np.bitwise_or.reduceat(ONE << (keys & 63).astype(np.uint64), heads)
    owners, slots = np.divmod(keys[heads] >> 6, width)
    return BitRows(np.searchsorted(owners, np.arange(size + 1)), slots.astype(np.int32), words)


@jit
def _measure_band(dense: np.ndarray) -> tuple[np.ndarray, int]:
    lengths, bits = np.empty(len(dense), np.int64), 0
    for row in range(len(dense)):
        length = 0
        for slot in range(dense.shape[1]):
            length += dense[row, slot] != 0
            bits += count_bits(dense[row, slot])
        lengths[row] = length
    return lengths, bits


@jit
def _fill_band(
    dense: np.ndarray, first_slot: int, rows: np.ndarray, lengths: np.ndarray, out: BitRows, end: int
) -> None:
    """Write from `end` on. `out.starts` is not summed yet, and says how many words each row keeps."""
    counts, slots, words = out
    for row in range(len(dense)):
        kept = counts[rows[row] + 1]
        stop, slot = end + kept, 0
        # Each row starts its spread elsewhere, so that every column keeps some of its bits.
        credit = rows[row] * 2654435761 % max(lengths[row], 1)
        while end < stop:
            slots[end], words[end] = first_slot + slot, dense[row, slot]
            credit += kept * (dense[row, slot] != 0)
            due = credit >= lengths[row]
            credit -= lengths[row] * due
            end += due
            slot += 1


@jit
def _count_rows(matrix: BitRows) -> tuple[np.ndarray, np.ndarray]:
    starts, slots, words = matrix
    counts, occupied = np.empty(len(starts) - 1, np.int64), np.zeros(len(starts) // 64 + 1, np.uint64)
    for row in range(len(counts)):
        total = 0
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += count_bits(words[at])
            occupied[np.uint32(slots[at])] |= words[at]
        counts[row] = total
    return counts, occupied


@jit
def _list_columns(matrix: BitRows, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, slots, words = matrix
    ends = np.zeros(len(rows) + 1, np.int64)
    for place, row in enumerate(rows):
        ends[place + 1] = ends[place]
        for at in range(starts[row], starts[row + 1]):
            ends[place + 1] += count_bits(words[at])
    columns, end = np.empty(ends[-1], np.int32), 0
    for row in rows:
        for at in range(starts[row], starts[row + 1]):
            word = words[at]
            while word:
                columns[end] = slots[at] * 64 + lowest_bit(word)
                word &= word - ONE
                end += 1
    return ends, columns


@jit
def _restrict(matrix: BitRows, kept: np.ndarray, mask: np.ndarray, out: BitRows) -> None:
    (starts, slots, words), (new_starts, new_slots, new_words) = matrix, out
    end = 0
    for row in range(len(kept)):
        if kept[row]:
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                word = words[at] & mask[np.uint32(slots[at])]
                new_slots[np.uint64(end)], new_words[np.uint64(end)] = slots[at], word
                end += word != 0
        new_starts[row + 1] = end


@jit
def _merge(first: BitRows, second: BitRows, out: BitRows) -> None:
    (starts, slots, words), (other_starts, other_slots, other_words) = first, second
    new_starts, new_slots, new_words = out
    end = at = other = 0
    for row in range(1, len(starts)):
        while at < starts[row] or other < other_starts[row]:
            slot = slots[at] if at < starts[row] else 1 << 30
            other_slot = other_slots[other] if other < other_starts[row] else 1 << 30
            new_slots[end], new_words[end] = min(slot, other_slot), 0
            if slot <= other_slot:
                new_words[end] |= words[at]
                at += 1
            if other_slot <= slot:
                new_words[end] |= other_words[other]
                other += 1
            end += 1
        new_starts[row] = end


@jit
def _transpose(matrix: BitRows, ends: np.ndarray, new_slots: np.ndarray, new_words: np.ndarray) -> None:
    """Turn 64 rows at a time into one word a column. Without room for them, only count them in `ends`."""
    starts, slots, words = matrix
    size, fill = len(starts) - 1, len(new_words) > 0
    squares = np.zeros((size // 64 + 1, 64), np.uint64)
    occupied = np.zeros(len(squares), np.uint64)
    for group in range((size + 63) // 64):
        first, last = group * 64, min(size, group * 64 + 64)
        for row in range(first, last):
            for at in range(starts[row], starts[row + 1]):
                occupied[slots[at]] |= words[at]
                if fill:
                    squares[slots[at], row - first] = words[at]
        for at in range(starts[first], starts[last]):
            slot = slots[at]
            columns, occupied[slot] = occupied[slot], 0
            if fill and columns:
                _transpose_square(squares[slot])
            while columns:
                bit = lowest_bit(columns)
                columns &= columns - ONE
                column = slot * 64 + bit
                if fill:
                    new_slots[ends[column]], new_words[ends[column]] = group, squares[slot, bit]
                    squares[slot, bit] = 0
                ends[column] += 1


@jit
def _transpose_square(square: np.ndarray) -> None:
    """Swap the off-diagonal halves of a 64 x 64 square of bits, then those of its quarters, and so on."""
    half, mask = 32, np.uint64(0xFFFFFFFF)
    while half:
        for base in range(0, 64, 2 * half):
            for row in range(base, base + half):
                swapped = ((square[row] >> np.uint64(half)) ^ square[row + half]) & mask
                square[row] ^= swapped << np.uint64(half)
                square[row + half] ^= swapped
        half >>= 1
        mask ^= mask << np.uint64(half)
