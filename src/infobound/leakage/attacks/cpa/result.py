"""The result of `cpa`."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from infobound.leakage.attacks.cpa.verdict import Verdict
from infobound.leakage.attacks.full_key import FullKey
from infobound.leakage.attacks.recovery import Recovery
from infobound.leakage.detection.charts import over_samples
from infobound.results import Result
from infobound.results.result import plain
from infobound.results.views import Chart, Column, LineChart, Series, Table, View
from infobound.statistics.blocks import block_lengths, spelled_lengths

VERDICTS = {
    "found": "found",
    "noise": "within noise",
    "close": "not set apart",
    "input": "another leak's ghost",
}
ONE_ATTACK = "in one attack, on the traces in their order"
ALL_TRACES = "in one attack on all the traces, and far fewer may do"


def _separate_attacks(key: FullKey) -> str:
    at = key.counts.searchsorted(key.traces_measured or 0)
    return f"in {key.success_rate[at] * key.attacks[at]:.0f} of {key.attacks[at]} separate attacks"


@dataclass(frozen=True, eq=False)
class PartGuess:
    """One target's attack on its key part. Guesses are ordered by the greatest size of their correlation.

    best_guess: the first, unless the key test singles out another behind what the public input leaks.
    correlation, sample: the best guess's peak, with its sign.
    paired_with: at the second order, the other sample of that product.
    regressed: its figures are the multiple correlations with the bits of the target's word.
    p_value: a bound on the chance that noise gives such a peak to any guess, sample and target of the run.
    verdict: "found"; "noise" if the peak is not significant; "close" if the best guess is not clearly ahead of the
        others; "input" if another leak of the public input can explain the peak.
    relative: the key varies, so a guess is a step from each trace's own key, and 0 is right.
    true_guess, rank, ranks, first_from: only with a known key. `ranks` are those after each of the result's `counts`,
        where 1 is first and ties share the middle rank. It stays first from `first_from` traces on.
    peaks: each guess's peak. envelope: each sample's greatest size of correlation.
    """

    target: str
    key_part: str
    best_guess: int
    correlation: float
    sample: int
    paired_with: int | None
    regressed: bool
    runner_up: int
    runner_up_correlation: float
    p_value: float
    verdict: Verdict
    relative: bool
    true_guess: int | None
    rank: float | None
    ranks: np.ndarray | None
    first_from: int | None
    peaks: np.ndarray
    envelope: np.ndarray
    strips: tuple[np.ndarray, ...]

    @property
    def found(self) -> bool:
        return self.verdict == "found"

    @property
    def contradicts_key(self) -> bool:
        return self.found and self.true_guess not in (None, self.best_guess)

    @property
    def values(self) -> np.ndarray | None:
        """Guesses x samples, or `pairs`, of Pearson's correlation; None where a run had too many to keep."""
        return np.hstack(self.strips) if self.strips else None

    def spelled(self, guess: int) -> str:
        """In hex, unless it is a residue."""
        count = len(self.peaks)
        return f"{guess:0{len(f'{count - 1:x}')}x}" if count.bit_count() == 1 else str(guess)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Correlations(Result):
    """`results` has one `PartGuess` for each target.

    threshold: the size of correlation that noise stays under, at the run's confidence.
    pairs, block: at the second order, pairs x 2 of the samples whose products were correlated. Each starts a block
        of so many, of which the mean was taken.
    multiplied: if the second order was tried, on how many samples at most, and as many blocks of each length.
    doubt: why no guess can be told from an artefact of the capture, if so.
    key: the AES-128 key that the best guesses give, if it turns a plaintext of the data into its ciphertext.
    full_key: with a known key of several parts, its rank against the number of traces.
    withheld: its views and its JSON leave out the guesses, which would give the key away.
    """

    kind = "cpa"
    unit = "correlation"

    results: tuple[PartGuess, ...]
    samples: np.ndarray
    counts: np.ndarray
    threshold: float
    pairs: np.ndarray | None
    block: int
    multiplied: int | None
    doubt: str | None
    key: bytes | None
    full_key: FullKey | None
    withheld: bool = False

    def __getitem__(self, index: int) -> PartGuess:
        return self.results[index]

    @property
    def order(self) -> int:
        return 1 if self.pairs is None else 2

    @property
    def best_guesses(self) -> list[int]:
        return [part.best_guess for part in self.results]

    @property
    def contradicts_key(self) -> bool:
        """Whether the traces single out another key than the stated one."""
        return any(part.contradicts_key for part in self.results)

    def recovery(self) -> Recovery | None:
        rows, key = int(self.counts[-1]), self.full_key
        if key is not None and key.clearly_first and self.doubt is None:
            return Recovery.of_key(key, _separate_attacks(key) if key.repeatable else ONE_ATTACK)
        if self.key is not None:
            return Recovery(rows, "the key", ALL_TRACES)
        found = {part.key_part: part.first_from or rows for part in self.results if part.found}
        if key is not None and len(found) == len(key.parts) and not self.contradicts_key:
            return Recovery(rows, key.what, ONE_ATTACK)
        how = ONE_ATTACK if len(self.counts) > 1 else ALL_TRACES
        return Recovery.of_parts(found, len({part.key_part for part in self.results}), how)

    def _spelled(self, part: PartGuess) -> str:
        return "(withheld)" if self.withheld else part.spelled(part.best_guess)

    def records(self) -> list[dict[str, Any]]:
        """Without the true key, since results get passed around."""
        names = [
            field.name
            for field in fields(PartGuess)
            if field.name not in ("true_guess", "envelope", "strips")
        ]
        shared = {"threshold": self.threshold, "counts": self.counts, "guarantee": "estimate"}
        shared |= {"order": self.order, "block": self.block}
        shared |= dict.fromkeys(("best_guess", "runner_up", "peaks") if self.withheld else ())
        return [{name: getattr(part, name) for name in [*names, "found"]} | shared for part in self.results]

    def to_dict(self) -> dict[str, Any]:
        key = None if self.key is None or self.withheld else self.key.hex()
        return super().to_dict() | {"key": key, "full_key": plain(self.full_key)}

    def view(self) -> View:
        known = any(part.rank is not None for part in self.results)
        columns = [Column("Key part"), Column("Best guess"), Column("Correlation", 4), Column("At sample")]
        columns += [Column("Runner-up", 4), Column("Verdict"), Column("True rank"), Column("First from")]
        rows = [
            (
                part.key_part,
                self._spelled(part),
                part.correlation,
                str(part.sample) + f" and {part.paired_with}" * (part.paired_with is not None),
                abs(part.runner_up_correlation),
                VERDICTS[part.verdict],
                None if part.rank is None else int(part.rank) if part.rank % 1 == 0 else part.rank,
                part.first_from,
            )[: None if known else -2]
            for part in self.results
        ]
        more = f" and {len(self.results) - 1} more" * (len(self.results) > 1)
        level = f"{100 * (1 - self.settings['confidence']):.3g}%"
        facts = [
            ("Traces", f"{self.counts[-1]:,}, of {len(self.samples):,} samples"),
            ("Target", self.results[0].target + more),
            (
                "Threshold",
                f"{self.threshold:.4f}, which noise passes anywhere in at most {level} of runs",
            ),
        ]
        facts += [("Second order", f"Tried on {self._multiplied()}")] if self.multiplied else []
        tables = [Table("Guesses", columns[: len(rows[0])], rows)]
        tables += [self.full_key.table()] if self.full_key else []
        return View("Correlation power analysis", self._conclusion(), facts, (), tables, self._charts())

    def _charts(self) -> list[Chart]:
        names = [part.key_part for part in self.results]
        names = names if len(set(names)) == len(names) else [part.target for part in self.results]
        curves = over_samples(names, self.samples, (part.envelope for part in self.results))
        noise = Series(
            "threshold", [self.samples.min(), self.samples.max()], [self.threshold] * 2, style="dashed"
        )
        charts: list[Chart] = [
            LineChart("The best guess at each sample", "Sample", "|Correlation|", [*curves, noise])
        ]
        ranks = [
            Series(name, self.counts, part.ranks)
            for name, part in zip(names, self.results, strict=True)
            if part.ranks is not None
        ]
        if ranks and len(self.counts) > 1:
            charts.append(LineChart("Rank of the true guess", "Traces", "Rank", ranks, True, True))
            charts += [self.full_key.chart()] if self.full_key else []
        return charts

    def _multiplied(self) -> str:
        count, lengths = len(self.samples), block_lengths(len(self.samples))[1:]
        which = "all" if self.multiplied == count else f"the {self.multiplied:,} loudest"
        if not lengths:
            return f"the pairs of {which} samples"
        blocks = "all" if -(-count // lengths[0]) <= (self.multiplied or 0) else "as many"
        return f"the pairs of {which} samples, and of {blocks} means over {spelled_lengths(lengths)} samples"

    def _conclusion(self) -> str:
        traces = f"{self.counts[-1]:,} traces"
        if self.order == 2:
            traces += " at the second order" + f", in means over {self.block:,} samples" * (self.block > 1)
        if self.key is not None:
            spelled = "" if self.withheld else f": {self.key.hex()}"
            found = f"The key is recovered from {traces}, without profiling{spelled}."
            stated = self._against_the_truth()
            if self.contradicts_key:
                stated = " The stated key is another, so the ranks are those of a wrong key."
            return f"{found} An encryption confirms it.{stated}"
        if self.doubt is not None:
            return f"Inconclusive: {self.doubt}."
        # Each part keeps its strongest target that found something.
        ordered = sorted(self.results, key=lambda part: (part.found, abs(part.correlation)))
        parts = list(
            (
                dict.fromkeys(part.key_part for part in self.results) | {p.key_part: p for p in ordered}
            ).values()
        )
        return (
            self._on_parts([part for part in parts if part is not None], traces) + self._against_the_truth()
        )

    def _on_parts(self, parts: list[PartGuess], traces: str) -> str:
        found = [part for part in parts if part.found]
        if wrong := [part for part in found if part.contradicts_key]:
            guesses = ", ".join(f"{part.key_part} = {self._spelled(part)}" for part in wrong[:16])
            return (
                f"The stated key does not fit {len(wrong)} of {len(parts)} key parts: other guesses stand out "
                f"({guesses}). Check the key, and that the target is what the device leaks."
            )
        if not found:
            verdicts = {part.verdict for part in parts}
            why = "no guess correlates beyond what noise would give"
            if "input" in verdicts:
                why = "the peaks fit no guess: the input leaks, but not through this target"
            elif "close" in verdicts:
                why = "the traces correlate with the target, but no guess is clearly ahead of the others"
            tried, masked = "", "masked leakage"
            if self.multiplied:
                tried, masked = f" The second order was tried on {self._multiplied()}.", "higher orders"
                masked = masked if self.multiplied == len(self.samples) else f"other pairs, {masked}"
            first = "the first order, " * (self.settings["order"] == 2)
            return (
                f"Inconclusive: {self.counts[-1]:,} traces give no key part, since {why}.{tried} That does not show "
                f"that the device is secure: {first}{masked}, more traces, other targets and profiled attacks were "
                "not tested."
            )
        which = f"{len(found)} of {len(parts)} key parts" if len(parts) > 1 else parts[0].key_part
        which += " are" if len(found) > 1 else " is"
        if any(part.relative for part in found):
            return f"{which} ranked first by {traces}, without profiling. Guesses are relative to each trace's key."
        if self.withheld:
            return f"{which} recovered from {traces}, without profiling."
        spelled = " ".join(part.spelled(part.best_guess) + "?" * (not part.found) for part in parts)
        unsure = " The best guesses with ? are not certain." * (len(found) < len(parts))
        return f"{which} recovered from {traces}, without profiling: {spelled}.{unsure}"

    def _against_the_truth(self) -> str:
        key, only = self.full_key, self.results[0]
        if key is None:
            single = len(self.results) == 1 and only.found and only.first_from and len(self.counts) > 1
            return f" In this one attack it stays first from {only.first_from:,} traces on." if single else ""
        name = key.name[0].upper() + key.name[1:]
        if key.traces_measured is None:
            return f" {name} is not first. {key.remaining()}"
        if len(self.counts) == 1:
            return f" {name} is first."
        if key.repeatable:
            first = f"{key.name} is first {_separate_attacks(key)}"
            return f" With {key.traces_measured:,} traces, {first}. {key.remaining()}"
        return f" In one attack, {key.name} stays first from {key.traces_measured:,} traces on. {key.remaining()}"
