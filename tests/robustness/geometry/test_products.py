import numpy as np
import pytest
from scipy.spatial.distance import cdist

import infobound as ib
from infobound.robustness.geometry.tiles import products


@pytest.mark.parametrize("rank", [3, 12, 300])
@pytest.mark.parametrize(("dtype", "offset"), [(np.int16, 0), (np.float32, 10_000), (np.float64, 1e9)])
def test_ruling_pairs_out_loses_no_conflict_even_on_a_tie(monkeypatch, rank, dtype, offset):
    """At a low rank the projection keeps every distance whole, so only the rounding allowance saves a tie."""
    rng = np.random.default_rng(rank)
    directions = np.zeros((rank, 300), int)
    directions[np.arange(300) % rank, np.arange(300)] = 1
    first = rng.integers(-900, 900, (400, rank)) @ directions
    second = np.vstack([first[:200] + 2 * directions[0], rng.integers(-900, 900, (200, rank)) @ directions])
    distances = cdist(first, second, "sqeuclidean")
    reach = 4 * directions[0].sum()
    bases, lay_out = [], products.ProductFrame.lay_out
    monkeypatch.setattr(products, "MIN_PAIRS", 0)
    monkeypatch.setattr(products, "MAX_OPEN_SHARE", 1)
    monkeypatch.setattr(
        products.ProductFrame, "lay_out", lambda frame, x: bases.append(frame.basis) or lay_out(frame, x)
    )
    data = ib.Dataset((np.vstack([first, second]) + offset).astype(dtype), np.arange(800) // 400)
    floor = ib.loss_floor(data, ib.Threat("l2", reach**0.5 / 2))
    assert bases[0] is not None
    assert floor.conflicts == np.count_nonzero(distances <= reach) >= 200
    assert floor.first_conflict.epsilon == pytest.approx(distances.min() ** 0.5 / 2)
