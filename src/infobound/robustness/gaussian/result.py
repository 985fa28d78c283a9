"""The floor of a Gaussian pair, and how it reads."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from infobound.errors import DataError
from infobound.results import Guarantee, Limit
from infobound.results.rounding import rounded_down, rounded_up
from infobound.results.views import Cell, Column, LineChart, NamedLimit, Series, Table, View
from infobound.robustness.floor.sweep import Sweep, at_each_budget, at_one_budget, keyed
from infobound.robustness.gaussian.pair import GaussianPair
from infobound.robustness.threats.budgets import format_budget
from infobound.robustness.threats.threat import Threat
from infobound.runtime.output import PathLike, atomic_output

TIGHT = 1e-8  # The largest gap that counts as rounding.
SHOWN_DIMENSIONS = 10


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    """`weights . x + bias` is the log-odds of `classes[1]` against `classes[0]`. Divide x by its scale."""

    weights: np.ndarray
    bias: float
    classes: np.ndarray

    @property
    def coef_(self) -> np.ndarray:
        """With `intercept_` and `classes_`, scikit-learn's names, by which an audit knows a linear model."""
        return self.weights[None]

    @property
    def intercept_(self) -> np.ndarray:
        return np.array([self.bias])

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def decision_function(self, x: Any) -> np.ndarray:
        points = np.asarray(x, np.float64)
        if points.ndim == 0 or points.size != len(points) * len(self.weights):
            raise DataError(
                f"Give rows of {len(self.weights):,} values, not an array of shape {points.shape}."
            )
        return points.reshape(len(points), len(self.weights)) @ self.weights + self.bias

    def predict_log_proba(self, x: Any) -> np.ndarray:
        return -np.logaddexp(0, np.outer(self.decision_function(x), [1, -1]))

    def predict_proba(self, x: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(x))

    def predict(self, x: Any) -> np.ndarray:
        return self.classes[(self.decision_function(x) > 0).astype(np.intp)]


@dataclass(frozen=True, eq=False)
class GaussianBudget:
    """The answer at one budget.

    The attacker subtracts `shift` from the class at `pair.mean` and adds it to the other. That leaves each
    mean `margin` deviations from the centre (infinite if a direction without variance parts them), and no
    classifier can then beat `cross_entropy` (nats) or `error_rate`. Under any attack, `classifier` is within
    `gap` of both.
    """

    epsilon: Fraction
    cross_entropy: float
    error_rate: float
    margin: float
    gap: float
    classifier: LinearClassifier
    shift: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GaussianFloor(Sweep):
    """The least loss that any classifier can have on a Gaussian pair under attack, in nats.

    The figures are numbers with one budget, and arrays with several. `at(epsilon)` picks one budget.
    `saturation` is the budget from which the attacker makes the classes identical.
    """

    kind = "gaussian-floor"

    pair: GaussianPair
    threat: Threat
    entries: tuple[GaussianBudget, ...]
    saturation: float

    margin = at_each_budget("margin")
    gap = at_each_budget("gap")
    shift = at_each_budget("shift")
    classifier = at_one_budget("classifier")

    @property
    def fitted(self) -> bool:
        return "data" in self.settings

    @property
    def guarantee(self) -> Guarantee:
        return "estimate" if self.fitted else "proven" if np.max(self.gap) > TIGHT else "exact"

    def export(self, path: PathLike) -> None:
        """Write an .npz with the classes and, for each budget, the classifier and the shift."""
        classifiers = [entry.classifier for entry in self.entries]
        with atomic_output(path, self.input_files()) as draft, draft.open("wb") as file:
            np.savez(
                file,
                format=1,
                classes=classifiers[0].classes,
                epsilon=np.array(self.budgets, float),
                weights=[classifier.weights for classifier in classifiers],
                bias=[classifier.bias for classifier in classifiers],
                shift=[entry.shift for entry in self.entries],
            )

    def records(self) -> list[dict[str, Any]]:
        return [
            {name: getattr(entry, name) for name in ("epsilon", "cross_entropy", "error_rate", "margin")}
            | {"classifier": keyed(entry.classifier, "weights", "bias", "classes"), "shift": entry.shift}
            | {"guarantee": self.guarantee, "certificate": {"gap": entry.gap}}
            for entry in self.entries
        ]

    def view(self) -> View:
        pair, (other, first) = self.pair, self.pair.classes
        featured = min(self.entries, key=lambda entry: abs(entry.epsilon - Fraction(self.saturation) / 2))
        at = f"at epsilon {format_budget(featured.epsilon)}"
        which = "the fitted" if self.fitted else "this"
        covers = f"every classifier on {which} Gaussian pair, under {self.threat.norm} attack"
        source = f"fitted to {self.settings['points']:,} points" if self.fitted else "from parameters"
        limits = {
            f"Least cross-entropy {at} (nat)": featured.cross_entropy,
            f"Least error rate {at}": featured.error_rate,
        }
        return View(
            title="Gaussian loss floor",
            conclusion=self._conclusion(featured, at),
            facts=[
                ("Pair", f"{source}; dimension {len(pair.mean):,}"),
                ("Classes", f"{other} ({1 - pair.probability:.4g}) and {first} ({pair.probability:.4g})"),
                ("Threat", f"{self.threat.norm}, with no box"),
            ],
            limits=[
                NamedLimit(name, Limit(value, self.guarantee, covers), "lower")
                for name, value in limits.items()
            ],
            tables=[self._budget_table(), self._classifier_table(featured, at)],
            charts=[
                self._chart("cross-entropy", "Cross-entropy (nat)", self.cross_entropy),
                self._chart("error rate", "Error rate", self.error_rate),
            ],
        )

    def _chart(self, measure: str, label: str, values: Any) -> LineChart:
        x, y = np.array(self.budgets, float), np.atleast_1d(values)
        series = Series(self.guarantee, x, y, style="line" if len(x) > 1 else "points")
        title = f"Least {measure} of the Gaussian pair"
        return LineChart(title, f"Budget ({self.threat.norm})", label, [series])

    def _conclusion(self, entry: GaussianBudget, at: str) -> str:
        figures = "a cross-entropy of {} nat and an error rate of {}"
        floors = entry.cross_entropy, entry.error_rate
        if entry.gap > TIGHT:
            answer = f"no classifier beats {figures.format(*(rounded_down(floor, 5) for floor in floors))}."
        elif entry.margin == np.inf:
            answer = "the floor is 0: a direction without variance parts the classes."
        else:
            answer = f"the best classifier has {figures.format(*map('{:.5g}'.format, floors))}. It is linear."
        caveat = " This estimate holds for the fitted Gaussians, and is no bound on the data." * self.fitted
        return (
            f"Under {self.threat.norm} attack {at}, {answer} From epsilon "
            f"{float(rounded_up(self.saturation, 6, 0)):.15g} on, no classifier beats the prior.{caveat}"
        )

    def _budget_table(self) -> Table:
        columns = (
            Column("Cross-entropy (nat)", 5, "lower"),
            Column("Error rate", 5, "lower"),
            Column("Margin", 4),
        )
        rows: list[list[Cell]] = []
        for one in self.entries:
            margin: Cell = "unbounded" if one.margin == np.inf else one.margin
            rows.append([format_budget(one.epsilon), one.cross_entropy, one.error_rate, margin, one.gap])
        return Table("Floor by budget", [Column("Epsilon"), *columns, Column("Gap", 1)], rows)

    def _classifier_table(self, entry: GaussianBudget, at: str) -> Table:
        weights = entry.classifier.weights
        effects = np.abs(weights) * self.pair.spread.units
        weights = np.where(effects > 1e-10 * effects.max(), weights, 0)  # The solver only approaches a zero.
        shown = np.sort(np.argsort(-np.abs(weights), kind="stable")[:SHOWN_DIMENSIONS])
        rows: list[list[Cell]] = [[str(index), weights[index], entry.shift[index]] for index in shown]
        part = f", the {len(shown)} largest weights" if len(shown) < len(weights) else ""
        other, first = self.pair.classes
        columns = [Column("Dimension"), Column(f"Log-odds of {first}"), Column(f"Shift of {other}")]
        rows.append(["bias", entry.classifier.bias, None])
        return Table(f"Best classifier and worst shift {at}{part}", columns, rows)
