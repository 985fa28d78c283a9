"""What the templates that choose everything for themselves share."""

from infobound.models.base import Model
from infobound.statistics.labelled import Labelled


class SelfTuning(Model):
    """A subclass supplies `learn_together`, of which a single fit is the simplest case."""

    chooses_samples = True

    def __init__(self) -> None:
        """It has no settings."""

    def _learn(self, traces: Labelled) -> None:
        vars(self).update(vars(self.learn_together([traces], folds=False)[0][-1]))
