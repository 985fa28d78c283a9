"""The result of `verify`."""

from dataclasses import dataclass
from typing import Any

from infobound.results import Limit, Result
from infobound.results.views import Column, NamedLimit, Table, View
from infobound.robustness.certificates.certificate import Certificate
from infobound.robustness.threats.budgets import format_budget


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verification(Result):
    """Certificates that passed, with their values computed afresh.

    `attained` says for each whether it was also shown that no floor is higher.
    """

    kind = "verify"
    unit = "nat"

    certificates: tuple[Certificate, ...]
    attained: tuple[bool, ...]

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "epsilon": certificate.epsilon,
                "cross_entropy": certificate.cross_entropy.lower,
                "error_rate": certificate.error_rate.lower,
                "guarantee": "exact" if attained else "proven",
                "attained": attained,
                "certificate": {"gap": certificate.gap},
            }
            for certificate, attained in zip(self.certificates, self.attained, strict=True)
        ]

    def view(self) -> View:
        limits, rows, first = [], [], self.certificates[0]
        covers = f"every {first.classifiers} under this attack, on these points; the floor is proven"
        for record, attained in zip(self.records(), self.attained, strict=True):
            budget = "graph" if first.threat is None else format_budget(record["epsilon"])
            place = "" if first.threat is None else f"epsilon {budget}: "
            reach = " and attained" if attained else ", and the exact one may be higher"
            limit = Limit(record["cross_entropy"], record["guarantee"], covers + reach)
            limits.append(NamedLimit(f"{place}cross-entropy at least (nat)", limit, "lower"))
            rows.append((budget, limit.value, record["error_rate"], "yes" if attained else "not shown"))
        floors = Column("Cross-entropy (nat)", 10, "lower"), Column("Error rate", 6, "lower")
        count = len(first.sample)
        table = Table("Proven floors", [Column("Epsilon"), *floors, Column("Attained")], rows)
        conclusion = f"The certificate holds: no {first.classifiers} can do better on these {count:,} points."
        if all(self.attained):
            conclusion += " Every pair was checked, and a classifier attains these floors."
        return View("Certificate check", conclusion, first.facts(), limits, [table])
