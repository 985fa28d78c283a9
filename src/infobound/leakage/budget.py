"""The chance that a claim is wrong, which is divided wherever a choice is made (Bonferroni's rule)."""

from dataclasses import dataclass

from infobound.checks import check_confidence


@dataclass(frozen=True)
class Budget:
    miss: float

    @classmethod
    def at(cls, confidence: float) -> "Budget":
        check_confidence(confidence, least=0.5)
        return cls(1 - confidence)

    @property
    def confidence(self) -> float:
        return 1 - self.miss

    def split(self, ways: float) -> "Budget":
        """That of each of so many claims, any of which may be the one that is quoted."""
        return Budget(self.miss / ways)

    @property
    def end(self) -> "Budget":
        """That of one end of an interval."""
        return self.split(2)


USUAL = Budget(0.025)  # One end of a 95% interval, for what must not depend on the level that was asked for.
