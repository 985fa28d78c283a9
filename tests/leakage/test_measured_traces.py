"""Real captures. The expected values come from float64 code on SciPy and scikit-learn, and from SCALib."""

import json

import numpy as np
import pytest

import infobound as ib

KEY = "2b7e151628aed2a6abf7158809cf4f3c"
WEIGHT = "hw(sbox(plaintext[0] ^ key[0]))"
VALUE = "sbox(plaintext[0] ^ key[0])"
MASKED = "hw(sbox(plaintext[0] ^ key[0]) ^ sbox(plaintext[1] ^ key[1]))"
LAST_ROUND = "hw(inv_sbox(ciphertext[9] ^ last_key[9]) ^ ciphertext[13])"

REFERENCE = [
    ("cw", WEIGHT, "binomial", "1948:1953", "pooled", 1.21608923, 1.17416828, 0.044702),
    ("cw", WEIGHT, "binomial", "1948:1953", "gaussian", 1.19694391, 1.02280687, 0.06602),
    ("cw", WEIGHT, "binomial", "1948:1953", "diagonal", 1.15167857, 1.03181292, 0.063381),
    ("cw", WEIGHT, "binomial", "1948:1953", "lr1", 1.22393626, 1.16031521, 0.044727),
    ("cw", WEIGHT, "binomial", "1940:1960", "pooled", 1.46731795, 1.38846455, 0.049591),
    ("cw", VALUE, "uniform", "1948:1953", "pooled", 1.79362015, 0.98872251, 0.061034),
    ("cw", MASKED, "binomial", "1949,2145", "pooled", 0.00782847, -0.00908246, 0.005092),
    ("cw", MASKED, "binomial", "1949,2145", "gaussian", 0.06475162, 0.02392488, 0.011706),
    ("cw", MASKED, "binomial", "1949,2145", "lr2", 0.06655574, 0.02374716, 0.012826),
    ("dpa_v2", LAST_ROUND, "binomial", "44", "pooled", 0.00530896, 0.00599764, 0.001903),
    ("dpa_v2", LAST_ROUND, "binomial", "44", "lr1", 0.00546943, 0.00565312, 0.001929),
    ("dpa_v2", LAST_ROUND, "binomial", "0:50", "pooled", 0.02907827, -0.01106406, 0.003989),
    ("dpa_v2", LAST_ROUND, "binomial", "0:50", "gaussian", 0.43484751, -2.00890078, 0.390313),
    ("dpa_v2", LAST_ROUND, "binomial", "0:50", "lr1", 0.02928981, -0.01151564, 0.003949),
]


@pytest.fixture
def cw(sca101):
    def load(target, key=KEY):
        return ib.load(
            sca101 / "lab3_3_traces.npy",
            fields={"plaintext": sca101 / "lab3_3_textin.npy", "key": key},
            target=target,
            test=sca101 / "lab4_1_traces.npy",
            test_fields={"plaintext": sca101 / "lab4_1_textin.npy"},
        )

    return load


@pytest.fixture
def dpa_v2(test_data):
    def load(target, **rows):
        fields = {"last_key": "539fb188407e2b3f2d5a245f50febee1"}
        rows = rows or {"rows": "0:15000", "test_rows": "15000:20000"}
        return ib.load(test_data / "traces/dpa_v2_sub.ets", fields=fields, target=target, **rows)

    return load


@pytest.fixture
def cw_command(cli, sca101, monkeypatch):
    monkeypatch.chdir(sca101)
    data = "lab3_3_traces.npy", "--field", "plaintext=lab3_3_textin.npy", "--field", f"key={KEY}"
    return lambda command, *options: cli(command, *data, *options)


@pytest.mark.parametrize(("source", "target", "prior", "samples", "model", "ti", "pi", "se"), REFERENCE)
def test_reference_values(request, source, target, prior, samples, model, ti, pi, se):
    result = ib.information_bounds(request.getfixturevalue(source)(target), model, samples=samples)
    regression = model.startswith("lr")
    assert result.prior == prior
    assert result.ti.value == pytest.approx(ti, abs=1e-4 if regression else 1e-5)
    assert result.pi.value == pytest.approx(pi, abs=0.01 if regression else 1e-5)
    assert result.pi.se == pytest.approx(se, abs=0.01 if regression else 1e-5)
    assert (result.upper is not None) == regression


def test_snr_peak(cw):
    values = ib.snr(cw(WEIGHT)).values[0]
    assert (values.argmax(), values.max()) == (1949, pytest.approx(2.084024, abs=1e-6))


def test_command_prints_ti_and_pi(cw_command):
    test = "--test", "lab4_1_traces.npy", "--test-field", "plaintext=lab4_1_textin.npy"
    shown = cw_command("bounds", "--target", WEIGHT, "--samples", "1948:1953", *test, "--model", "pooled")
    assert "1.21609" in shown.stdout
    assert "1.17417" in shown.stdout
    assert "4,000 samples and the test traces 5,000" in shown.stderr


@pytest.mark.study
def test_certified_limits_for_all_sixteen_bytes(cw_command):
    options = "--target", "hw(sbox(plaintext ^ key))", "--model", "pooled", "--model", "lr1", "--json"
    document = json.loads(cw_command("bounds", *options).stdout)
    pooled, regression = document["results"][::2], document["results"][1::2]
    assert len(pooled) == 16
    assert len({tuple(row["samples"]) for row in pooled}) == 16
    for low, high in zip(pooled, regression, strict=True):
        assert 0.8 < low["lower"]["value"] < high["upper"]["value"] < low["lower"]["value"] + 0.3
        assert low["upper"] is None
    assert document["conclusion"].startswith("16 of 16 targets leak.")
    assert (
        "between" not in document["conclusion"]
    )  # Each fold chose samples that the upper limit does not cover.
    assert document["summary"]["lower"]["value"] < max(row["lower"]["value"] for row in pooled)


def test_bit_regression_beats_pooled_templates_on_few_traces(cw):
    result = ib.information_bounds(
        cw(VALUE), ["bits", "pooled"], samples="1948:1955,3156:3159", effective=True
    )
    assert result["bits"].pi.value >= 1.16
    assert result["pooled"].pi.value == pytest.approx(0.57, abs=0.01)
    assert result["pooled"].effective_pi.value > 0.9


def test_known_shares_beat_direct_profiling(cw):
    shares = ["sbox(plaintext[0] ^ key[0])", "sbox(plaintext[1] ^ key[1])"]
    models = ["pooled", ib.ShareWise("bits"), ib.ShareWise()]
    result = ib.information_bounds(cw(MASKED), models, samples="1948:1953,2144:2149", shares=shares)
    assert result["shares(bits)"].pi.value == pytest.approx(0.067, abs=0.002)
    assert result["shares"].pi.value > 0.067
    assert "Knowing the masks" in result.conclusion


def test_a_class_missing_from_training_gets_a_note_and_a_finite_result(cw):
    data = cw(WEIGHT).take(slice(1400))
    result = ib.information_bounds(data, ["pooled", "gaussian", "diagonal", "lr1"], samples="1948:1953")
    assert all(0.5 < row.pi.value < 1.3 for row in result.results)
    assert any("class 8" in note for note in result.notes)


@pytest.mark.parametrize("key", [KEY, "00" * 16])
def test_one_fixed_key_is_no_key_recovery_whether_right_or_wrong(cw, key):
    result = ib.key_rank(cw(VALUE, key), "pooled", samples="524:527,528,1180")
    assert result[0].guessing_entropy[-1] == 1
    assert not result[0].recovered
    assert "no evidence" in result.conclusion
    assert any("one fixed key" in note for note in result.notes)


def test_a_prior_that_the_labels_reject_is_not_counted_as_leakage(dpa_v2):
    data = dpa_v2("inv_sbox(ciphertext[0] ^ last_key[0]) ^ ciphertext[0]")
    result = ib.information_bounds(data, samples=[0])
    assert result.prior == "empirical"
    assert any("163 of 256" in note for note in result.notes)
    assert result.lower.value == 0
    assert result.sensitivity.value < 0.05
    with pytest.raises(ib.DataError, match="--prior empirical"):
        ib.information_bounds(data, prior="uniform")


def test_a_pilot_of_2000_traces_predicts_the_gap_at_15000(dpa_v2):
    curve = ib.learning_curve(dpa_v2(LAST_ROUND, rows="0:2000"), "pooled", repeats=1)
    assert curve.gap_constant / 15_000 == pytest.approx(0.040, rel=0.25)
    needed = curve.traces_for(0.040)
    assert needed.low < 15_000 < needed.high


def test_an_all_zero_row_is_not_counted(cw):
    data = cw(WEIGHT)
    padded = ib.Dataset(np.insert(data.x[:], 700, 0, axis=0), np.insert(data.y, 700, 4))
    result = ib.information_bounds(padded, "pooled", samples="1948:1953", test=data.test, prior="binomial")
    assert result.pi.value == pytest.approx(1.17416828, abs=1e-7)
    assert any("all-zero" in note and "700" in note for note in result.notes)
    assert ib.snr(padded).values.max() == pytest.approx(2.084024, abs=1e-6)


@pytest.mark.study
def test_the_default_attacker_beats_a_hand_tuned_one(cw):
    weights = ib.information_bounds(cw("hw(sbox(plaintext ^ key))"))
    assert np.mean([row.pi.value for row in weights.results if row.model == "auto"]) >= 1.65
    assert all(each.upper.value == each.entropy for each in weights.targets)
    assert ib.information_bounds(cw("sbox(plaintext[0] ^ key[0])")).pi.value >= 4.2


def test_the_weak_leak_of_every_byte_is_shown_and_limited(dpa_v2):
    target = "hw(inv_sbox(ciphertext ^ last_key) ^ shift_rows(ciphertext))"
    result = ib.information_bounds(dpa_v2(target, rows=":"), poi="auto")
    assert sum(each.lower.value > 0 for each in result.targets) >= 14
    assert max(each.upper.value for each in result.targets) < 0.02
    assert result.settings["data"]["rows"] == 20_000


@pytest.mark.study
def test_a_curve_does_not_call_the_traces_enough_for_a_weak_leak(dpa_v2):
    curve = ib.learning_curve(dpa_v2(LAST_ROUND, rows=":"), poi="auto", sizes=3, repeats=1)
    assert curve.settings["gap"] == pytest.approx(curve.leak / 10, rel=0.06) and 0.004 < curve.leak < 0.015
    assert "enough" not in curve.conclusion
    assert 50_000 < curve.narrowing.traces < 200_000


def test_missed_triggers_are_left_out(cw):
    data = cw(WEIGHT).replace(test=None)
    x, rows = np.array(data.x), np.arange(12) * 200 + 7
    x[rows] = [
        np.roll(x[row], shift) for row, shift in zip(rows, np.geomspace(20, 500, 12).astype(int), strict=True)
    ]
    clean, flawed = (ib.information_bounds(each, samples="1900:2100") for each in (data, data.replace(x=x)))
    assert clean.settings["data"]["rows"] == 2500
    assert flawed.lower.value == pytest.approx(clean.lower.value, abs=0.05)
    assert any("12 traces that lie far" in note and "(rows 7,207," in note for note in flawed.notes)


def test_a_wrong_key_gets_no_credit_for_the_plaintext(cw):
    data = cw("sbox(plaintext[0] ^ key[0])", "00" * 16).replace(test=None)
    early = ib.information_bounds(data, samples="0:1200")
    assert (early.lower.value, early.pi.value > 0.6) == (0, True)
    late = ib.information_bounds(data, samples="1900:2100").conclusion
    assert "another key fits better" in late and "0x2b" not in late


@pytest.mark.parametrize("pair", [(0, 1), (3, 10)])
def test_two_measured_shares_are_found_without_their_places(cw, pair):
    shares = " ^ ".join(f"sbox(plaintext[{byte}] ^ key[{byte}])" for byte in pair)
    assert ib.information_bounds(cw(f"hw({shares})").replace(test=None)).lower.value >= 0.02
