"""From information to the traces that an attack needs."""

import math


def information_needed(success: float, guesses: int) -> float:
    """Fano's bound on the bits needed to find a uniform key with this success rate (de Cherisey et al.)."""
    miss = 1 - success
    return (
        math.log2(guesses) + success * math.log2(success) + miss * (math.log2(miss) - math.log2(guesses - 1))
    )
