"""No number on the first page promises security that is not there."""

import numpy as np
import pytest
from oracles import devices
from oracles.captures import HW, KEY, SBOX, WEIGHT, random_bytes

import infobound as ib

# The weight's information and the traces that its key byte needs, where the best attack is known.
TRUTHS = {
    "three_hidden_shares": (0.4, 22),
    "one_delay": (0.29, 41),
    "oversampled_shares": (0.105, 109),
    "shuffled": (0.12, 93),
    "overwritten_plaintext": (0, 18),
}


def rng(seed=0):
    return np.random.default_rng(seed)


def page(result):
    return dict(result.view().facts)


def flatters(upper, least, truth):
    return upper.value < truth[0] or (least is not None and least.value > truth[1])


@pytest.mark.study
@pytest.mark.parametrize("name", TRUTHS)
def test_a_protected_device_is_not_flattered(name):
    misses = np.zeros(2, int)
    for seed in range(40):
        data = getattr(devices, name)(rng(seed))
        data = data.replace(fields={field: values[:, :1] for field, values in data.fields.items()})
        bounds, result = (
            ib.information_bounds(data.replace(target="hw(sbox(plaintext ^ key))")),
            ib.evaluate(data),
        )
        truth = (0.79, 18) if name == "overwritten_plaintext" else TRUTHS[name]
        misses += (
            flatters(bounds.upper, bounds.attack_traces, TRUTHS[name]),
            flatters(result.bounds.upper, result.attack_traces, truth),
        )
    assert misses.max() <= 1


def test_the_attack_adds_up_the_values_that_leak_one_key_byte():
    """Three weights at an SNR of 2/9 leak 0.145 bit each, and are nearly independent."""
    plaintext, key = rng().integers(256, size=(2, 6000, 1), dtype=np.uint8)
    given, x = plaintext ^ key, rng(1).normal(0, 3, (6000, 12))
    x[:, [1, 5, 9]] += HW[np.hstack([given, SBOX[given], SBOX[given] ^ given])]
    result = ib.evaluate(ib.Dataset(x, fields={"plaintext": plaintext, "key": key}))
    *single, summed = result.attack.results
    assert summed.model == "summed" and summed.pi.value == pytest.approx(0.42, abs=0.07)
    assert summed.traces_measured < 40 < 60 < min(each.traces_measured for each in single)
    assert page(result)["Was the key found?"].startswith(f"{summed.traces_measured} traces")
    assert result.attack_traces is None or result.attack_traces.value <= summed.traces_measured
    assert "combine several" not in page(result)["What was not tested?"]


def test_without_a_leak_there_is_a_sensitivity_and_no_limit():
    data = devices.with_outputs(rng(), rng(1).normal(size=(3000, 10)), random_bytes(rng(2), 3000))
    bounds, result = ib.information_bounds(data.replace(target=WEIGHT)), ib.evaluate(data)
    assert (bounds.upper.value, bounds["auto"].upper.value) == (bounds.entropy, bounds.entropy)
    assert bounds.attack_traces is result.attack_traces is None and 0 < bounds.sensitivity.value < 0.03
    assert result.to_dict()["summary"]["sensitivity"]["value"] == result.sensitivity.value
    assert not result.leaks and "far more unseen" in page(result)["How sensitive was the search?"]
    assert not any(word in repr(result) + bounds.conclusion for word in ("at most", "At most 0", "at least"))


def test_a_byte_without_a_leak_has_no_limit_beside_one_with():
    outputs = random_bytes(rng(), 2000, 2)
    data = devices.with_outputs(rng(1), devices.weights_of(rng(2), outputs[:, :1]), outputs)
    result = ib.evaluate(data)
    leaking, silent = result.bounds.targets
    assert leaking.upper.value < 1 and (silent.upper.value, silent.attack_traces) == (silent.entropy, None)
    assert (
        result.bounds.attack_traces is None
        and "masking, shuffling, delays or jitter" in page(result)["How much?"]
    )
    assert "Chosen inputs" in page(result)["What does an attack need?"]


def test_shuffling_withdraws_the_limit_of_its_whole_family():
    data = devices.shuffled(rng(), 6000, 4)
    plain = devices.weights_of(
        rng(1), data.evaluate("sbox(plaintext[0] ^ key[0]) ^ key[0]")[0].values[:, None]
    )
    targets = ["hw(sbox(plaintext ^ key))", "hw(sbox(plaintext[0] ^ key[0]) ^ key[0])"]
    result = ib.information_bounds(data.replace(x=np.c_[data.x, plain], target=targets), "auto")
    assert [each.upper.value < each.entropy for each in result.targets] == [False] * 4 + [True]
    assert all(each.lower.value > 0 for each in result.targets) and "shuffling" in result.targets[0].no_upper


@pytest.mark.parametrize(
    ("name", "leak"),
    [
        ("first_overwrite", lambda p, k: SBOX[p ^ k] ^ p),
        ("first_lookup", lambda p, k: SBOX[p ^ k] ^ p ^ k),
        ("first_addition", lambda p, k: p ^ k),
        ("first_next", lambda p, k: SBOX[p ^ k][:, 1:] ^ SBOX[p ^ k][:, :-1]),
    ],
)
def test_it_looks_where_devices_leak(name, leak):
    plaintext, key = random_bytes(rng(), 2, 1500, 2)
    data = ib.Dataset(
        devices.weights_of(rng(1), leak(plaintext, key)), fields={"plaintext": plaintext, "key": key}
    )
    result = ib.evaluate(data)
    assert result.bounds.summary.target.startswith(name) and 0.65 < result.bounds.lower.value < 0.792
    assert result.attack_traces is None or result.attack_traces.value < 9


def test_a_strong_last_round_is_not_passed_over_for_a_faint_first():
    result = ib.evaluate(devices.strong_last_round(rng(), 2500))
    assert result.bounds.summary.target.startswith("last_sbox") and result.bounds.lower.value > 1.4
    assert result.attack.recovery().traces < 10


@pytest.mark.parametrize(("size", "left"), [(24, 64), (32, 128)])
def test_a_longer_key_is_not_called_found(size, left):
    result = ib.evaluate(devices.first_round(rng(), random_bytes(rng(1), size)), "pooled")
    assert f"({left} bits remain)" in result.conclusion and "find the key" not in result.conclusion


def test_a_decryption_gives_its_key():
    data = devices.decryption(rng())
    assert ib.evaluate(data, "pooled").attack.recovery().what == "the key"
    blind = {name: data.fields[name] for name in ("plaintext", "ciphertext")}
    assert ib.cpa(data.replace(fields=blind)).key == KEY.tobytes()


def test_a_part_that_takes_most_of_the_attack_traces_still_counts_as_found():
    outputs = random_bytes(rng(), 8000, 2)
    data = devices.with_outputs(rng(1), devices.weights_of(rng(2), outputs[:, :1], gain=0.14), outputs)
    result = ib.evaluate(data)
    assert not result.attack[0].repeatable and result.attack.recovery().what == "1 of the 2 key parts"
    assert "key[0] from about" in result.attack.conclusion and "success rate" in result.conclusion


@pytest.mark.parametrize("gain", [0, 1])
def test_a_key_that_leaks_by_itself_leaves_no_count_of_traces(gain):
    plaintext, key = random_bytes(rng(), 2, 2000, 2)
    x = np.c_[devices.weights_of(rng(1), SBOX[plaintext ^ key]), devices.weights_of(rng(2), key, gain=gain)]
    result = ib.evaluate(ib.Dataset(x, fields={"plaintext": plaintext, "key": key}))
    assert ("The key itself shows" in result.conclusion) == (result.attack_traces is None) == bool(gain)


def test_the_picture_marks_each_leak_on_the_mean_trace():
    outputs = random_bytes(rng(), 1000, 6)
    result = ib.evaluate(devices.with_outputs(rng(1), devices.weights_of(rng(2), outputs[:, ::-1]), outputs))
    mean, marks = result.places.series
    assert (marks.x.tolist(), list(marks.names)) == (list(range(6)), list("543210"))
    np.testing.assert_allclose(mean.y, [4] * 6 + [0] * 4, atol=0.6)
    assert [line.label for line in result.snr.view().charts[0].series] == [
        "first_sbox[i], the highest of 6",
        "peak",
    ]


def test_more_traces_are_not_advised_where_only_the_plaintext_leaks():
    plaintext, fixed = random_bytes(rng(), 1000, 1), rng(1).random(1000) < 0.5
    plaintext[fixed] = 0
    fields = {"plaintext": plaintext, "key": random_bytes(rng(2), 1000, 1)}
    result = ib.evaluate(ib.Dataset(devices.weights_of(rng(3), plaintext), fields=fields))
    assert result.leaks and "plaintext or ciphertext itself" in result.conclusion


def test_a_change_to_one_key_is_no_drift():
    plaintext, key = random_bytes(rng(), 2, 2000, 2)
    key[1600:] = 255
    x = np.c_[devices.weights_of(rng(1), SBOX[plaintext ^ key]), HW[key] + rng(2).normal(size=key.shape)]
    data = ib.Dataset(x, fields={"plaintext": plaintext, "key": key})
    whole = ib.evaluate(data, "pooled")
    apart = ib.evaluate(data.take(slice(1600)), "pooled", test=data.take(slice(1600, None)))
    assert "rift" not in " ".join(
        [*whole.findings, whole.conclusion, repr(apart)]
    ) and "other keys" in " ".join(apart.findings)
    assert "Drift" in " ".join(
        ib.evaluate(data.replace(x=x + np.linspace(0, 3, 2000)[:, None]), "pooled").findings
    )


def test_a_fold_of_other_keys_is_attacked_where_the_last_shares_its_key():
    plaintext, key = random_bytes(rng(), 2, 3000, 2)
    key[1800:] = 7
    x = devices.weights_of(rng(1), SBOX[plaintext ^ key])
    attack = ib.evaluate(ib.Dataset(x, fields={"plaintext": plaintext, "key": key})).attack
    assert attack.kind == "rank" and attack.recovery().traces < 25


def test_a_bare_leak_of_one_byte_hides_no_masked_one():
    (plaintext, key), mask = random_bytes(rng(), 2, 3000, 2), random_bytes(rng(1), 3000)
    outputs = SBOX[plaintext ^ key]
    x = np.c_[
        devices.weights_of(
            rng(2), np.c_[mask, outputs[:, 1] ^ mask, outputs[:, 0] ^ plaintext[:, 0]], gain=2
        ),
        devices.weights_of(rng(3), outputs[:, :1], gain=1),
    ]
    result = ib.evaluate(ib.Dataset(x, fields={"plaintext": plaintext, "key": key}))
    assert {each.target: each.lower.value for each in result.bounds.targets}["first_sbox[1]"] > 0.03


def test_plain_noise_keeps_to_no_levels():
    data = ib.Dataset(rng().normal(size=(4000, 400)), rng(1).integers(2, size=4000))
    assert [each.kind for each in ib.information_bounds(data, "auto").diagnostics] == ["no_leak"]


@pytest.mark.parametrize("lost", [0, 50])
def test_groups_that_alternate_cannot_be_told_from_the_scope(lost):
    y = np.arange(4000) % 2
    data = ib.Dataset(rng().normal(size=(4000, 10)) + 0.2 * y[:, None], y)
    data = data.take(np.sort(rng(1).permutation(4000)[lost:]))
    for result in ib.ttest(data), ib.snr(data), ib.evaluate(data):
        assert "even and odd" in result.conclusion and "nconclusive" in result.conclusion
    assert ib.ttest(data, independent=True).leaks
    assert "even and odd" not in ib.ttest(data.replace(x=rng(2).normal(size=(len(data), 3)))).conclusion


@pytest.mark.parametrize(("keys", "bits"), [([7], 0), ([7, 9], 1), ([7, 7, 9, 11], 1.5)])
def test_what_the_plaintext_leaves_of_a_target_is_the_entropy_of_its_keys(keys, bits):
    fields = {"plaintext": random_bytes(rng(), 400), "key": np.resize(np.uint8(keys), 400)}
    data = ib.Dataset(rng(1).normal(size=(400, 2)), fields=fields, target="sbox(plaintext ^ key)")
    assert ib.prepare(data).few_keys[0].unexplained() == pytest.approx(bits)


def test_a_plaintext_leak_gets_no_credit_where_a_fifth_has_one_key():
    plaintext, key = random_bytes(rng(), 2, 20_000, 1)
    key[rng(1).random(20_000) < 0.2] = 7
    x = HW[SBOX[plaintext ^ 200] ^ SBOX[plaintext]] + 3 * np.unpackbits(plaintext, axis=1)
    data = ib.Dataset(x + rng(2).normal(size=x.shape), fields={"plaintext": plaintext, "key": key})
    assert ib.information_bounds(data.replace(target="plaintext[0] ^ key[0]"), "pooled").lower.value == 0


def test_key_parts_in_one_sample_are_no_noise_to_an_attack_on_both():
    random, traces = rng(), 8
    plaintext, key = random.integers(256, size=(2, 3000, 2), dtype=np.uint8)
    x = HW[SBOX[plaintext ^ key]].sum(axis=1, keepdims=True) + random.normal(0, 0.2, (3000, 1))
    data = ib.Dataset(x, fields={"plaintext": plaintext, "key": key}, target="hw(sbox(plaintext ^ key))")
    wins = 0
    for inputs, own in zip(plaintext[: 40 * traces].reshape(40, traces, 2), key, strict=False):
        first, second = HW[SBOX[inputs.T[:, None] ^ np.arange(256)[:, None]]].astype(np.float32)
        seen = first[own[0]] + second[own[1]] + random.normal(0, 0.2, traces).astype(np.float32)
        wins += np.square(first[:, None] + second - seen).sum(axis=2).argmin() == own @ [256, 1]
    result = ib.evaluate(data)
    assert wins >= 38 and 3 <= result.attack_traces.value <= result.key_traces.value <= traces
    assert result.bounds.attack_traces.value <= traces
    assert result.bounds.targets[0].known_noise == pytest.approx(2 / 2.04, abs=0.01)
    assert "98% of the noise" in page(result)["How much?"] and "98% of the noise" in str(result.bounds)


def test_stored_labels_do_not_hide_an_order():
    data = ib.Simulation(aes=True, shuffled=True, snr=4, label="hw").sample(600)
    result = ib.evaluate(ib.Dataset(data.x, data.targets[0].values, fields=data.fields))
    assert result.bounds.settings["shuffled_by"] == "order" and result.attack.full_key.traces_measured < 30
    assert "does not cover a shuffle" in page(result)["How much?"] and not result.findings


@pytest.mark.parametrize("transition", [True, False])
def test_a_limit_on_masked_values_does_not_leave_out_a_bare_leak(transition):
    """Another byte that leaks bare is a target, and so is covered."""
    random = rng()
    plaintext, key, masks = random.integers(256, size=(3, 3000, 16), dtype=np.uint8)
    inputs, mask = (plaintext ^ key).T, masks[:, 0]
    bare = SBOX[inputs[0]] ^ inputs[0] if transition else SBOX[inputs[1]]
    x = np.c_[2 * HW[mask], 2 * HW[SBOX[inputs[0]] ^ mask], 0.3 * HW[bare]] + random.normal(size=(3000, 3))
    fields = {"plaintext": plaintext, "key": key, "masks": mask}
    result = ib.evaluate(
        ib.Dataset(x, fields=fields, target=None if transition else "hw(sbox(plaintext[0:2] ^ key[0:2]))")
    )
    assert result.bounds.settings["intermediates"] and result.other_bounds[0].lower.value > 0
    assert (
        (result.attack_traces is None)
        == ("There is no upper limit" in page(result)["How much?"])
        == transition
    )
