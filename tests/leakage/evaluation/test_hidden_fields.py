"""Masks and orders as labs save them, in either round, and captures without their key."""

import numpy as np
import pytest

import infobound as ib
from infobound.data.targets.ciphers import aes
from infobound.leakage.evaluation.schemes import Plan, found_plans, unused_masks
from infobound.leakage.evaluation.targets import families
from infobound.leakage.profiling.options import Profiling
from infobound.leakage.profiling.order import slots_of

RANDOM = np.random.default_rng(0)
ROWS = 2000
PLAIN, KEYS, CIPHER = RANDOM.integers(256, size=(3, ROWS, 16), dtype=np.uint8)
FIRST_MASK, LAST_MASK = RANDOM.integers(256, size=(2, ROWS, 1), dtype=np.uint8)
ORDER = RANDOM.random((ROWS, 16)).argsort()
FIRST_ROUND, LAST_ROUND = "sbox(plaintext ^ key)", "inv_sbox(ciphertext ^ last_key)"


def words(expression, **fields):
    fields = {"plaintext": PLAIN, "ciphertext": CIPHER, "key": KEYS} | fields
    return ib.Dataset(np.zeros((ROWS, 1)), fields=fields, target=expression).y


def traces(*values):
    weights = np.bitwise_count(np.hstack(values))
    return weights + np.random.default_rng(1).normal(0, 0.7, weights.shape)


@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_each_masked_round_gets_a_plan_though_it_has_no_peak(dtype):
    x = traces(FIRST_MASK, words(FIRST_ROUND) ^ FIRST_MASK, LAST_MASK, words(LAST_ROUND) ^ LAST_MASK)
    masks = {"r_first": FIRST_MASK.astype(dtype), "r_last": LAST_MASK.astype(dtype)}
    data = ib.Dataset(x, fields={"plaintext": PLAIN, "ciphertext": CIPHER, "key": KEYS, **masks})
    first, *others = families(data)
    plans = found_plans(Plan([first], ib.prepare(data), Profiling(None)), others)
    assert [plan.families[0].definition for plan in plans] == [
        f"first_sbox={FIRST_ROUND}",
        f"last_sbox={LAST_ROUND}",
    ]
    assert unused_masks(data, [plans[0].options]) == ["r_last"]
    assert unused_masks(data, [plan.options for plan in plans]) == []


@pytest.mark.parametrize("saved", [ORDER, ORDER + 1.0, ORDER.argsort(), ORDER.argsort() + 1])
def test_an_order_may_count_from_1_and_give_each_byte_s_slot(saved):
    x = traces(np.take_along_axis(words(FIRST_ROUND), ORDER, 1))
    fields = {"plaintext": PLAIN, "key": KEYS, "order": saved}
    data = ib.Dataset(x, fields=fields, target="hw(sbox(plaintext[5] ^ key[5]))")
    assert np.array_equal(slots_of(data, "order"), ORDER)


def test_bounds_are_the_same_for_each_way_to_save_an_order():
    order = ORDER[ORDER < 4].reshape(ROWS, 4)
    x = traces(np.take_along_axis(words(FIRST_ROUND), order, 1), 2**order - 1)
    plain, other = (
        ib.information_bounds(
            ib.Dataset(
                x, fields={"plaintext": PLAIN, "key": KEYS, "order": saved}, target=f"hw({FIRST_ROUND})[1]"
            ),
            shuffled_by="order",
        ).lower.value
        for saved in (order, order.argsort() + 1)
    )
    assert plain == other > 0.3


@pytest.mark.parametrize(("expression", "given"), [(FIRST_ROUND, "plaintext"), (LAST_ROUND, "ciphertext")])
def test_without_a_key_the_attack_still_counts_its_traces(expression, given):
    x = traces(words(expression, key=KEYS[0]))[:600]
    public = {"plaintext": PLAIN, "ciphertext": CIPHER}[given][:600]
    evaluation = ib.evaluate(ib.Dataset(x, fields={given: public}), "pooled")
    recovery = evaluation.attack.recovery()
    assert recovery.traces <= 70 and recovery.what.startswith("16 of the 16")
    assert all(target.lower.value > 0.5 for target in evaluation.bounds.targets)


def test_a_key_that_an_encryption_confirms_is_counted_as_a_whole():
    plain = PLAIN[:600]
    fields = {"plaintext": plain, "ciphertext": aes.encrypt(plain, KEYS[0])}
    data = ib.Dataset(traces(words(FIRST_ROUND, key=KEYS[0]))[:600], fields=fields)
    recovery = ib.evaluate(data, "pooled").attack.recovery()
    assert recovery.traces <= 70 and recovery.what == "the key"
    assert "far fewer may do" in ib.cpa(data).recovery().how
