"""Combining intermediates and seeing through a shuffle, from the options to the key."""

import itertools
import json

import numpy as np
import pytest
from scipy.special import logsumexp

import infobound as ib
from infobound.leakage.findings import Kind
from infobound.models.combined.leaks import matched

BOX = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2])
IN, OUT = "plaintext ^ key", "present_sbox(plaintext ^ key)"
TABLE = ["r_in", "r_out", f"{IN} ^ r_in", f"{OUT} ^ r_out"]


def device(samples, rows=2000, words=1, noise=0.5, seed=0, target=OUT, fixed=None, **sizes):
    """Each sample is a sum of expressions. Keys and plaintexts are nibbles, unless `sizes` say otherwise."""
    rng = np.random.default_rng(seed)
    fields = {name: rng.integers(sizes.pop(name, 16), size=(rows, words)) for name in ("plaintext", "key")}
    fields |= {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    fields |= {"order": np.argsort(rng.random((rows, words)), axis=1)} if "order" in str(samples) else {}
    if fixed is not None:
        fields["key"][:] = fixed
    x = ib.Dataset(np.zeros((rows, 1)), fields=fields, target=samples).y.reshape(rows, -1)
    return ib.Dataset(x + noise * rng.normal(size=x.shape), fields=fields, target=target)


def weights(texts):
    return [f"hw({text})" for text in texts]


def pi(data, test, intermediates, **options):
    return ib.information_bounds(data, ib.Combined(), test=test, intermediates=intermediates, **options).pi


def test_a_masked_scheme_comes_near_the_exact_information():
    named = ["r", f"{IN} ^ r", f"{OUT} ^ r"]
    data, test = (device(weights(named), seed=seed, r=16) for seed in (0, 1))
    word, mask = np.indices((16, 16))
    means = np.bitwise_count(np.stack([mask, word ^ mask, BOX[word] ^ mask], axis=-1))
    logs = logsumexp(-np.square(test.x.read()[:, None, None] - means).sum(axis=-1) / 0.5, axis=2)
    own = logs[np.arange(len(test)), BOX.argsort()[test.y]] - logsumexp(logs, axis=1)
    bounds = ib.information_bounds(data, test=test, intermediates=named)
    assert 0.9 < bounds["combined"].pi.value / (4 + own.mean() / np.log(2)) < 1.01
    adds = {name: each.value for name, each in bounds["combined"].adds.items()}
    assert abs(adds.pop(OUT)) < 0.01 and min(adds.values()) > 0.2
    assert "What each intermediate adds" in repr(bounds)
    assert 1 < bounds.upper.value / (4 + own.mean() / np.log(2)) < 1.5


@pytest.mark.parametrize(
    ("samples", "first", "more"),
    [
        ([f"hw({IN}) + hw({OUT})"], [OUT], IN),
        ([f"hw({OUT})"], [OUT], f"hw({OUT})"),
        (["hw(r)", f"hw({OUT} ^ r)"], ["r", f"{OUT} ^ r"], f"{OUT} ^ r ^ 15"),
        (["hw(r)", f"hw({OUT} ^ r)"], ["r", f"{OUT} ^ r"], f"r ^ {OUT}"),
        (["hw(r)", f"hw({OUT} ^ r) + hw({IN} ^ r)"], ["r", f"{OUT} ^ r"], f"{IN} ^ r"),
        ([f"hw(r) + hw({IN} ^ r)", f"hw({OUT} ^ r)"], ["r", f"{OUT} ^ r"], f"{IN} ^ r"),
        (["hw(r)", f"hw({OUT} ^ r)"], ["r", f"{OUT} ^ r"], f"{IN} ^ r"),
    ],
)
def test_another_intermediate_never_lowers_the_pi(samples, first, more):
    data, test = (device(samples, seed=seed, r=16) for seed in (0, 1))
    before, after = pi(data, test, first), pi(data, test, [*first, more])
    assert after.value > before.value - before.se > 0


def table_masked(seed, **options):
    return device(weights(TABLE), words=6, noise=0.7, seed=seed, r_in=16, r_out=16, **options)


def test_messages_between_traces_beat_each_trace_alone_and_read_no_hidden_field(monkeypatch):
    data, test = table_masked(0), table_masked(1, rows=600, fixed=[3, 1, 4, 1, 5, 9])
    options = {"intermediates": TABLE, "experiments": 40, "max_traces": 150}
    joint = ib.key_rank(data, test=test, **options)
    bare = test.replace(fields={name: test.fields[name] for name in ("plaintext", "key")})
    garbled = test.replace(fields=test.fields | {"r_in": test.fields["r_out"]})
    for other in bare, garbled:
        again = ib.key_rank(data, test=other, **options)
        np.testing.assert_array_equal(
            [each.guessing_entropy for each in again], [each.guessing_entropy for each in joint]
        )
    monkeypatch.setattr("infobound.leakage.attacks.joint.KeyGraph.linked", False)
    assert (
        2 * joint.full_key.traces_measured < ib.key_rank(data, test=test, **options).full_key.traces_measured
    )


def test_a_joint_attack_does_not_favour_the_stated_key():
    data, test = table_masked(0), table_masked(1, rows=300, fixed=[3, 1, 4, 1, 5, 9])
    wrong = test.replace(fields=test.fields | {"key": np.array([[3, 1, 4, 1, 5, 8]])})
    result = ib.key_rank(data, test=wrong, intermediates=TABLE, experiments=10, max_traces=60)
    assert result[5].success_rate[-1] == 0


def test_an_attack_through_a_weight_uses_all_that_the_graph_knows():
    data, test = (device(weights([IN, OUT]), noise=1.5, seed=seed) for seed in (0, 1))
    by_weight, by_word = (
        ib.key_rank(data.replace(target=target), test=test.replace(target=target), intermediates=[IN, OUT])[0]
        for target in (f"hw({OUT})", OUT)
    )
    assert by_weight.traces_measured == pytest.approx(by_word.traces_measured, abs=1)


WORDS = [
    word for share in ("m", "((key - m) % 257)") for word in (f"u * {share} * 40503", f"u * {share} * 9973")
]


def products(samples, seed, **options):
    return device(samples, rows=2500, seed=seed, target="key % 257", key=257, m=257, u=257, **options)


def test_wide_words_leak_by_their_bits_and_distances_and_a_fixed_key_is_attacked(tmp_path):
    signed = [f"hw({word} & 0x5555) + 8 - hw({word} & 0xaaaa)" for word in WORDS[::2]]
    distances = [f"hw({first} ^ {second})" for first, second in (WORDS[:2], WORDS[2:])]
    options = {"intermediates": WORDS, "public": ["u"]}
    for samples in signed, distances:
        bounds = ib.information_bounds(
            products(samples, 0), ib.Combined(), test=products(samples, 1, fixed=77), **options
        )
        assert bounds.lower.value > 0.03 and "training traces alone" in str(bounds.notes)
    rank = ib.key_rank(
        products(distances, 0), test=products(distances, 1, fixed=77), experiments=50, **options
    )[0]
    assert rank.recovered and rank.guesses == 257

    bounds.fitted.save(tmp_path / "model.npz")
    loaded, data = ib.load_model(tmp_path / "model.npz"), products(distances, 2)
    x = np.column_stack([data.x.read(), data.fields["u"]])
    assert loaded.inputs_ == ["u"] and loaded.information(x, data.y).value > 0.05
    np.testing.assert_array_equal(loaded.predict_proba(x[:9]), bounds.fitted.predict_proba(x[:9]))


SLOTS = ["2 * order", "hw(present_sbox(plaintext[order] ^ key[order]))"]


def shuffled(seed, gains=1, **options):
    data = device(SLOTS, words=4, seed=seed, target=f"hw({OUT})", **options)
    return data.replace(x=(data.x.read().reshape(-1, 2, 4) * gains).transpose(0, 2, 1).reshape(-1, 8))


@pytest.mark.parametrize("gains", [1, [1, -1, 1, -1]], ids=["alike", "unlike"])
def test_a_shuffle_whose_index_leaks_hides_little(gains, tmp_path):
    data, test = shuffled(0, gains), shuffled(1, gains)
    bounds = ib.information_bounds(
        data, ib.Combined(), test=test.replace(fields=test.fields | {"order": 0}), shuffled_by="order"
    )
    plain = ib.information_bounds(device([f"hw({OUT})"], rows=8000, target=f"hw({OUT})"), "pooled").pi.value
    assert [row.pi.value for row in bounds.results] == pytest.approx([plain] * 4, abs=0.09)
    bounds.fitted.save(tmp_path / "model.npz")
    loaded = ib.load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict_proba(test.x), bounds.fitted.predict_proba(test.x))


def test_the_commands_take_the_options(cli, tmp_path):
    data = shuffled(0, rows=600)
    np.savez(tmp_path / "traces.npz", traces=data.x.read(), **data.fields)
    for command in ["rank"], ["curve", "--sizes", "200,400", "--repeats", 1], ["evaluate"]:
        shown = cli(
            *command,
            tmp_path / "traces.npz",
            "--target",
            f"{OUT}[1]",
            "--shuffled-by",
            "order",
            "--intermediate",
            IN,
            "--json",
        )
        assert json.loads(shown.stdout)["results"][-1]["model"] == "combined"


def test_evaluate_finds_an_order():
    result = ib.evaluate(shuffled(0, rows=600))
    assert result.bounds.settings["shuffled_by"] == "order" and result.attack.full_key.traces_measured < 15


@pytest.mark.parametrize("masked", [f"{OUT} ^ r1 ^ r2", f"({OUT} - r1 - r2) % 16", f"({OUT} + r1) % 16"])
def test_evaluate_finds_the_masks_and_names_one_that_went_unused(masked):
    result = ib.evaluate(device(weights([masked, "r1", "r2"]), noise=0.3, r1=16, r2=16, r3=16))
    assert (
        masked in result.bounds.settings["intermediates"]
        and masked in dict(result.view().facts)["What was combined?"]
    )
    assert result.bounds.lower.value > result.other_bounds[0].lower.value
    unused = [each.numbers["field"] for each in result.diagnostics if each.kind == Kind.UNUSED_MASK]
    assert unused == [name for name in ("r2", "r3") if name not in masked]


def test_a_field_that_leaves_the_word_bare_is_no_mask():
    assert not ib.evaluate(device([f"hw({OUT})"], rows=600, batch=2)).other_bounds


def test_evaluate_finds_masks_under_a_shuffle():
    slots = ["2 * order", "hw(r)", "hw(present_sbox(plaintext[order] ^ key[order]) ^ r)"]
    found = ib.evaluate(device(slots, rows=600, words=3, noise=0.3, r=16)).bounds
    assert found.settings["shuffled_by"] == "order" and len(found.settings["intermediates"]) >= 4
    assert all(each.lower.value > 0 for each in found.targets)


def test_a_capture_that_ends_with_one_key_has_its_test_traces_there():
    data = device(["hw(key)"], rows=1000, target="key")
    data.fields["key"][800:] = 6
    bounds = ib.information_bounds(data.replace(fields=data.fields), "pooled")
    assert bounds.settings["data"]["rows"] in range(798, 801) and bounds.lower.value > 0.5


@pytest.mark.parametrize("leaks", [True, False])
def test_under_one_key_a_shuffled_value_is_told_from_the_plaintext(leaks):
    samples = ["2 * order", "hw(plaintext[order])", *["hw(sbox(plaintext[order] ^ key[order]))"] * leaks]
    data = device(samples, 800, 4, fixed=[3, 14, 15, 92], plaintext=256, target=f"hw(sbox({IN}))")
    bounds = ib.information_bounds(data, ib.Combined(), shuffled_by="order")
    assert [each.lower.value > 0 for each in bounds.targets] == [leaks] * 4


def test_one_key_gets_no_credit_for_the_plaintext():
    data = device(["hw(plaintext)"], fixed=6, plaintext=256, key=256, target=f"sbox({IN})")
    assert ib.information_bounds(data, ib.Combined(), intermediates=[IN]).lower.value == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"intermediates": ["r"]}, "shares no key part or hidden field"),
        ({"intermediates": [f"{OUT} - r"]}, "can be negative"),
        ({"intermediates": [f"{OUT} ^ wide"]}, "give --public wide"),
        ({"intermediates": [IN], "public": ["q"]}, "no field 'q'"),
        ({"intermediates": [IN], "public": ["key"]}, "only public fields"),
        ({"intermediates": [IN], "shares": ["r"]}, "with --intermediate too"),
        ({"shuffled_by": "plaintext"}, "public"),
        ({"shuffled_by": "key"}, "gives no order"),
        ({"shuffled_by": "turn"}, "no field 'turn'"),
    ],
)
def test_a_scheme_that_cannot_be_followed_is_refused(options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.information_bounds(device(["hw(r)"], rows=100, words=2, r=16, wide=1 << 20), **options)


def test_a_field_can_be_indexed_by_another():
    data = shuffled(0, rows=50)
    plaintext, order = data.fields["plaintext"], data.fields["order"]
    (target,) = data.evaluate("plaintext[order[3]]")
    np.testing.assert_array_equal(target.values, plaintext[np.arange(50), order[:, 3]])
    assert target.name == "plaintext[order[3]]"
    for text, message in ("hw(key)[order[0]]", "only a whole field"), ("order[key[0]]", "positions 0:4"):
        with pytest.raises(ib.DataError, match=message):
            data.evaluate(text)


@pytest.mark.study
@pytest.mark.parametrize(
    "options", [{"shuffled_by": "order"}, {"intermediates": ["r", f"{IN} ^ r", f"{OUT} ^ r"]}]
)
def test_noise_shows_a_leak_no_more_often_than_the_level(options):
    """The masks and the indices leak, and no value does. At 80%, a lower end may miss 1 time in 10."""
    draws = (
        device(["hw(r)", "order", "0 * key"], 500, 4, seed=seed, target=f"{OUT}[0]", r=16)
        for seed in range(200)
    )
    assert (
        sum(
            ib.information_bounds(data, ib.Combined(), confidence=0.8, **options).lower.value > 0
            for data in draws
        )
        <= 20
    )


def test_the_slots_chances_are_near_those_over_all_permutations():
    rng, orders = np.random.default_rng(0), np.array(list(itertools.permutations(range(5))))
    likelihoods = np.exp(1.5 * (rng.normal(size=(5, 5, 200)) + 1.5 * np.eye(5)[..., None]))
    weights = likelihoods[np.arange(5), orders].prod(axis=1)
    exact = np.einsum("osi,ot->sit", np.eye(5)[orders], weights / weights.sum(axis=0))
    apart = likelihoods / likelihoods.sum(axis=1, keepdims=True)
    scaled = apart
    for axis in (0, 1) * 50:
        scaled = scaled / scaled.sum(axis=axis, keepdims=True)
    ours, *simpler = (np.abs(each - exact).mean() for each in (matched(likelihoods), scaled, apart))
    assert ours < min(simpler) / 2
