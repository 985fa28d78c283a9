"""A search that sees only the model's scores: slopes by finite differences, and then random changes."""

import math

import numpy as np

from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.worst_case import WorstCase, log_odds
from infobound.robustness.certified.max_affine.region import furthest_along
from infobound.runtime.parallel import spans

STRIDES = np.array([1, 0.6, 0.3, 0.1])[:, None]  # Shares of the way to the point that the slope favours most.
RANKS = (16, 16, 16, 64, 64)
RIVAL_ROUNDS = 2
MOST_SWEEPS = 12
CHANGES = 8  # Tried at once for each point, since a call to the model may cost more than its rows.
PATIENCE = 40  # Rounds without a gain. With few features they cost little, and there are five times as many.
FARTHEST_ODDS = 700.0
BLOCK_VALUES = 1 << 21


class ScoreSearch:
    """Climbs the odds against the `chosen` points, from their worst inputs so far, in `queries` queries each."""

    def __init__(self, worst: WorstCase, pool: Pool, chosen: np.ndarray, queries: int) -> None:
        self.worst, self.pool, self.chosen, self.random = worst, pool, chosen, pool.random
        self.threat, self.left = worst.threat, queries
        self.x, self.codes = worst.points.inputs(chosen), worst.codes[chosen]
        self.best, self.odds = worst.worst[chosen], worst.odds[chosen].clip(-FARTHEST_ODDS, FARTHEST_ODDS)
        self.features, self.epsilon = self.x.shape[1], float(worst.threat.epsilon)
        # The Euclidean length of a typical move of the full budget.
        spread = self.epsilon * math.sqrt(self.features) / self.threat.norm.size(np.ones_like(self.x[:1]))[0]
        self.length = max(spread, self.epsilon / 4)

    def run(self) -> None:
        rising = np.flatnonzero(self.odds < FARTHEST_ODDS)
        for _ in range(RIVAL_ROUNDS if len(rising) else 0):
            self._try(
                rising, np.stack([self.pool.rivals(self.codes[rising]) for _ in range(CHANGES)], axis=1)
            )
        for rank in RANKS:
            if 2 * rank < self.features and 4 * rank < self.left:
                self._follow(rising, self._slopes_along(rising, self.pool.components[:rank]))
        keep, cheap = self.left // 3, self.features <= RANKS[-1]
        for sweep in range(MOST_SWEEPS):
            if self.left - self.features < keep or not len(rising):
                break
            # Long differences see across the flat parts of trees and of rounding, and short ones settle.
            gains = self._follow(rising, self._slopes_by_feature(rising, (0.25, 0.03, 1)[sweep % 3]))
            rising = rising[
                (self.worst.standing[self.chosen[rising]] | cheap) & ((gains > 1e-3) | (sweep < 2))
            ]
        idle = np.zeros(len(self.x), int)
        while self.left >= CHANGES:
            patience = self.worst.standing[self.chosen] * PATIENCE * (5 if cheap else 1)
            if not len(rows := np.flatnonzero(idle < patience)):
                break
            idle[rows] = np.where(self._try(rows, self._changed(rows)) > 1e-3, 0, idle[rows] + 1)

    def _ask(self, rows: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For rows x tries x features: the odds of each try, and the logits of all."""
        codes = np.repeat(self.codes[rows], inputs.shape[1])
        logits = self.worst.logits(inputs.reshape(len(codes), -1))
        odds = np.nan_to_num(log_odds(logits, codes), nan=-np.inf).clip(-FARTHEST_ODDS, FARTHEST_ODDS)
        return odds.reshape(len(rows), -1), logits.reshape(*inputs.shape[:2], -1)

    def _try(self, rows: np.ndarray, tries: np.ndarray) -> np.ndarray:
        """Move each row to its best try unless that is worse, and return the gains in the odds."""
        clean = np.repeat(self.x[rows], tries.shape[1], axis=0)
        tries = self.threat.project(clean, tries.reshape(clean.shape)).reshape(tries.shape)
        self.left -= tries.shape[1]
        (odds, logits), each = self._ask(rows, tries), np.arange(len(rows))
        fells = np.zeros(odds.shape, bool)
        if (standing := self.worst.standing[self.chosen[rows]]).any():
            decided = self.worst.decisions(np.concatenate(tries[standing]), np.concatenate(logits[standing]))
            fells[standing] = decided.reshape(-1, tries.shape[1]) != self.codes[rows[standing], None]
        best = np.where(fells, np.inf, odds).argmax(1)
        gains = odds[each, best] - self.odds[rows]
        taken = gains >= 0  # Equal tries let the search drift across a flat part.
        self.best[rows[taken]], self.odds[rows[taken]] = tries[each, best][taken], odds[each, best][taken]
        if (news := (gains > 0) | fells[each, best]).any():
            self.worst.offer("scores", self.chosen[rows[news]], tries[each, best][news])
        return gains

    def _follow(self, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty(0)
        way = furthest_along(slopes, self.x[rows], self.threat) - self.best[rows]
        return self._try(rows, self.best[rows, None] + STRIDES * way[:, None])

    def _blocks(self, rows: np.ndarray, tries: int) -> list[slice]:
        self.left -= tries
        return spans(len(rows), max(1, BLOCK_VALUES // (tries * self.features)))

    def _slopes_along(self, rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Central differences, which the box cuts alike on both sides."""
        moves, slopes = (
            self.length / 4 * np.concatenate([basis, -basis]),
            np.empty((len(rows), self.features)),
        )
        for block in self._blocks(rows, len(moves)):
            odds = self._ask(rows[block], self.threat.clip(self.best[rows[block], None] + moves))[0]
            slopes[block] = (odds[:, : len(basis)] - odds[:, len(basis) :]) @ basis
        return slopes

    def _slopes_by_feature(self, rows: np.ndarray, share: float) -> np.ndarray:
        """One difference for each feature, to a side on which the box has room."""
        low, high = self.threat.bounds
        size, best = share * np.minimum(self.epsilon, (high - low) / 2), self.best[rows]
        steps = size * self.random.choice([-1.0, 1.0], best.shape)
        steps[(best + steps < low) | (best + steps > high)] *= -1
        slopes, each = np.empty_like(best), np.arange(self.features)
        for block in self._blocks(rows, self.features):
            probes = np.repeat(best[block, None], self.features, axis=1)
            probes[:, each, each] += steps[block]
            slopes[block] = (self._ask(rows[block], probes)[0] - self.odds[rows[block], None]) / steps[block]
        return slopes

    def _changed(self, rows: np.ndarray) -> np.ndarray:
        """Each try changes a few features or many: at random, or toward the values of a rival."""
        random, tries = self.random, np.repeat(self.best[rows, None], CHANGES, axis=1)
        for column in range(CHANGES):
            count = int((self.features + 1) ** random.random())
            features = random.permutation(self.features)[:count]
            change = random.choice([-1.0, 1.0], (len(rows), count))
            if column % 2:
                change = (self.pool.rivals(self.codes[rows]) - self.x[rows])[:, features]
            sizes = 2 * self.epsilon * 0.1 ** random.random(len(rows))
            tries[:, column, features] += (
                change * (sizes / self.threat.norm.size(change).clip(1e-300))[:, None]
            )
        return tries
