"""Jobs on a prepared capture give the same answers, and read less."""

import numpy as np
import pytest
from oracles import captures

import infobound as ib
from infobound.leakage.capture import prepared
from infobound.statistics import kept_sums


def flawed(target=captures.WEIGHT):
    rng = np.random.default_rng(0)
    plaintext, key = captures.random_bytes(rng, 2, 1000, 16)
    x = rng.normal(size=(1000, 20))
    x[:, :16] += captures.HW[captures.SBOX[plaintext ^ key]]
    x[[5, 600]] = 0
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": key}, target=target)


@pytest.fixture
def calls(monkeypatch):
    def count(owner, name):
        made, original = [], getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, **named: made.append(given) or original(*given, **named)
        )
        return made

    return count


@pytest.mark.parametrize(
    ("job", "target"),
    [
        (ib.snr, captures.WEIGHT),
        (ib.information_bounds, captures.WEIGHT),
        (lambda data: ib.learning_curve(data, "pooled", sizes=2, repeats=2), captures.WEIGHT),
        (lambda data: ib.cpa(data, experiments=0), captures.WEIGHT),
        (ib.ttest, f"{captures.BYTE} & 1"),
    ],
)
def test_every_job_takes_one(job, target):
    plain, ready = job(flawed(target)), job(ib.prepare(flawed(target)))
    assert repr(ready) == repr(plain) and any("2 all-zero" in note for note in ready.notes)


def test_a_rank_takes_its_last_fifth():
    assert ib.key_rank(ib.prepare(flawed()), "pooled", experiments=20).settings["test"]["rows"] == 200


def test_its_options_are_settled():
    with pytest.raises(ib.DataError, match="prepared already"):
        ib.snr(ib.prepare(flawed()), independent=True)


def test_later_jobs_take_no_sums_again(calls):
    capture = ib.prepare(flawed())
    first = ib.information_bounds(capture, ["auto", "pooled"], poi=4)
    passes, grams = calls(kept_sums, "ClassSums"), calls(kept_sums, "group_grams")
    tables = calls(kept_sums, "snr_table")
    assert ib.information_bounds(capture, "auto").pi == first["auto"].pi
    values = ib.snr(capture).values
    assert passes == grams == tables == []
    np.testing.assert_allclose(values, ib.snr(flawed()).values)


def test_sums_that_do_not_fit_give_the_same(monkeypatch):
    kept = ib.information_bounds(flawed(), poi=4)
    monkeypatch.setattr(kept_sums, "MOST_KEPT", 0)
    anew = ib.information_bounds(flawed(), poi=4)
    assert (anew.lower.value, anew.upper.value) == pytest.approx((kept.lower.value, kept.upper.value))


def test_an_evaluation_screens_once(calls):
    screens, alignments = calls(prepared, "screen_traces"), calls(prepared, "views_of")
    assert ib.evaluate(flawed(None), "pooled").leaks
    assert len(screens) == len(alignments) == 1
