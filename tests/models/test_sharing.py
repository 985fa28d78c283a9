import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import infobound as ib
from infobound.models.sharing import Sharing, scheme_of, sharing_of
from infobound.statistics.labelled import Labelled


def direct(first, second):
    values = np.arange(first.shape[1])
    return logsumexp(first[:, None, :] + second[:, (values[:, None] - values) % len(values)], axis=2)


@pytest.mark.parametrize(
    "sharing",
    [
        Sharing(True),
        Sharing(False, 3329, (1, 1, 1)),
        Sharing(True, 256, (1, -1, -1)),
        Sharing(True, 3329, (1, 1, 1)),
    ],
)
def test_the_sharing_is_told_from_the_values(sharing):
    shares = np.random.default_rng(0).integers(sharing.modulus or 256, size=(200, 3), dtype=np.uint16)
    a, b, c = shares.T.astype(int)
    secret = (a + sharing.signs[1] * (b + c)) % sharing.modulus if sharing.modulus else a ^ b ^ c
    assert sharing_of(shares, np.bitwise_count(secret) if sharing.by_weight else secret) == sharing


@pytest.mark.parametrize(("target", "sign"), [("(a + b) % 61", 1), ("hw((a - b) % 61)", -1)])
def test_modular_shares_come_near_the_true_posterior(target, sign, tmp_path):
    rng, values = np.random.default_rng(0), np.arange(61)
    shares = rng.integers(61, size=(8000, 2), dtype=np.uint16)
    x = np.bitwise_count(shares) + 0.4 * rng.normal(size=(8000, 2))
    data = ib.Dataset(x, fields={"a": shares[:, 0], "b": shares[:, 1]}, target=target)
    a, b = log_softmax(-((x.T[..., None] - np.bitwise_count(values)) ** 2) / 0.32, axis=2)[:, 6000:]
    secret = np.exp(direct(a, b[:, sign * values % 61]))
    members = (values if sign > 0 else np.bitwise_count(values)) == data.y[6000:, None]
    true = np.log2((secret * members).sum(axis=1) / members.mean(axis=1)).mean()
    result = ib.information_bounds(
        data.take(slice(6000)), "pooled", test=data.take(slice(6000, None)), shares=["a", "b"]
    )
    assert result["shares"].pi.value == pytest.approx(true, abs=0.01)
    assert true > 0.04

    classes = np.unique(data.y)
    uniform = np.full(len(classes), 1 / len(classes))
    model = ib.ShareWise().learn(
        Labelled(data.x, data.y.astype(np.uint16), uniform, classes, scheme=scheme_of(shares, data.y))
    )
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        ib.load_model(tmp_path / "model.npz").predict_proba(x[:9]), model.predict_proba(x[:9])
    )


def test_the_choices_of_each_share_are_shown_in_words():
    data = ib.Simulation(bits=2, shares=2, snr=10).sample(1000)
    facts = dict(ib.information_bounds(data, shares=["shares"]).view().facts)
    assert facts["Model shares"].count("(basis ") == 2 and facts["Shares"] == "shares[0], shares[1]"
