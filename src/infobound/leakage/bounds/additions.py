"""What each intermediate adds to a model that combines them."""

import numpy as np

from infobound.leakage.profiling.validation import HeldOut
from infobound.models.combined.posterior import Posterior
from infobound.results import LN2, Estimate
from infobound.statistics.loss import log_likelihoods

ROWS = 1024


def additions(held_out: HeldOut) -> dict[str, Estimate] | None:
    """How far the PI falls without it, on some of the held-out traces."""
    scores = []
    for posterior, traces in held_out.pieces:
        if not isinstance(posterior, Posterior) or len(posterior.evidence.graph.placed) < 3:
            return None
        some = traces.take(slice(None, None, len(traces) * len(held_out.pieces) // ROWS + 1))
        for values, codes in some.blocks(posterior.evidence.graph.block_rows):
            (block,) = posterior.blocks(values)
            scores.append([log_likelihoods(logits, codes) for logits in posterior.without_each(*block)])
        names = [str(node) for term in posterior.evidence.terms for node in term.nodes]
    whole, *others = np.hstack(scores) / LN2
    return {
        name: Estimate(float((whole - rest).mean()), float((whole - rest).std() / len(whole) ** 0.5))
        for name, rest in zip(names, others, strict=True)
    }
