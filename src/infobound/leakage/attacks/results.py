"""The result of `key_rank`."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from infobound.results import Estimate, Result
from infobound.results.views import Column, LineChart, Series, Table, View

MAX_BANDS = 4


@dataclass(frozen=True, eq=False)
class ByteRank:
    """One model's attack on one key byte, after each of `counts` traces. Every figure is an estimate.

    guessing_entropy: the mean rank of the true byte, from 1 (first) to `guesses`. Ties share the middle rank.
    rank_band, success_band: the 5% and 95% quantiles of the rank; a 95% interval on the success rate.
    traces_measured: from how many traces on the success rate was reached, if it was.
    traces_predicted: Fano's bound with PI in place of the MI. A real attack can need fewer.
    same_key: profiling and attack share one fixed key, so the rank is no evidence of key recovery.
    repeatable: that count is at most half of the attack traces. Longer attacks are all much the same attack,
        which luck alone wins once in `guesses` times.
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
    traces_predicted: float | None
    same_key: bool
    repeatable: bool

    @property
    def recovered(self) -> bool:
        return self.repeatable and not self.same_key


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KeyRank(Result):
    """`results` has one `ByteRank` for each target and model."""

    kind = "rank"
    unit = "trace"

    results: tuple[ByteRank, ...]

    def __getitem__(self, index: int) -> ByteRank:
        return self.results[index]

    def records(self) -> list[dict[str, Any]]:
        names = [field.name for field in fields(ByteRank) if field.name != "guesses"] + ["recovered"]
        return [
            {name: getattr(rank, name) for name in names} | {"guarantee": "estimate"} for rank in self.results
        ]

    def view(self) -> View:
        settings, largest = self.settings, int(self.results[0].counts[-1])
        rate = f"{100 * settings['success']:g}%"
        columns = [
            Column("Key byte"),
            Column("Model"),
            Column("PI (bit)", 5),
            Column(f"Traces for {rate}"),
            Column("Predicted from PI", 1),
            Column(f"Mean rank at {largest:,}", 1),
        ]
        rows = [
            (
                rank.key_byte,
                rank.model,
                rank.pi.value,
                rank.traces_measured,
                rank.traces_predicted,
                float(rank.guessing_entropy[-1]),
            )
            for rank in self.results
        ]
        facts = [
            ("Traces", f"{settings['data']['rows']:,} to profile, {settings['test']['rows']:,} to attack"),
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
            [Table("Attacks (estimates)", columns, rows)],
            charts,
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
        if all(rank.same_key for rank in self.results):
            return (
                "These ranks are no evidence that a key can be found: the profiling and attack traces share one fixed "
                "key, so a model that had learnt only the plaintext or ciphertext would rank it first too. "
                "Profile with random keys, or attack traces of another key."
            )
        ordered = sorted(
            (rank for rank in self.results if rank.recovered), key=lambda rank: -(rank.traces_measured or 0)
        )
        best = {rank.key_byte: rank for rank in ordered}  # Each byte keeps its quickest model.
        shared = sorted({rank.key_byte for rank in self.results if rank.same_key})
        caveat = (
            f" Not counted, for being the same in profiling and attack: {', '.join(shared)}."
            if shared
            else ""
        )
        reached = {rank.key_byte for rank in self.results if rank.traces_measured and not rank.same_key}
        if unconfirmed := sorted(reached - best.keys()):
            caveat += (
                f" Ranked first, but only with over half of the attack traces: {', '.join(unconfirmed)}. That is "
                f"in effect one attack, which luck wins once in {min(rank.guesses for rank in self.results):,} times. "
                "Confirm it with more attack traces."
            )
        if not best and unconfirmed:
            return f"Inconclusive: the attack traces are too few to measure a success rate of {rate}.{caveat}"
        if not best:
            return (
                f"Inconclusive: no attack reached a success rate of {rate} within {largest:,} traces. "
                f"Other models, other samples and more traces were not tested.{caveat}"
            )
        hardest = max(best.values(), key=lambda rank: rank.traces_measured or 0)
        total = len({rank.key_byte for rank in self.results})
        opening = (
            f"{len(best)} of {total} key bytes are recovered. The hardest of them, {hardest.key_byte},"
            if total > 1
            else hardest.key_byte
        )
        predicted = hardest.traces_predicted
        prediction = (
            ""
            if predicted is None
            else f" Its PI predicts {predicted:,.1f}, an estimate that can overstate security."
        )
        return (
            f"{opening} is recovered in {rate} of attacks from {hardest.traces_measured:,} traces, by {hardest.model}."
            f"{prediction}{caveat}"
        )
