import json

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scalib.attacks import Cpa

import infobound as ib
from infobound.data.targets.ciphers import aes
from infobound.data.targets.evaluation import evaluate_targets
from infobound.leakage.attacks.cpa.correlation import peaks_of
from infobound.leakage.attacks.cpa.walsh import early_peaks
from infobound.leakage.keys.hypotheses import Hypotheses, aims_of

KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
FIRST_ROUND = "hw(sbox(plaintext ^ key))"
LAST_ROUND = "hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))"


def leaking(expression, fields, noise=1.0, seed=0, spare=3):
    """One sample for each target, and some of noise alone."""
    labels = np.column_stack([target.values for target in evaluate_targets(expression, fields)])
    x = noise * np.random.default_rng([seed, 1]).normal(size=(len(labels), labels.shape[1] + spare))
    x[:, : labels.shape[1]] += labels
    return x


def aes_fields(rows, seed=0, width=16):
    plaintext = np.random.default_rng(seed).integers(256, size=(rows, width), dtype=np.uint8)
    return {
        "plaintext": plaintext,
        "key": np.broadcast_to(np.frombuffer(KEY[:width], np.uint8), (rows, width)),
    }


def pearson(predictions, x):
    first, second = (each - each.mean(0) for each in (predictions.astype(float), x.astype(float)))
    return first.T @ second / np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([60, 900]),
    dtype=st.sampled_from(["int16", "float64"]),
    distance=st.booleans(),
    varying=st.booleans(),
)
def test_correlations_and_ranks_match_the_definition(seed, rows, dtype, distance, varying):
    rng = np.random.default_rng(seed)
    p, m, key = rng.integers(256, size=(3, rows), dtype=np.uint8)
    key = key if varying else np.full(rows, key[0])
    expression, fields = (
        "hw(sbox(p ^ key) ^ m)" if distance else "hw(sbox(p ^ key))",
        {"p": p, "m": m, "key": key},
    )
    x = (20_000 + 10 * leaking(expression, fields, 4, seed, 20)).astype(dtype)
    result = ib.cpa(ib.Dataset(x, fields=fields, target=expression))
    guesses = np.arange(256) ^ (key[:, None] if varying else 0)
    predictions = np.bitwise_count(aes.SBOX[p[:, None] ^ guesses] ^ m[:, None] * distance)
    np.testing.assert_allclose(result[0].values, pearson(predictions, x), atol=2e-6)
    for count, rank in zip(result.counts[3:], result[0].ranks[3:], strict=True):
        peaks = np.abs(pearson(predictions[:count], x[:count])).max(axis=1)
        leads = peaks - peaks[0 if varying else key[0]]
        assert 1 + (leads > 1e-5).sum() <= rank <= (leads > -1e-5).sum()


@pytest.mark.parametrize("offset", [0, 25_000])
def test_equals_scalib_on_measured_traces(sca101, offset):
    x = np.rint(np.load(sca101 / "lab3_3_traces.npy")[:, 1900:2200] * 1024 + offset).astype(np.int16)
    plaintext = np.load(sca101 / "lab3_3_textin.npy")[:, :2]
    result = ib.cpa(ib.Dataset(x, fields={"plaintext": plaintext}), FIRST_ROUND)
    weights, peer = np.bitwise_count(aes.SBOX).astype(float), Cpa(256, Cpa.Xor)
    peer.fit_u(x, plaintext.astype(np.uint16))
    theirs = peer.get_correlation(np.tile(weights[None, :, None], (2, 1, 300)))
    for part, column, values in zip(result.results, plaintext.T, theirs, strict=True):
        # SCALib divides by the deviation that the predictions have over all inputs, not over those that occur,
        # and takes the unbiased variance of the traces.
        deviations = weights[column[:, None] ^ np.arange(256)].std(axis=0)[:, None] * np.sqrt(2500 / 2499)
        np.testing.assert_allclose(part.values * deviations / weights.std(), values, atol=2e-6)


@pytest.mark.parametrize(("most_rows", "dtype"), [(10**6, "int16"), (10**6, "float32"), (100, "uint8")])
def test_the_peaks_after_each_count_match_the_definition(monkeypatch, most_rows, dtype):
    monkeypatch.setattr("infobound.leakage.attacks.cpa.walsh.MOST_ROWS", most_rows)
    fields, counts = aes_fields(700, width=3), np.array([10, 70, 300, 700])
    x = (100 + 5 * leaking(FIRST_ROUND, fields, 3, spare=82)[:, ::-1]).astype(dtype)
    data = ib.Dataset(np.column_stack([np.full(700, 9, dtype), x]), fields=fields)
    targets = [Hypotheses.of(aim, data.fields) for aim in aims_of(data, [FIRST_ROUND])]
    assert len(early_peaks(data.x, targets, counts)[0]) == (counts <= most_rows).sum()
    for peaks, column in zip(peaks_of(data.x, targets, counts), fields["plaintext"].T, strict=True):
        predictions = np.bitwise_count(aes.SBOX[column[:, None] ^ np.arange(256)])
        expected = [np.abs(pearson(predictions[:count], x[:count])).max(axis=1) for count in counts]
        np.testing.assert_allclose(np.abs(peaks), expected, atol=2e-6)


def test_only_an_xor_is_transformed_and_a_nan_is_named():
    fields = aes_fields(300, width=1)
    x = leaking(FIRST_ROUND, fields)
    data = ib.Dataset(x.copy(), fields=fields)
    (aim,) = aims_of(data, ["hw((plaintext + key) % 256)"])
    assert not len(early_peaks(data.x, [Hypotheses.of(aim, data.fields)], np.array([100]))[0])
    x[5, 2] = np.nan
    with pytest.raises(ib.DataError, match="NaN at row 5, column 2"):
        ib.cpa(ib.Dataset(x, fields=fields), FIRST_ROUND)


def test_panels_and_strips_change_nothing(monkeypatch):
    fields = aes_fields(1500, width=2)
    data = ib.Dataset(leaking(FIRST_ROUND, fields, 6, spare=58)[:, ::-1], fields=fields, target=FIRST_ROUND)
    whole = ib.cpa(data)
    monkeypatch.setattr("infobound.leakage.attacks.cpa.correlation.PANEL_VALUES", 40 * 528)
    monkeypatch.setattr("infobound.statistics.class_sums.summation.SUM_BYTES", 1)
    for part, cut in zip(whole.results, ib.cpa(data).results, strict=True):
        np.testing.assert_allclose(cut.peaks, part.peaks, atol=1e-6)
        np.testing.assert_allclose(cut.envelope, np.abs(part.values).max(axis=0), atol=1e-6)
        assert (cut.sample, cut.verdict, cut.values) == (part.sample, "found", None)


def test_measured_software_gives_its_key_unasked(cli, sca101):
    plaintext = f"plaintext={sca101 / 'lab3_3_textin.npy'}"
    shown = cli("cpa", sca101 / "lab3_3_traces.npy", "--field", plaintext, "--target", FIRST_ROUND, "--json")
    rows = json.loads(shown.stdout)["results"]
    assert bytes(row["best_guess"] for row in rows) == KEY
    assert all(row["found"] and row["rank"] is None for row in rows)


def test_measured_hardware_gives_its_key_without_a_target(test_data):
    data = ib.load(test_data / "traces/dpa_v2_sub.ets")
    key = data.fields["key"][0].tobytes()
    result = ib.cpa(data.replace(fields={name: data.fields[name] for name in ("plaintext", "ciphertext")}))
    assert bytes(result.best_guesses) == aes.key_schedule(key)[10].tobytes()
    assert result.key == key
    assert key.hex() in result.conclusion


def test_the_leak_of_the_plaintext_gives_no_key():
    fields = aes_fields(20_000, width=4)
    result = ib.cpa(
        ib.Dataset(leaking("hw(plaintext)", fields), fields={"plaintext": fields["plaintext"]}), FIRST_ROUND
    )
    assert all(part.p_value < 1e-20 and not part.found for part in result.results)
    assert result.conclusion.startswith("Inconclusive")


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.study
def test_noise_and_other_bytes_pass_for_a_key_in_at_most_one_run_of_twenty(repeats):
    found = 0
    for seed in range(60):
        fields = {
            name: np.repeat(values, repeats, 0) for name, values in aes_fields(2000 // repeats, seed).items()
        }
        data = ib.Dataset(leaking(f"{FIRST_ROUND}[1:]", fields, seed=seed), fields=fields)
        found += ib.cpa(data, f"{FIRST_ROUND}[0]", experiments=0)[0].verdict != "noise"
    assert found <= 3


def test_the_full_key_is_ranked_on_separate_attacks(cli, tmp_path):
    fields = aes_fields(6000, width=4)
    with h5py.File(tmp_path / "traces.h5", "w") as file:
        file.create_dataset("traces", data=leaking(FIRST_ROUND, fields, 2), chunks=(500, 7))
        file.update(fields)
    shown = cli(
        "cpa", tmp_path / "traces.h5", "--target", FIRST_ROUND, "--json", "--report", tmp_path / "c.html"
    )
    document = json.loads(shown.stdout)
    key = document["full_key"]
    assert (key["attacks"][0], key["attacks"][-1], key["log2_rank"][-1], key["repeatable"]) == (
        10,
        1,
        0,
        True,
    )
    assert key["log2_rank"][0] > 15
    assert 50 <= key["traces_measured"] <= 150
    assert "2b 7e 15 16" in document["conclusion"]


def test_a_wrong_key_is_named():
    fields = aes_fields(500, width=2)
    data = ib.Dataset(leaking(FIRST_ROUND, fields), fields=fields | {"key": b"\x2b\x00"}, target=FIRST_ROUND)
    result = ib.cpa(data)
    assert "does not fit 1 of 2 key parts: other guesses stand out (key[1] = 7e)" in result.conclusion
    assert result.contradicts_key and not ib.cpa(data.replace(fields=fields)).contradicts_key


@pytest.mark.parametrize(("rows", "how"), [(6000, "of 10 separate attacks"), (300, "in one attack")])
def test_a_recovery_says_how_it_was_measured(rows, how):
    fields = aes_fields(rows, width=4)
    assert (
        how in ib.cpa(ib.Dataset(leaking(FIRST_ROUND, fields, 2), fields=fields), FIRST_ROUND).recovery().how
    )


@pytest.mark.parametrize(
    ("expression", "size", "width", "key"),
    [
        ("hw(p * key % 3329)", 3329, 1, [1234]),
        ("hw(box(p ^ key))", 1024, 1, [777]),
        ("hw(des_sbox(des_expand(p) ^ des_round_key(key, 0)))[2]", 256, 8, list(KEY[:8])),
        ("hw(present_sbox(nibbles(p) ^ present_round_key(key, 0)))[3]", 256, 8, list(KEY[:10])),
    ],
)
def test_other_algorithms_give_their_key_unasked(expression, size, width, key):
    rng = np.random.default_rng(0)
    public = {
        "p": rng.integers(size, size=(2000, width)),
        "box": np.broadcast_to(rng.permutation(1024), (2000, 1024)),
    }
    fields = public | {"key": np.broadcast_to(key, (2000, len(key)))}
    x = leaking(expression, fields, 0.5)
    blind, told = (ib.cpa(ib.Dataset(x, fields=each), expression)[0] for each in (public, fields))
    assert (blind.found, blind.best_guess, blind.rank, told.rank) == (True, told.true_guess, None, 1)


def test_a_linear_target_cannot_tell_a_guess_from_its_complement():
    fields = aes_fields(2000, width=1)
    part = ib.cpa(ib.Dataset(leaking("hw(plaintext ^ key)", fields), fields=fields), "hw(plaintext ^ key)")[0]
    assert (part.verdict, part.rank) == ("close", 1.5)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (None, "needs a target"),
        ("hw(plaintext)[0]", "reads 0"),
        ("hw(key)", "nothing but the key"),
        ("one ^ key", "same in every"),
    ],
)
def test_bad_targets_get_a_message(target, message):
    fields = aes_fields(100, width=2) | {"one": 1}
    with pytest.raises(ib.DataError, match=message):
        ib.cpa(ib.Dataset(leaking("plaintext", fields), fields=fields), target)


def test_encryption_and_the_inverse_schedule():
    block = np.frombuffer(bytes.fromhex("3243f6a8885a308d313198a2e0370734"), np.uint8)[None]
    assert aes.encrypt(block, KEY).tobytes().hex() == "3925841d02dc09fbdc118597196a0b32"
    assert {aes.first_key(each, number).tobytes() for number, each in enumerate(aes.key_schedule(KEY))} == {
        KEY
    }


def test_a_wrong_target_gives_no_key_but_a_rough_one_does(sca101):
    x, plaintext = np.load(sca101 / "lab3_3_traces.npy")[:, 1900:2900], np.load(sca101 / "lab3_3_textin.npy")
    data = ib.Dataset(x, fields={"plaintext": plaintext})
    wrong, rough = ib.cpa(data, "hw(inv_sbox(plaintext ^ key))"), ib.cpa(data, "sbox(plaintext ^ key)")
    assert {part.verdict for part in wrong.results} == {"input"}
    assert bytes(part.best_guess for part in rough.results if part.found) == KEY


@pytest.mark.parametrize("expression", [LAST_ROUND, "hd(plaintext[::-1], sbox(plaintext ^ key))"])
def test_a_distance_split_into_class_sums_is_the_same(monkeypatch, expression):
    fields = aes_fields(9000)
    fields["ciphertext"] = aes.encrypt(fields["plaintext"], KEY)
    expression = f"({expression})[:3]"
    data = ib.Dataset(1000 + leaking(expression, fields, 8, spare=70), fields=fields, target=expression)
    direct = ib.cpa(data, experiments=0)
    for name in "SPLIT_ROWS", "SPLIT_SAMPLES":
        monkeypatch.setattr(f"infobound.leakage.attacks.cpa.correlation.{name}", 0)
    monkeypatch.setattr("infobound.leakage.attacks.cpa.correlation._add_directly", None)
    monkeypatch.setattr("infobound.leakage.attacks.cpa.correlation.PASS_GUESSES", 600)
    for plain, split in zip(direct.results, ib.cpa(data, experiments=0).results, strict=True):
        np.testing.assert_allclose(split.values, plain.values, atol=1e-6)
        assert split.found


@pytest.mark.parametrize(
    ("word", "target", "inputs", "guesses", "spread"),
    [
        ("ascon_sbox((key & 3) << 2 | p)", "hw({})", 4, 4, 0.5),
        ("present_sbox(p ^ key)", "{} >> 1 & 1", 16, 16, 0),
        ("present_sbox(p ^ key)", "{}", 16, 16, 1),
        ("des_sbox2(p ^ key)", "hw(des_sbox1(p ^ key))", 64, 64, 0),
    ],
)
def test_a_small_sbox_gives_its_key_or_none(word, target, inputs, guesses, spread):
    wrong = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        public, key = {"p": rng.integers(inputs, size=4000)}, int(rng.integers(guesses))
        bits = (
            evaluate_targets(word, public | {"key": np.full(4000, key)})[0].values[:, None] >> np.arange(5)
            & 1
        )
        noise = rng.normal(size=(4000, 3))
        rough = ib.Dataset(noise + bits @ rng.normal(1, spread, (5, 1)), fields=public)
        part = ib.cpa(rough, target.format(word))[0]
        assert part.best_guess == key or not part.found
        wrong += part.regressed or np.abs(part.peaks).argmax() != key
        # The means of four inputs must fit very closely before no random table would.
        exact = ib.cpa(
            ib.Dataset(noise / (2 if inputs > 4 else 8) + bits.sum(1, keepdims=True), fields=public),
            f"hw({word})",
        )[0]
        assert (exact.best_guess, exact.found) == (key, True)
    assert wrong


@pytest.mark.parametrize(
    ("word", "guesses", "draws"),
    [
        ("(p + key) % 256", 256, 12),
        ("(p + key) % 256 ^ m", 256, 6),
        ("p * key % 251", 251, 12),
        ("sbox(p ^ key)", 256, 60),
    ],
)
def test_bits_that_leak_with_either_sign_give_no_wrong_key(word, guesses, draws):
    wrong = 0
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        public = {name: rng.integers(guesses, size=3000, dtype=np.uint8) for name in "pm"}
        key = int(rng.integers(2, guesses))
        values = evaluate_targets(word, public | {"key": np.full(3000, key)})[0].values
        bits, noise = values[:, None] >> np.arange(8) & 1, rng.normal(size=(3000, 2))
        part = ib.cpa(ib.Dataset(noise + bits @ rng.normal(size=(8, 1)), fields=public), f"hw({word})")[0]
        assert part.best_guess == key or not part.found
        wrong += part.regressed or np.abs(part.peaks).argmax() != key
    exact = ib.cpa(ib.Dataset(noise + bits.sum(1, keepdims=True), fields=public), f"hw({word})")[0]
    assert wrong and (exact.best_guess, exact.found) == (key, True)


@pytest.mark.parametrize("step", [1, -1])
def test_an_encryption_confirms_only_the_guesses_that_it_used(step):
    plaintext = aes_fields(400)["plaintext"]
    fields = {"plaintext": plaintext, "ciphertext": aes.encrypt(plaintext, KEY), "key": bytes(16)}
    data = ib.Dataset(leaking(FIRST_ROUND, aes_fields(400)), fields=fields)
    result = ib.cpa(data, ["hw(inv_sbox(plaintext ^ key))", FIRST_ROUND][::step], experiments=0)
    assert result.key == bytes(part.best_guess for part in result.results if part.found) == KEY
    assert "The stated key is another" in result.conclusion


def test_a_missing_key_is_as_wide_as_its_mask():
    u = np.random.default_rng(0).integers(-1664, 1665, 200)
    x = np.bitwise_count(u * 1000 & 0xFFFF)[:, None] + np.random.default_rng(1).normal(0, 0.3, (200, 2))
    part = ib.cpa(ib.Dataset(x, fields={"u": u}), "hw(u * key & 0xffff)")[0]
    assert (part.best_guess, part.found) == (1000, True)
