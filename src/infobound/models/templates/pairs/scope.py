"""How much of a capture the search for products covers."""

from typing import NamedTuple

from infobound.statistics.blocks import block_lengths, spelled_lengths

STRONG = 0.25  # Of the entropy. Below this much first-order leakage, a mask may be hiding more.
LEAST_ROWS, MOST_ROWS = 200, 200_000
MAX_SAMPLES, MAX_BLOCKS = 6000, 2048  # All pairs of so many are searched.
LOUDEST = 512  # Of more, those of so many.
SHORTLIST = 32  # For triples, and for pairs that do not follow the weight.
OPERATIONS, VALUES, SHORTLIST_PRODUCTS = 1e11, 1 << 25, 1 << 23


class Level(NamedTuple):
    """Of the `blocks` of one `length`, the loudest so many are `kept`, and read in so many `rows`."""

    length: int
    blocks: int
    kept: int
    rows: int

    @property
    def shortlist(self) -> int:
        return min(self.kept, SHORTLIST)

    @property
    def shortlist_rows(self) -> int:
        return min(self.rows, 2 * SHORTLIST_PRODUCTS // (self.shortlist * (self.shortlist + 1)))


def levels(rows: int, samples: int) -> list[Level]:
    """Single samples, and then ever longer blocks. Those share their rows, and half as much memory."""
    lengths = block_lengths(samples)
    counts = [-(-samples // length) for length in lengths]
    kept = [
        count if count <= (MAX_SAMPLES if length == 1 else MAX_BLOCKS) else LOUDEST
        for length, count in zip(lengths, counts, strict=True)
    ]
    single = int(min(rows, MOST_ROWS, OPERATIONS // kept[0] ** 2, VALUES // kept[0]))
    blocked = min(rows, MOST_ROWS, VALUES // max(1, 2 * sum(kept[1:])))
    return list(map(Level, lengths, counts, kept, [single] + [blocked] * len(lengths)))


def searched(rows: int, samples: int) -> str:
    """In words."""
    single, *blocks = levels(rows, samples)
    which = "these" if single.kept == samples else f"the {single.kept} loudest of these"
    text = f"the pairs of {which} {samples:,} samples, searched on {single.rows:,} traces"
    if blocks:
        lengths = spelled_lengths(each.length for each in blocks)
        text += f"; in the pairs of means over {lengths} samples, on {blocks[0].rows:,}"
    among = "" if samples <= SHORTLIST else f" of the {SHORTLIST} loudest"
    return f"{text}; or in the triples{among}, on {single.shortlist_rows:,}"


def unseen(rows: int, samples: int) -> list[str]:
    """What it leaves out, as phrases."""
    each = levels(rows, samples)
    phrases = ["masked leakage of the fourth order or above"]
    if samples > SHORTLIST:
        phrases.append(
            f"triples beyond the {SHORTLIST} loudest samples, and pairs there that do not follow the Hamming weight"
        )
    if each[0].kept < samples:
        whole = next(level.length for level in each if level.kept == level.blocks)
        phrases.append(f"pairs beyond the {LOUDEST} loudest that do not show in means over {whole:,} samples")
    if (fewest := each[0].shortlist_rows) < rows:
        kind = "pairs or triples" if each[0].rows < rows else "triples"
        phrases.append(f"{kind} too weak to show in {fewest:,} traces")
    return phrases
