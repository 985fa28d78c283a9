import functools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scalib.postprocessing import rank_nbin

import infobound as ib
from infobound.data.targets.ciphers.aes import SBOX
from infobound.leakage.attacks.experiments import Plan
from infobound.leakage.attacks.success import traces_needed

TARGET = "hw(sbox(plaintext ^ key))"


def capture(seed, rows, key=None, width=4, noise=2.0):
    """Byte i leaks its weight at sample i. Without a `key`, each trace has its own."""
    rng = np.random.default_rng(seed)
    plaintext, keys = rng.integers(256, size=(2, rows, width), dtype=np.uint8)
    keys = keys if key is None else np.full((rows, width), key, np.uint8)
    x = np.bitwise_count(SBOX[plaintext ^ keys]) + noise * rng.normal(size=(rows, width))
    return ib.Dataset(x, fields={"plaintext": plaintext, "key": keys}, target=TARGET)


def exact_evidence(data, noise=2.0):
    """Rows x bytes x guesses of the true log-likelihoods, with the true key as guess 0."""
    inputs = data.fields["plaintext"] ^ data.fields["key"]
    weights = np.bitwise_count(SBOX[inputs[..., None] ^ np.arange(256, dtype=np.uint8)])
    return (-((data.x[:][..., None] - weights) ** 2) / (2 * noise**2)).astype(np.float32)


@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.integers(1, 16), min_size=1, max_size=5),
    scores=st.sampled_from(["smooth", "tied", "wide", "impossible"]),
    accuracy=st.sampled_from([0.1, 3]),
)
def test_the_bracket_holds_the_exact_count(seed, sizes, scores, accuracy):
    rng = np.random.default_rng(seed)
    parts = [
        rng.integers(3, size=size) * 1.0 if scores == "tied" else rng.normal(size=size) for size in sizes
    ]
    parts = [np.exp(8 * part) for part in parts] if scores == "wide" else parts
    key = [int(rng.integers(size)) for size in sizes]
    if scores == "impossible":
        parts = [
            np.where((part < -1) & (np.arange(len(part)) != true), -np.inf, part)
            for part, true in zip(parts, key, strict=True)
        ]
    leads = functools.reduce(np.add.outer, [part - part[true] for part, true in zip(parts, key, strict=True)])
    least, most = np.log2(1 + (leads > 0).sum()), np.log2((leads >= 0).sum())
    low, high = ib.rank_bracket(parts, key, accuracy)
    assert low <= least + 1e-12 and most - 1e-12 <= high
    assert scores != "smooth" or high - low <= accuracy


def test_brackets_overlap_scalibs_from_the_first_rank_to_the_last():
    rng, lows = np.random.default_rng(0), []
    for advantage in np.r_[np.linspace(0, 4, 17), 7]:
        scores = rng.normal(size=(16, 256))
        scores[:, 0] += advantage
        low, high = ib.rank_bracket(scores, [0] * 16)
        least, _, most = np.log2(rank_nbin(scores.max() - scores, np.zeros(16, int), 4096, "hist"))
        assert low <= most + 1e-6 and least - 1e-6 <= high and high - low <= 0.1
        lows.append(low)
    assert min(lows) == 0 and max(lows) > 120


@pytest.mark.parametrize(
    ("scores", "key"), [([[0, 1]], [2]), ([[0, np.nan]], [0]), ([[0, 1]], [0, 0]), ([], [])]
)
def test_bad_scores_get_a_message(scores, key):
    with pytest.raises(ib.DataError, match="needs"):
        ib.rank_bracket(scores, key)


def test_the_full_key_is_measured_jointly():
    result = ib.key_rank(
        capture(0, 20_000, width=2), "pooled", test=capture(1, 8000, 0x2B, 2), max_traces=200, experiments=600
    )
    key, totals = (
        result.full_key,
        exact_evidence(capture(2, 20 * 1000, 0x2B, 2)).reshape(1000, 20, 2, 256).sum(axis=1),
    )
    ranks = np.array([1 + (np.add.outer(*each) > each[0, 0] + each[1, 0]).sum() for each in totals])
    at = key.counts.tolist().index(20)
    assert key.success_rate[at] == pytest.approx(np.mean(ranks == 1), abs=0.06)
    assert key.log2_rank[at] == pytest.approx(np.log2(np.median(ranks)), abs=1)
    assert (key.log2_rank_bracket[0] <= key.log2_rank).all() and (
        key.log2_rank <= key.log2_rank_bracket[1]
    ).all()
    assert result.recovery() == (key.traces_measured, key.name, "in 90% of 600 attacks")
    assert key.traces_measured > max(rank.traces_measured for rank in result.results)
    assert result.conclusion.startswith(
        f"The 16-bit key of these 2 parts is recovered in 90% of attacks from {key.traces_measured} "
    )


@pytest.mark.parametrize(
    ("rows", "noise", "words"),
    [
        (200, 2, "is recovered. It ranks first"),
        (25, 2, "within reach"),
        (8, 2, "narrowed down"),
        (200, 300, "Inconclusive"),
    ],
)
def test_the_conclusion_says_what_is_left_of_the_key(rows, noise, words):
    data, test = capture(0, 5000, None, 16, noise), capture(1, rows, 0x2B, 16, noise)
    assert words in ib.key_rank(data, "pooled", test=test, experiments=20).conclusion[:90]


@pytest.mark.study
def test_a_claimed_success_rate_is_true_and_its_range_covers_the_count():
    counts = np.arange(1, 121)
    plan = Plan(200, counts, 0, 0, counts[:1])
    truth = (
        Plan(4000, counts, 0, 0, counts[:1])
        .run(exact_evidence(capture(0, 60_000, 7, 1))[:, 0])
        .wins.mean(axis=0)
    )
    true_count = counts[np.argmax(truth >= 0.9)]
    claims, covered = {120: [], 480: []}, 0
    for seed in range(1, 61):
        for rows, claimed in claims.items():
            rates = plan.run(exact_evidence(capture(seed, rows, 7, 1))[:, 0]).wins.mean(axis=0)
            needed = traces_needed(counts, rates, 0.9, 200, rows)
            claimed += [truth[needed.traces - 1]] if needed.repeatable else []
        covered += needed.low <= true_count <= (needed.high or np.inf)
    assert claims[120] == []
    assert len(claims[480]) > 40 and np.mean(claims[480]) > 0.87
    assert covered >= 55


@pytest.mark.parametrize("repeats", [1, 10])
@pytest.mark.study
def test_a_byte_that_does_not_leak_is_recovered_in_at_most_one_run_of_twenty(repeats):
    def without_leak(seed, key):
        data = capture(seed, 1000 // repeats, key, 16, 0).take(np.repeat(np.arange(1000 // repeats), repeats))
        x = data.x[:, 1:] + np.random.default_rng(seed).normal(size=(1000, 15))
        return ib.Dataset(x, fields=data.fields, target=f"{TARGET}[0]")

    ranks = [
        ib.key_rank(without_leak(seed, None), "pooled", test=without_leak(100 + seed, 7), experiments=20)[0]
        for seed in range(40)
    ]
    assert sum(rank.recovered or rank.fits_better is not None for rank in ranks) <= 2


@pytest.mark.parametrize(("guesses", "success"), [(2, 0.52), (4, 0.27)])
def test_a_low_success_rate_on_a_small_part_must_beat_chance(guesses, success):
    def recovered(seed, leak):
        rng = np.random.default_rng(seed)
        p = rng.choice(guesses, 2000, p=rng.dirichlet(np.full(guesses, 200)))
        data = ib.Dataset(
            rng.normal(size=(2000, 1)), fields={"p": p, "key": 1}, target=f"(p ^ key) & {guesses - 1}"
        )
        # A model's bias favours some guess, as the inputs are uneven.
        logits = rng.normal(size=(2000, guesses)) + 3 * rng.normal(size=guesses)
        logits[np.arange(2000), p ^ 1] += leak
        return ib.key_rank(data, predictions=logits, success=success, experiments=30).recovery() is not None

    assert sum(recovered(seed, 0) for seed in range(60)) <= 2
    assert sum(recovered(seed, 1) for seed in range(10)) == 10


@pytest.mark.parametrize("word", ["sbox(p ^ key)", "hw(sbox(p ^ key))", "hw((p + key) % 256)"])
def test_a_wrong_key_is_disputed_but_a_leak_of_the_plaintext_is_no_reason(word):
    def disputed(seed, leak, stated):
        rng = np.random.default_rng(seed)
        p, key = rng.integers(256, size=(2, 7000), dtype=np.uint8)
        key[4000:] = 7
        x = rng.normal(size=(7000, 2))
        x[:, 0] += np.bitwise_count(ib.Dataset(x, fields={"p": p, "key": key}, target=leak).y)
        key[4000:] = stated
        data = ib.Dataset(x, fields={"p": p, "key": key}, target=word)
        test = data.take(slice(4000, None))
        return ib.key_rank(data.take(slice(4000)), "pooled", test=test, experiments=1).contradicts_key

    assert all(disputed(seed, word.removeprefix("hw"), 8) for seed in range(3))
    assert "+" in word or sum(disputed(seed, "p", 7) for seed in range(15)) == 0


def test_a_wrong_key_is_questioned_where_the_plaintext_leaks_far_more():
    rng = np.random.default_rng(0)
    p, key = rng.integers(256, size=(2, 10_000), dtype=np.uint8)
    key[5000:] = 7
    data = ib.Dataset(np.zeros((10_000, 1)), fields={"p": p, "key": key}, target="hw(sbox(p ^ key))")
    x = (data.y + 4.0 * np.bitwise_count(p))[:, None] + rng.normal(size=(10_000, 2))
    for stated in 7, 8:
        key = np.r_[key[:5000], np.full(5000, stated, np.uint8)]
        data = ib.Dataset(x, fields={"p": p, "key": key}, target="hw(sbox(p ^ key))")
        result = ib.key_rank(
            data.take(slice(5000)), "pooled", test=data.take(slice(5000, None)), experiments=5
        )
        assert result[0].outranked == ("(key = 0x07)" in result.conclusion) == (stated == 8)


def test_a_key_carried_to_traces_of_another_is_noticed(cli, tmp_path):
    for name, data in ("profiling", capture(0, 4000, 0x2B, 1)), ("attack", capture(1, 1000, 0x7E, 1)):
        np.savez(tmp_path / name, traces=data.x[:], plaintext=data.fields["plaintext"])
    command = (
        "rank",
        tmp_path / "profiling.npz",
        "--test",
        tmp_path / "attack.npz",
        "--target",
        TARGET,
        "--json",
    )
    carried = cli(*command, "--field", "key=2b")
    assert (
        "Another key fits the attack traces better than the stated one (key = 0x7e)"
        in json.loads(carried.stdout)["conclusion"]
    )
    assert "assumed" in carried.stderr
    assert (
        "is recovered"
        in json.loads(cli(*command, "--field", "key=2b", "--test-field", "key=7e").stdout)["conclusion"]
    )


def test_saved_posteriors_give_the_same_attack_as_predictions(cli, tmp_path):
    data, test = capture(0, 5000, width=2), capture(1, 1500, 0x2B, 2)
    own = ib.key_rank(data, "pooled", test=test, posteriors=tmp_path / "posteriors.npz")
    with np.load(tmp_path / "posteriors.npz") as saved:
        probabilities = np.stack([saved["posteriors_0"], saved["posteriors_1"]], axis=1)
        assert (saved["targets"][1], saved["rows_1"][-1], len(saved["classes_1"])) == (
            test.targets[1].name,
            1499,
            9,
        )
    np.testing.assert_allclose(probabilities.sum(axis=2), 1)
    logits = np.log(probabilities) + np.random.default_rng(0).normal(size=(1500, 2, 1))
    np.savez(tmp_path / "attack", traces=test.x[:], **test.fields)
    np.save(tmp_path / "logits", logits.astype(np.float32))
    shown = cli(
        "rank",
        tmp_path / "attack.npz",
        "--target",
        TARGET,
        "--predictions",
        tmp_path / "logits.npy",
        "--json",
    )
    given = ib.key_rank(data, test=test, predictions=probabilities)
    assert "read as logits" in shown.stderr
    assert json.loads(shown.stdout)["full_key"]["traces_measured"] == given.full_key.traces_measured
    assert given.full_key.traces_measured == pytest.approx(own.full_key.traces_measured, rel=0.1)
    assert given[1].pi.value == pytest.approx(own[1].pi.value, abs=1e-3)


def test_predictions_follow_the_rows_that_screening_keeps():
    data = capture(0, 400, 0x2B, 20).take(np.r_[0, 0, 0:400]).replace(target=f"{TARGET}[0]")
    logits = np.where(np.arange(9) == data.y[:, None], 0, -np.inf)
    result = ib.key_rank(data, predictions=logits)
    assert result.settings["test"]["rows"] == 400
    assert result[0].pi.value == pytest.approx(2.54, abs=0.15)
    for wrong, message in (
        (logits[1:], "401 rows"),
        (np.full((402, 5), 0.2), "5 columns"),
        (logits * np.nan, "NaN"),
        (100 * np.exp(logits), "sums to 100,"),
        (0.9 * np.exp(logits), "sums to 0.9,"),
    ):
        with pytest.raises(ib.DataError, match=message):
            ib.key_rank(data, predictions=wrong)


def test_a_key_modulo_q_is_ranked_first():
    rng = np.random.default_rng(0)
    u, key = rng.integers(3329, size=(2, 5000))
    x = rng.normal(size=(5000, 3)) + np.bitwise_count(u * key % 3329)[:, None]
    (rank,) = ib.key_rank(
        ib.Dataset(x, fields={"u": u, "key": key}, target="hw(u * key % 3329)"), experiments=50
    ).results
    assert (rank.guesses, rank.recovered) == (3329, True)
    assert rank.traces_measured < 20


@pytest.mark.study
def test_measured_hardware_leaves_a_searchable_key(test_data):
    target = "hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))"
    data = ib.load(test_data / "traces/dpa_v2_sub.ets", target=target, rows="0:10000", test_rows="10000:")
    key = ib.key_rank(data, max_traces=2000, experiments=50).full_key
    assert (key.bits, key.counts[-1]) == (128, 2000)
    assert key.log2_rank_bracket[1, -1] <= 36


def test_one_profiling_key_finds_another_although_the_plaintext_leaks_more():
    def keyed(seed, rows, key):
        data = capture(seed, rows, key, 1)
        x = np.random.default_rng([seed, 1]).normal(size=(rows, 30))
        x[:, :10] += 0.5 * np.bitwise_count(data.fields["plaintext"])
        x[:, 20] += 0.4 * data.y
        return ib.Dataset(x, fields=data.fields, target="sbox(plaintext ^ key)")

    data, test = keyed(0, 20_000, 0x2B), keyed(1, 2000, 0x7E)
    (rank,) = ib.key_rank(data, test=test).results
    assert rank.recovered and rank.traces_measured <= 150
    assert not ib.key_rank(data, "pooled", test=test, experiments=20).contradicts_key


def test_inputs_captured_in_blocks_allow_no_claim():
    def in_blocks(seed, key):
        data = capture(seed, 3000, key, 1)
        return data.take(np.argsort(data.y, kind="stable"))

    data, test = in_blocks(0, None), in_blocks(1, 7)
    assert "drift" in ib.key_rank(data, "pooled", test=test, experiments=20).conclusion
    assert ib.key_rank(data, "pooled", test=test, experiments=20, independent=True)[0].recovered


def test_a_model_of_the_public_input_disputes_no_key():
    rng = np.random.default_rng(0)

    def capture(key):
        p = rng.integers(16, size=4000)
        x = rng.normal(size=(4000, 2)) + np.bitwise_count(p)[:, None]
        return ib.Dataset(x, fields={"p": p, "key": key}, target="hw(present_sbox(p ^ key))")

    for key in (2, 5, 12):
        result = ib.key_rank(capture(3), "pooled", test=capture(key), experiments=10)
        assert not result.contradicts_key and result.conclusion.startswith("Inconclusive")
