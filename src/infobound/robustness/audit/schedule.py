"""Which points each attack is spent on, and what becomes of an attack that fails."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from infobound.robustness.audit.attacks.rivals import Pool
from infobound.robustness.audit.effort import GRADIENT_ATTACKS, Effort
from infobound.robustness.audit.worst_case import WorstCase
from infobound.robustness.threats.budgets import format_budget
from infobound.runtime.parallel import spans
from infobound.runtime.progress import track

Attack = Callable[[np.ndarray], None]  # Offers its inputs for the points at these positions.

FEWEST_PROBED, PROBED_SHARE = 16, 0.05
CLEAR_GAIN = 0.05  # Of what the earlier attacks did to a point's odds.
WIDESPREAD = 0.25


class Schedule:
    """The attacks at one budget. `searched` counts the points that each ran on; `failed` holds their errors.

    tighten: proves what labels it can, and is called before the attacks that only seek errors.
    """

    def __init__(self, worst: WorstCase, pool: Pool, effort: Effort) -> None:
        self.worst, self.pool, self.effort = worst, pool, effort
        self.searched: Counter[str] = Counter()
        self.failed: dict[str, str] = {}
        self.tighten: Callable[[], None] = lambda: None
        self._tried: dict[str, set[int]] = {}
        self._sighted = [*GRADIENT_ATTACKS, "exact"]

    @contextmanager
    def attempt(self, name: str, points: int = 0) -> Iterator[None]:
        """Whatever goes wrong in one attack, the findings of all stay valid: each was checked when it was offered."""
        try:
            yield
            self.searched[name] += points
        except Exception as error:
            first_line = next(iter(str(error).splitlines()), "")
            self.failed.setdefault(name, f"{type(error).__name__}: {first_line}")

    def run(self, name: str, attack: Attack, chosen: np.ndarray) -> None:
        blocks = spans(len(chosen), self.effort.batch_size)
        for block in track(blocks, f"{name} at {format_budget(self.worst.threat.epsilon)}", len(blocks)):
            tried = self._tried.setdefault(name, set())
            with self.attempt(name, len(set(chosen[block].tolist()) - tried)):
                attack(chosen[block])
                tried.update(chosen[block].tolist())

    def while_it_pays(
        self,
        name: str,
        attack: Attack,
        eligible: np.ndarray,
        share: float = PROBED_SHARE,
        trial: Attack | None = None,
    ) -> None:
        """Try a costly attack on the likeliest points, and go on to ever more of them while it finds something.

        trial: a short form of the attack, which has to find something first.
        Where the earlier attacks were `blind`, they say nothing of which points are likely, so it takes them all.
        """
        waiting = self._likeliest(np.flatnonzero(eligible))
        size = max(FEWEST_PROBED, round(share * len(waiting)))
        if self.effort.thorough or self.blind:
            size = len(waiting)
        elif trial and not self._finds(name, trial, waiting[:size]).any():
            return
        while len(waiting) and name not in self.failed:
            found, waiting = self._finds(name, attack, waiting[:size]), waiting[size:]
            if not found.any():
                return
            size = len(waiting) if found.mean() >= WIDESPREAD else 2 * size

    def _finds(self, name: str, attack: Attack, chosen: np.ndarray) -> np.ndarray:
        """Run the attack, and tell at which points it changed the label or clearly raised the odds."""
        worst = self.worst
        before, was_wrong = worst.odds[chosen], worst.wrong[chosen]
        self.run(name, attack, chosen)
        with np.errstate(invalid="ignore"):
            earlier = np.nan_to_num(before - worst.clean_odds[chosen], posinf=0)
            gained = worst.odds[chosen] - before > CLEAR_GAIN * earlier + 1e-3
        return gained | (worst.wrong[chosen] != was_wrong)

    def _likeliest(self, points: np.ndarray) -> np.ndarray:
        """Standing points first: two of those nearest to falling for each that the attacks have moved least.

        Points of the second kind are where a gradient may be masked.
        """
        worst = self.worst
        with np.errstate(invalid="ignore"):
            moved = np.nan_to_num(worst.odds[points] - worst.clean_odds[points])
        fallen = ~worst.standing[points]
        near, unmoved = (np.lexsort((values, fallen)).argsort() for values in (-worst.leads[points], moved))
        return points[np.lexsort((np.minimum(near, 2 * unmoved + 0.5), fallen))]

    def trust(self, name: str) -> None:
        """This attack knows the model, so where it did not beat the first moves, those were as good."""
        if name not in self.failed:
            self._sighted += [name, "clean", "rival", "certificate"]

    @property
    def blind(self) -> bool:
        """Whether attacks that know the model's slope have missed the worst loss at many of the open points."""
        finders = self.worst.found_by[~self.worst.settled]
        return bool(len(finders)) and np.isin(finders, self._sighted).mean() < 1 - WIDESPREAD
