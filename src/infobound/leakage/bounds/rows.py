"""The parts of the result: one model on one target, one target, and the run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from infobound.models.base import Model
from infobound.results import Estimate, Limit


@dataclass(frozen=True, eq=False)
class ModelBounds:
    """One model on one target, in bits. Each limit is one end of a two-sided interval at its level.

    gap: how far the certificate lets the best model of the family score above TI.
    hi, effective_pi, regret: estimates, where they were asked for. HI is no bound.
    ehi, ehi_bias: the histogram's empirical HI, and the most by which it exceeds the MI on average.
    choices: what a model that tunes itself chose on all training traces.
    adds: for each intermediate that it combines, how far the PI falls without that one.
    """

    target: str
    model: str
    samples: np.ndarray
    prior: str
    entropy: float
    ti: Estimate
    pi: Estimate
    pi_method: str
    lower: Limit
    upper: Limit | None
    gap: float | None
    effective_pi: Estimate | None
    hi: Estimate | None
    ehi: float | None
    ehi_bias: Limit | None
    regret: Estimate | None
    choices: dict[str, Any]
    adds: dict[str, Estimate] | None
    fitted: Model


@dataclass(frozen=True)
class TargetBounds:
    """The interval on one target, in bits, allowing for all targets and models. `model` gave its lower end.

    attack_traces: the fewest traces with which any attack through the target finds its key part 90% of the time.
    sensitivity: where it shows no leak, how large an unprotected one the search could have missed.
    doubt: why no leak may be claimed, whatever the models found.
    no_upper: why the upper limit is only the entropy.
    known_noise: the share of the noise at its leak that the public inputs and the other targets explain.
    """

    target: str
    model: str
    entropy: float
    lower: Limit
    upper: Limit | None
    attack_traces: Limit | None
    sensitivity: Limit | None
    doubt: str | None
    no_upper: str | None
    known_noise: float = 0.0


@dataclass(frozen=True)
class Summary:
    """The interval on the leakiest target, allowing for all targets and models. `model` gave its lower end.

    attack_traces, key_traces: the fewest traces that find one key part, and all of the targets' parts at once.
    """

    target: str
    model: str
    lower: Limit
    upper: Limit | None
    attack_traces: Limit | None
    sensitivity: Limit | None
    sentence: str
    key_traces: Limit | None = None
