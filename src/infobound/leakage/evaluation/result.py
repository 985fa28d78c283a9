"""The result of `evaluate`."""

from dataclasses import dataclass, replace
from typing import Any

from infobound.leakage.attacks.cpa.result import Correlations
from infobound.leakage.attacks.results import KeyRank
from infobound.leakage.bounds.conclusion import sensitivity_in_words
from infobound.leakage.bounds.least_traces import LeastTraces
from infobound.leakage.bounds.result import Bounds
from infobound.leakage.bounds.view import addition_tables, target_bars, target_table
from infobound.leakage.curve.result import LearningCurve
from infobound.leakage.detection.snr import SignalToNoise
from infobound.leakage.detection.ttest.result import TTest
from infobound.leakage.evaluation import answers
from infobound.leakage.evaluation.pictures import opening_charts
from infobound.leakage.findings import Kind
from infobound.leakage.limits.worst_case.shares import Shares
from infobound.leakage.wording import sentence
from infobound.results import Limit, Result
from infobound.results.result import plain
from infobound.results.views import Chart, LineChart, View

VIEWS = {
    "shifted": ", shifted into line",
    "warped": ", warped to undo jitter and delays",
    "steadied": ", less a shape that moves",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Evaluation(Result):
    """Each job's result, or None where the data did not allow that job. `parts` lists those that there are.

    findings: what looks wrong in the data.
    tried, passed_over: the families of targets that were bounded, and those with no peak to rival theirs.
    keyed: whether a target that reads the key was shown to leak.
    places: a mean trace, with the place of each leak.
    bounds, other_bounds: the run that showed the most; and another, where masks or an order were known.
    attack: profiled, or by correlation where all traces have one key. It withholds the key.
    least: what any attack needs. device: the fitted leak of the leakiest target, which `what_if` takes.
    """

    kind = "evaluation"
    unit = "bit"

    findings: tuple[str, ...]
    tried: tuple[str, ...]
    passed_over: tuple[str, ...]
    keyed: bool
    snr: SignalToNoise | None
    places: LineChart | None
    ttest: TTest | None
    bounds: Bounds | None
    other_bounds: tuple[Bounds, ...]
    curve: LearningCurve | None
    attack: KeyRank | Correlations | None
    least: LeastTraces | None
    device: Shares | None

    @property
    def attack_traces(self) -> Limit | None:
        """The fewest traces that any attack on a key part needs, through the targets or the bytes behind weights."""
        return self.least.part if self.least else None

    @property
    def key_traces(self) -> Limit | None:
        """The same for all the parts at once."""
        return self.least.key if self.least else None

    @property
    def parts(self) -> list[Result]:
        every = self.ttest, self.snr, self.bounds, *self.other_bounds, self.curve, self.attack
        return [part for part in every if part is not None]

    @property
    def leaks(self) -> bool:
        """Whether a leak was shown. False is inconclusive, never secure."""
        return answers.leaks(self.bounds, self.ttest, self.attack)

    @property
    def sensitivity(self) -> Limit | None:
        """Where no leak was shown, how large an unprotected one could have been missed. It is no sign of security."""
        return self.bounds.sensitivity if self.bounds and not self.leaks else None

    def records(self) -> list[dict[str, Any]]:
        return [plain(each) for each in (self.bounds.targets if self.bounds else ())]

    def to_dict(self) -> dict[str, Any]:
        broken = self.attack and self.attack.recovery()
        summary = {
            "leaks": self.leaks,
            "traces_to_break": broken and broken.traces,
            "attack_traces": self.attack_traces,
            "key_traces": self.key_traces,
            "sensitivity": self.sensitivity,
            "findings": self.findings,
        }
        return super().to_dict() | {
            "summary": plain(self.bounds.summary if self.bounds else {}) | plain(summary),
            "device": plain(self.device),
        }

    def view(self) -> View:
        data, test, bounds = self.settings["data"], self.settings["test"], self.bounds
        traces = f"{data['rows']:,} of {data['columns']:,} samples" + (
            f", and {test['rows']:,} to test" if test else ""
        )
        void = "Not known until the key is right." if answers.wrong_key(bounds, self.attack) else None
        facts = [
            *self.settings["about"].items(),
            ("Traces", traces + VIEWS.get(self.settings.get("view", ""), "")),
            *[("Targets", text.replace("=", " = ")) for text in self.settings["targets"]],
            (
                "Does it leak?",
                answers.whether(bounds, self.ttest, self.attack, self.tried, self.settings["confidence"]),
            ),
            ("How much?", void or answers.how_much(bounds, self.tried)),
            *([("What was combined?", parts)] if (parts := answers.combined(bounds, self.attack)) else []),
            ("Was the key found?", void or answers.key_found(self.attack)),
            (
                "What does an attack need?",
                void or answers.least_traces(self.least, bounds, self.attack),
            ),
            *(
                [("How sensitive was the search?", text)]
                if (text := self.sensitivity and sensitivity_in_words(self.sensitivity))
                else []
            ),
            ("What was assumed?", answers.assumed(bounds, self.settings["independent"])),
            ("What was not tested?", answers.untested(bounds, self.ttest, self.attack, self.passed_over)),
            *([("What looks wrong?", "\n".join(self.findings))] if self.findings else []),
        ]
        verdict = answers.verdict(bounds, self.ttest, self.attack, self.keyed)
        verdict = " ".join(
            [verdict, *(sentence(each) for each in self.diagnostics if each.kind == Kind.KEY_ITSELF)]
        )
        bounds = None if void else bounds
        several = bounds is not None and len(bounds.targets) > 1
        tables = (
            [target_table([replace(each, attack_traces=None) for each in bounds.targets])]
            if bounds and several
            else []
        )
        tables += addition_tables(bounds.results, bounds.summary) if bounds else []
        opening = [] if void else opening_charts(self.least, self.attack)
        charts: list[Chart] = [*opening, *([self.places] if self.places and not void else [])]
        charts += [target_bars(bounds.results, bounds.targets)] if bounds else []
        return View("Leakage evaluation", verdict, facts, (), tables, charts, len(opening))
