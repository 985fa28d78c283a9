"""The result of `key_rank`."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from infobound.leakage.attacks.full_key import CLEAR_BITS, FullKey
from infobound.leakage.attacks.recovery import Recovery
from infobound.leakage.attacks.success import SEPARATE, in_words
from infobound.results import Estimate, Result
from infobound.results.result import plain
from infobound.results.views import Column, LineChart, Series, Table, View

MAX_BANDS = 4
ROUGHLY = "in attacks that share too many traces to measure a success rate"


@dataclass(frozen=True, eq=False)
class ByteRank:
    """One model's attack on one key part, after each of `counts` traces. Every figure is an estimate.

    guessing_entropy: the mean rank of the true part, from 1 (first) to `guesses`. Ties share the middle rank.
    rank_band, success_band: the 5% and 95% quantiles of the rank; a 95% interval on the success rate.
    traces_measured, traces_range: from how many traces on the success rate was reached, if it was; and a 95% range
        that allows for the luck of the attack traces. Its upper end is None beyond the longest attack.
    traces_predicted: Fano's bound with PI in place of the MI. A real attack can need fewer.
    same_key: profiling and attack share one key or a few, so the rank is no evidence of key recovery.
    clearly_first: that rate was reached, and the model tells the attack traces' labels better than chance.
    repeatable: that count is also at most an eighth of those traces, since longer attacks share too much luck.
    fits_better, outranked: another value of the part that the key test prefers to the stated one; and whether any is.
    doubt: why the way of capturing allows no claim, if so.
    """

    target: str
    key_byte: str
    guesses: int
    model: str
    samples: np.ndarray
    pi: Estimate
    counts: np.ndarray
    guessing_entropy: np.ndarray
    rank_band: np.ndarray
    success_rate: np.ndarray
    success_band: np.ndarray
    traces_measured: int | None
    traces_range: tuple[int | None, int | None]
    traces_predicted: float | None
    same_key: bool
    clearly_first: bool
    repeatable: bool
    outranked: bool
    fits_better: int | None
    doubt: str | None

    @property
    def recovered(self) -> bool:
        return self.repeatable and not self.same_key and self.doubt is None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KeyRank(Result):
    """`results` has one `ByteRank` for each target and model. `full_key` joins each part's attack of highest PI.

    withheld: its views and its JSON leave out a key that fits better than the stated one.
    summed: the last results, of the model "summed", add up the evidence of several targets on one key part.
    """

    kind = "rank"
    unit = "trace"

    results: tuple[ByteRank, ...]
    full_key: FullKey | None = None
    withheld: bool = False
    summed: bool = False

    def __getitem__(self, index: int) -> ByteRank:
        return self.results[index]

    @property
    def contradicts_key(self) -> bool:
        """Whether the traces single out another key than the stated one."""
        return any(rank.fits_better is not None for rank in self.results)

    def recovery(self) -> Recovery | None:
        if self._objection():
            return None
        key, settings = self.full_key, self.settings
        how = f"in {100 * settings['success']:g}% of {settings['experiments']:,} attacks"
        if key is not None and not any(rank.same_key or rank.doubt for rank in self.results):
            if key.repeatable:
                return Recovery.of_key(key, how)
            if key.clearly_first:
                return Recovery.of_key(key, ROUGHLY)
        ranks = self._quickest()
        if len(first := self._quickest(roughly=True)) > len(ranks):
            ranks, how = first, ROUGHLY
        found = {part: rank.traces_measured or 0 for part, rank in ranks.items()}
        return Recovery.of_parts(found, len({rank.key_byte for rank in self.results}), how)

    def records(self) -> list[dict[str, Any]]:
        names = [field.name for field in fields(ByteRank) if field.name != "guesses"] + ["recovered"]
        shared = {"guarantee": "estimate"} | dict.fromkeys(["fits_better"] * self.withheld)
        return [{name: getattr(rank, name) for name in names} | shared for rank in self.results]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"full_key": plain(self.full_key)}

    def view(self) -> View:
        settings, largest = self.settings, int(self.results[0].counts[-1])
        rate = f"{100 * settings['success']:g}%"
        columns = [
            Column("Key part"),
            Column("Model"),
            Column("PI (bit)", 5),
            Column(f"Traces for {rate}"),
            Column("95% range"),
            Column("Predicted from PI", 1),
            Column(f"Mean rank at {largest:,}", 1),
        ]
        rows = [
            (
                rank.key_byte,
                rank.model,
                rank.pi.value,
                rank.traces_measured,
                rank.traces_measured
                and f"{rank.traces_range[0]:,} to "
                + (f"{rank.traces_range[1]:,}" if rank.traces_range[1] else "?"),
                rank.traces_predicted,
                float(rank.guessing_entropy[-1]),
            )
            for rank in self.results
        ]
        profiled = "" if "predictions" in settings else f"{settings['data']['rows']:,} to profile, "
        facts = [
            ("Traces", f"{profiled}{settings['test']['rows']:,} to attack"),
            ("Attacks", f"{settings['experiments']:,}, each on a random order of the attack traces"),
            ("Prior", settings["prior"]),
        ]
        charts = [
            LineChart(
                "Guessing entropy (band: 90% of attacks)",
                "Attack traces",
                "Mean rank",
                self._series("guessing_entropy", "rank_band"),
                True,
                True,
            ),
            LineChart(
                "Success rate (band: 95% interval)",
                "Attack traces",
                "Share ranked first",
                self._series("success_rate", "success_band"),
                True,
            ),
        ]
        return View(
            "Key rank",
            self._conclusion(rate, largest),
            facts,
            (),
            [
                Table("Attacks (estimates)", columns, rows),
                *([self.full_key.table()] if self.full_key else []),
            ],
            [*([self.full_key.chart()] if self.full_key else []), *charts],
        )

    def _series(self, curve: str, band: str) -> list[Series]:
        banded = len(self.results) <= MAX_BANDS
        return [
            Series(
                f"{rank.key_byte}, {rank.model}",
                rank.counts,
                getattr(rank, curve),
                *(getattr(rank, band) if banded else ()),
            )
            for rank in self.results
        ]

    def _conclusion(self, rate: str, largest: int) -> str:
        if objection := self._objection():
            return objection
        shared = list(dict.fromkeys(rank.key_byte for rank in self.results if rank.same_key))
        if self.full_key is None or shared or any(rank.doubt for rank in self.results):
            caveat = f" Not counted, for being the same in profiling and attack: {', '.join(shared)}."
            return self._on_parts(rate, largest) + caveat * bool(shared)
        key, parts = self.full_key, self._on_parts(rate, largest)
        name = key.name[0].upper() + key.name[1:]
        if key.repeatable:
            needed = in_words(key.traces_measured, key.traces_range)
            return f"{name} is recovered in {rate} of attacks from {needed}. {key.remaining()}"
        if key.clearly_first and key.traces_measured:
            return (
                f"{name} is recovered. It ranks first from about {key.traces_measured:,} traces, but to measure "
                f"a success rate there takes at least {SEPARATE * key.traces_measured:,} independent attack "
                f"traces. {key.remaining()}"
            )
        if key.searchable is not None:
            return f"{name} is within reach of a search, though not first. {key.remaining()} {self._tally()}"
        if key.log2_rank_bracket[1, -1] <= key.bits - CLEAR_BITS:
            return f"{name} is narrowed down, but not found. {key.remaining()} {self._tally()}"
        return f"{parts} Of {key.name}, {largest:,} traces leave a median rank of 2^{key.log2_rank[-1]:.0f}."

    def _objection(self) -> str | None:
        """Why the ranks say nothing about finding a key, if so."""
        if self.contradicts_key:
            return (
                f"Another key fits the attack traces better than the stated one ({self._better_key()}). "
                "So these ranks, which are those of the stated key, show no security. If that key was assumed from "
                "the profiling traces, give the right one with --test-field."
            )
        if all(rank.same_key for rank in self.results):
            return (
                "These ranks are no evidence that a key can be found: the profiling and attack traces are given one "
                "fixed key, or the same few, so a model that had learnt only the plaintext or ciphertext would "
                "rank it first too. Use cpa, which needs no profiling, or profile with random keys, or attack "
                "traces of another key."
            )
        return f"Inconclusive: {self.results[0].doubt}." if all(rank.doubt for rank in self.results) else None

    def _better_key(self) -> str:
        if self.withheld:
            return "withheld"
        values = {
            rank.key_byte: format(rank.fits_better, "#04x" if rank.guesses.bit_count() == 1 else "d")
            for rank in self.results
            if rank.fits_better is not None
        }
        return ", ".join([f"{part} = {value}" for part, value in values.items()][:16])

    def _quickest(self, roughly: bool = False) -> dict[str, ByteRank]:
        """Each recovered part's quickest attack. `roughly` also takes those without a measured success rate."""
        sound = (rank for rank in self.results if not rank.same_key and rank.doubt is None)
        recovered = (rank for rank in sound if (rank.clearly_first if roughly else rank.repeatable))
        return {
            rank.key_byte: rank for rank in sorted(recovered, key=lambda rank: -(rank.traces_measured or 0))
        }

    def _tally(self) -> str:
        total = len({rank.key_byte for rank in self.results})
        count = len(self._quickest())
        return f"{count} of {total} key parts " + (
            "is recovered on its own." if count == 1 else "are recovered on their own."
        )

    def _on_parts(self, rate: str, largest: int) -> str:
        best = self._quickest()
        reached = [
            rank for rank in self.results if rank.traces_measured and not (rank.same_key or rank.doubt)
        ]
        first = self._quickest(roughly=True)
        lucky = list(dict.fromkeys(rank.key_byte for rank in reached if rank.key_byte not in first))
        rough = [
            f"{part} from about {rank.traces_measured:,}" for part, rank in first.items() if part not in best
        ]
        caveat = (
            f" Ranked first, with too few attack traces to measure a success rate: {', '.join(rough)}."
            * bool(rough)
        )
        if lucky:
            caveat += (
                f" Ranked first, but only within the luck of the attack traces: {', '.join(lucky)}. "
                "All attacks share that luck, so confirm it with more attack traces."
            )
        if not best and caveat:
            return (
                caveat.lstrip()
                if rough
                else f"Inconclusive: the attack traces are too few to measure a success rate of {rate}.{caveat}"
            )
        if not best:
            return (
                f"Inconclusive: no attack reached a success rate of {rate} within {largest:,} traces. "
                "Other models, other samples and more traces were not tested."
            )
        hardest = max(best.values(), key=lambda rank: rank.traces_measured or 0)
        several = len({rank.key_byte for rank in self.results}) > 1
        opening = hardest.key_byte if len(best) == 1 else f"The hardest of them, {hardest.key_byte},"
        opening = f"{self._tally()} {opening}" if several else opening
        needed, predicted = in_words(hardest.traces_measured, hardest.traces_range), hardest.traces_predicted
        prediction = (
            ""
            if predicted is None
            else f" Its PI predicts {predicted:,.1f} traces, an estimate that errs either way."
        )
        how = f"in {rate} of attacks from {needed}, by the model {hardest.model}"
        return f"{opening} is recovered {how}.{prediction}{caveat}"
