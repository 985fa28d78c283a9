import numpy as np
import pytest

from infobound.leakage.attacks.summing import best_sum


def test_independent_terms_add_up_and_an_echo_is_left_out():
    """Each of two terms gives one bit of four guesses. A third is right 3 times in 4, and a fourth repeats it."""
    low, high = np.tile([0, -50, 0, -50.0], (4, 1)), np.tile([0, 0, -50, -50.0], (4, 1))
    assert best_sum([low]).pi.value == pytest.approx(1)
    assert best_sum([low, high]).pi.value == pytest.approx(2)
    noisy = np.log([[3, 3, 1, 1]] * 3 + [[1, 1, 3, 3]])
    total = best_sum([low, noisy, noisy])
    assert total.terms == [0, 1] and total.pi.value == pytest.approx(2 - 0.811278, abs=1e-6)
