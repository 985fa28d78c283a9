"""Undoing jitter and delays: each trace takes, sample by sample, the lags at which it follows a reference best.

Costs are twice minus a log-likelihood. The reference, the cost of each change of lag and the band of lags are all
learnt from some traces, with no labels and no clean capture.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from infobound.data.alignment.paths import LANES, fill_costs, side_by_side, trace_back
from infobound.runtime.parallel import ordered_map, spans

MAX_REACH = 512
SEGMENT, AHEAD = 1024, 192  # A path is settled a segment at a time, so its lag may build up without limit.
REFINEMENTS, FIRST_VALUES = 5, 1 << 20
# On measured traces with jitter, pauses and added noise, halving or doubling any of these moved the PI by under 3%.
PRICES = np.array(
    [0.5, 10, 25], np.float32
)  # Each step of a rise, a sample that is lacking, the worst match.
FIRST_COST = (
    4.0  # Of a change of lag, and of a mismatch as large as the traces' spread, before those are learnt.
)
FIRST_SLOPE = 0.1  # Of each step of the lag that a trace starts with.
PRIOR_ROWS = 30


@dataclass(frozen=True, eq=False)
class Warp:
    """The reference's `shape` in units of `scale`, and each sample's inverse variance as its `weights`.

    origin: what the shape is taken about, or None for each trace's own mean.
    tolls: samples x what a rise and a fall of the lag cost there. band: how far it may move within a segment.
    usual_costs: what most paths stay under, in each segment.
    """

    shape: np.ndarray
    weights: np.ndarray
    tolls: np.ndarray
    origin: float | None
    scale: float
    band: range
    usual_costs: np.ndarray = field(default_factory=lambda: np.array([np.inf]))

    def _origins(self, rows: np.ndarray) -> np.ndarray:
        return rows.mean(axis=1, dtype=np.float64) if self.origin is None else np.full(len(rows), self.origin)

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # It is for the job to refuse values that are not finite.
            return ((rows - self._origins(rows)[:, None]) / self.scale).astype(np.float32)

    def lags(self, rows: np.ndarray) -> np.ndarray:
        """Rows x samples. Sample t of the reference lies at t + its lag.

        One trace out of line can outweigh the noise of all others, so those that fit badly try a wider band.
        """
        (lags, totals), band = self._paths(rows, self.band), self.band
        wider = range(max(band.start - len(band), -MAX_REACH), min(band.stop + len(band), MAX_REACH + 1))
        if len(again := np.flatnonzero((totals > self.usual_costs[: totals.shape[1]]).any(axis=1))):
            lags[again] = self._paths(rows[again], wider)[0]
        return lags

    def _paths(self, rows: np.ndarray, band: range) -> tuple[np.ndarray, np.ndarray]:
        """The lags, and rows x segments of their costs."""
        width = min(rows.shape[1], len(self.shape))
        starts = range(0, max(1, width - AHEAD), SEGMENT)
        totals = np.empty((len(rows), len(starts)), np.float32)
        longest, lags = min(width, SEGMENT + AHEAD), np.empty(rows.shape, np.int32)
        moves = np.empty((longest, len(band) * LANES), np.uint8)
        values = np.zeros((longest + len(band), LANES), np.float32)
        away = np.repeat(np.abs(np.array(band, np.float32)), LANES)
        for some in spans(len(rows), LANES):
            centred = self._centred(rows[some])
            lag = np.zeros(len(centred), np.int32)
            for segment, start in enumerate(starts):
                span = slice(start, min(width, start + longest))
                path = np.empty((len(lag), span.stop - start), np.int32)
                costs = away * np.float32(PRICES[2] if start else FIRST_SLOPE)
                side_by_side(centred, lag + (start + band.start), values)
                fill_costs(
                    values.ravel(),
                    self.shape[span],
                    self.weights[span],
                    self.tolls[span],
                    PRICES,
                    costs,
                    moves,
                )
                trace_back(moves, costs.reshape(-1, LANES).argmin(axis=0), path)
                totals[some, segment] = costs.reshape(-1, LANES).min(axis=0)[: len(lag)]
                lags[some, span] = path + (lag + band.start)[:, None]
                lag = lags[some, min(start + SEGMENT, span.stop) - 1].copy()
        lags[:, width:] = lags[:, width - 1 : width]
        return lags, totals

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """The rows in line. Where one has no sample left, it gets the reference's."""
        moved, outside = _moved(rows, self.lags(rows))
        usual = self.scale * self.shape.take(outside[1], mode="clip") + self._origins(rows)[outside[0]]
        if rows.dtype.kind in "iu":
            usual = np.clip(np.round(usual), np.iinfo(rows.dtype).min, np.iinfo(rows.dtype).max)
        moved[outside] = usual
        return moved

    @classmethod
    def fitted(cls, rows: np.ndarray) -> "Warp":
        """To some rows. Their own means are taken off if that fits better, as under a wandering offset."""
        start = rows[:, : 4 * SEGMENT]
        each = [cls._fitted(start, origin) for origin in (float(rows.mean()), None)]
        warp = max(each, key=lambda warp: float(np.median(warp.weights)))
        warp = warp if start.shape == rows.shape else cls._fitted(rows, warp.origin)
        usual = 0.95 ** (1 / max(1, rows.shape[1] // SEGMENT))
        return replace(warp, usual_costs=np.quantile(warp._paths(rows, warp.band)[1], usual, axis=0))

    @classmethod
    def _fitted(cls, rows: np.ndarray, origin: float | None) -> "Warp":
        """The reference starts as a typical row, and becomes the median of the warped ones."""
        width, scale = rows.shape[1], float(rows.std(axis=1).mean()) or 1.0
        first, reach = np.full(width, FIRST_COST, np.float32), min(width // 2, MAX_REACH)
        warp = cls(first, first, np.column_stack([first, first]), origin, scale, range(-reach, reach + 1))
        centred = warp._centred(rows)
        warp = replace(
            warp, shape=centred[np.square(centred - np.median(centred, axis=0)).sum(axis=1).argmin()]
        )
        # The first round tries every lag, so it takes few of long rows.
        for count in max(LANES, FIRST_VALUES // width), *[len(rows)] * (REFINEMENTS - 1):
            blocks = [rows[some] for some in spans(min(count, len(rows)), LANES)]
            lags = np.vstack(list(ordered_map(warp.lags, blocks, local=True)))
            warp = warp._refined(centred[:count], _retimed(lags))
        return warp

    def _refined(self, centred: np.ndarray, lags: np.ndarray) -> "Warp":
        moved, outside = _moved(centred, lags)
        moved[outside] = np.nan
        ordered, seen = np.sort(moved, axis=0), np.isfinite(moved).sum(axis=0)
        shape = np.nan_to_num(ordered[seen // 2, np.arange(len(seen))])
        variances = np.nansum(np.square(moved - shape), axis=0) / np.maximum(seen, 1)
        weights = np.where(seen > 1, 1.5 / np.maximum(variances + np.median(variances), 1e-8), 0)
        steps = np.diff(lags, prepend=lags[:, :1])
        changes = np.column_stack([(steps > 0).sum(axis=0), (steps < 0).sum(axis=0)])
        rates = (changes + PRIOR_ROWS * changes.mean(axis=0) / len(lags) + 0.01) / (len(lags) + PRIOR_ROWS)
        tolls = (1 - 2 * np.log(rates)).astype(np.float32)
        return replace(self, shape=shape, weights=weights.astype(np.float32), tolls=tolls, band=_band(lags))


def _moved(rows: np.ndarray, lags: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The rows at these lags, and the positions at which they have no sample."""
    width = rows.shape[1]
    places = lags + np.arange(width, dtype=np.int32)
    moved = rows.take(places + np.arange(0, rows.size, width)[:, None], mode="clip")
    return moved, np.nonzero((places < 0) | (places >= width))


def _retimed(lags: np.ndarray) -> np.ndarray:
    """The same paths against a reference without what most traces lack, and with what most of them skip."""
    samples = np.arange(lags.shape[1])
    usual = samples + np.median(np.diff(lags, prepend=0), axis=0).astype(np.int32).cumsum()
    old = np.minimum(usual.searchsorted(samples), samples[-1])
    return lags[:, old] + (old - usual[old]).astype(np.int32)


def _band(lags: np.ndarray) -> range:
    """What nearly all paths keep to within each segment, with room for those that were not seen."""
    moves = [
        lags[:, at : at + SEGMENT + AHEAD] - (lags[:, at - 1 : at] if at else 0)
        for at in range(0, max(1, lags.shape[1] - AHEAD), SEGMENT)
    ]
    low = min(0, *(np.quantile(each.min(axis=1), 0.02) for each in moves))
    high = max(0, *(np.quantile(each.max(axis=1), 0.98) for each in moves))
    spare = (high - low) / 8 + 4
    return range(int(max(low - spare, -MAX_REACH)), int(min(high + spare, MAX_REACH)) + 1)
