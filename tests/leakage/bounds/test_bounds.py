import json

import numpy as np
import pytest
from oracles import profiling

import infobound as ib
from infobound.data.labels import Law, Target
from infobound.data.priors import follows

MODELS = ["pooled", "gaussian", "diagonal", "lr1"]


def figures(result):
    return [(row.ti.value, row.pi.value, row.pi.se) for row in result.results]


def has_note(result, text):
    return any(text in note for note in result.notes)


@pytest.fixture
def xy():
    return profiling.gaussian_classes(np.random.default_rng(0), 600, 20, 3, 0.3)


def test_shuffled_hamming_weights_show_no_leak():
    data = ib.Simulation(label="hw").sample(5000)
    result = ib.information_bounds(ib.Dataset(data.x, np.random.default_rng(0).permutation(data.y)))
    assert result.entropy == pytest.approx(2.5442, abs=0.03)
    assert result.lower.value == 0
    assert result.sensitivity.value < 0.01


def test_the_best_twenty_of_5000_noise_samples_are_inconclusive():
    rng = np.random.default_rng(0)
    data = ib.Dataset(rng.normal(size=(1000, 5000)), rng.integers(2, size=1000))
    result = ib.information_bounds(data, poi=20)
    assert result.lower.value == 0
    assert result.conclusion.startswith("Inconclusive")
    assert "5,000 samples need 10,002 traces, or a window of 499" in result.targets[0].no_upper
    assert result.upper.value >= result.entropy
    assert "4,980 samples left out" in ib.information_bounds(data, "pooled", poi=20).conclusion
    assert "secure" not in repr(result)


def test_a_masked_target_is_inconclusive_and_the_hint_names_the_shares():
    rng = np.random.default_rng(0)
    fields = {
        name: rng.integers(256, size=(3000, 16), dtype=np.uint8) for name in ("plaintext", "key", "masks")
    }
    shares = ["sbox(plaintext[0] ^ key[0]) ^ masks[0]", "masks[0]"]
    x = rng.normal(0, 0.3, (3000, 40))
    x[:, [5, 30]] += ib.Dataset(x, fields=fields, target=[f"hw({share})" for share in shares]).y
    data = ib.Dataset(x, fields=fields, target="hw(sbox(plaintext[0] ^ key[0]))")
    blind = ib.information_bounds(data, ["pooled", "lr1"], poi=3)
    assert blind.conclusion.startswith("Inconclusive")
    assert "only linear models" in blind.upper.covers
    assert f'--share "{shares[0]}" --share "{shares[1]}"' in blind.conclusion
    assert ib.information_bounds(data, "pooled", poi=3, shares=shares).lower.value > 0.1


@pytest.mark.parametrize("model", [*MODELS, "lr2", "histogram", "histogram:5"])
def test_floats_codes_and_an_offset_give_the_same_answer(xy, model):
    codes, y = np.round(4 * xy[0][:, :2]).astype(np.int8), xy[1]
    forms = codes, codes / 1024 - 0.5, codes + 1e6, (codes + 100).astype(np.uint16), codes.astype(np.float32)
    answers = [figures(ib.information_bounds(ib.Dataset(x, y), model)) for x in forms]
    np.testing.assert_allclose(answers, [answers[0]] * len(forms), atol=1e-7)


@pytest.mark.parametrize("model", ["pooled", "gaussian", "lr1"])
def test_constant_and_repeated_samples_are_dropped_with_a_note(xy, model):
    x, y = xy
    x = np.column_stack([x[:, :3], np.full(len(x), 0.1)])
    messy = ib.information_bounds(ib.Dataset(x, y), model, samples=[0, 1, 3, 2, 1])
    np.testing.assert_allclose(
        figures(messy), figures(ib.information_bounds(ib.Dataset(x[:, :3], y), model)), atol=1e-7
    )
    assert has_note(messy, "Dropped 2 of 5")


@pytest.mark.parametrize("model", MODELS)
def test_a_noiseless_leak_is_kept_whole(model):
    y = np.arange(400) % 4
    x = np.column_stack([np.tile(y[:, None], 20), np.zeros(400)])
    result = ib.information_bounds(ib.Dataset(x, y), model)
    assert result.settings["data"]["rows"] == 400
    assert result.pi.value == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.zeros((50, 3)), np.arange(50) % 2, {}, "constant"),
        (np.eye(50, 80), np.arange(50) % 2, {"models": "pooled"}, "too few"),
        (np.eye(50, 3), np.ones(50), {}, "in every row"),
        (np.eye(50, 3), np.arange(50) % 2 * 200, {"prior": "binomial"}, "Hamming weights"),
        (np.eye(50, 3), np.arange(50) % 2, {"samples": [3]}, "outside the traces"),
        (np.eye(50, 3), np.arange(50) % 2, {"poi": 0}, "poi must be"),
        (np.eye(50, 3), np.arange(50) % 2, {"confidence": 95}, "confidence"),
        (np.eye(50, 3), np.arange(50) % 2, {"models": "svm"}, "no model 'svm'"),
        (np.eye(50, 3) * 1e200, np.arange(50) % 2, {}, "too large"),
        (
            np.where(np.eye(50, 3, -30), np.inf, 1),
            np.arange(50) % 2,
            {"samples": [2]},
            "inf at row 32, column 2",
        ),
        (np.eye(50, 12_000), np.arange(50) % 2, {"models": "pooled"}, "limits are 10,000"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_bad_input_gets_a_message(x, y, options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.information_bounds(ib.Dataset(x, y), **options)


@pytest.mark.parametrize("labels", [[-5, 0, 7], ["a", "b", "c"], [0.0, 1.0, 2.0], [10, 300, 70_000]])
def test_any_kind_of_label_works(xy, labels):
    x, y = xy
    named, plain = (ib.information_bounds(ib.Dataset(x, each), poi=5) for each in (np.array(labels)[y], y))
    assert figures(named)[1:] == figures(plain)[1:]
    assert named["auto"].pi.value == pytest.approx(plain["auto"].pi.value, abs=0.03)  # It may use the values.


def test_far_test_traces_give_a_finite_unclipped_pi_and_a_note(xy):
    x, y = (np.round(20 * xy[0][:, :4] + 128).astype(np.int16), xy[1])
    far = x - np.int16(30_000)
    result = ib.information_bounds(ib.Dataset(x, y), MODELS, samples="0:4", test=ib.Dataset(far, y))
    prior = np.full(3, 1 / 3)
    expected = profiling.scores(
        profiling.template_log_posteriors(x, y, prior, "pooled", far), y, prior
    ).mean()
    assert result["pooled"].pi.value == pytest.approx(expected, rel=1e-9)
    assert all(-np.inf < row.pi.value < -100 for row in result.results)
    assert has_note(result, "drift")
    assert result.conclusion.startswith(
        "The training capture leaks, but the test capture defeats the models."
    )
    assert result.lower.value > 0


def test_a_file_that_holds_its_traces_twice_gives_the_clean_result(xy):
    x, y = xy
    twice = ib.information_bounds(ib.Dataset(np.vstack([x, x]), np.tile(y, 2)), poi=4)
    assert figures(twice) == figures(ib.information_bounds(ib.Dataset(x, y), poi=4))
    assert has_note(twice, "600 duplicate traces")


def test_training_traces_in_the_test_set_are_not_scored(xy):
    data = ib.Dataset(*xy)
    train, clean = data.take(slice(400)), data.take(slice(400, None))
    overlapping = ib.information_bounds(train, test=data.take(slice(250, None)))
    assert figures(overlapping) == figures(ib.information_bounds(train, test=clean))
    assert has_note(overlapping, "150 duplicate test traces")
    same = ib.information_bounds(train, test=train)
    assert figures(same) == figures(ib.information_bounds(train))
    assert has_note(same, "copies of the training traces")


@pytest.mark.parametrize(
    ("samples", "noise", "rows"), [(1, 1, 500), (1, 3000, 50_000), (3, 3, 20_000), (8, 0.4, 3000)]
)
@pytest.mark.parametrize("repeats", [1, 6])
def test_rows_that_are_equal_by_chance_are_kept(samples, noise, rows, repeats):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=rows)
    x = np.tile(np.round(noise * rng.normal(size=(rows, samples)) + y[:, None]), repeats)
    assert ib.information_bounds(ib.Dataset(x, y), "pooled").settings["data"]["rows"] == rows


def test_different_lengths_need_samples_that_both_have(xy):
    x, y = xy
    data, test = ib.Dataset(x[:300], y[:300]), ib.Dataset(x[300:, :12], y[300:])
    assert ib.information_bounds(data, test=test).samples.max() < 12
    for samples in None, "10:13":
        with pytest.raises(ib.DataError, match="samples that both have"):
            ib.information_bounds(data, "pooled", test=test, samples=samples)


def test_test_labels_of_another_law_are_weighed_to_the_prior():
    simulation = ib.Simulation(bits=2, label="hw")
    test = simulation.sample(60_000, 1)
    test = test.take((test.y != 1) | (np.arange(60_000) < 10_000))
    result = ib.information_bounds(simulation.sample(5000), "pooled", test=test)
    assert result.pi.value == pytest.approx(simulation.mutual_information(), abs=3 * result.pi.se)
    assert has_note(result, "weighed")


@pytest.mark.parametrize(("classes", "rows"), [(9, 60), (9, 5000), (256, 300), (65_536, 5000)])
def test_true_labels_seldom_reject_their_law(classes, rows):
    rng = np.random.default_rng(0)
    law = (
        ib.Simulation(label="hw").law
        if classes == 9
        else Law("uniform", np.arange(classes), np.full(classes, 1 / classes))
    )
    draws = (
        Target("y", rng.choice(classes, rows, p=law.probabilities).astype(np.uint16)) for _ in range(500)
    )
    assert sum(not follows(target, law) for target in draws) <= 3


def test_a_lower_limit_from_outside_the_family_is_not_put_under_its_upper_limit():
    result = ib.information_bounds(ib.Simulation(bits=2, shares=2, snr=10).sample(4000), ["lr1", "gaussian"])
    assert result.lower.value > result.upper.value
    assert "does not limit that figure" in result.conclusion


def test_a_sixteen_bit_target():
    simulation = ib.Simulation(bits=16, snr=1)
    result = ib.information_bounds(simulation.sample(3000), test=simulation.sample(1500, 1))
    assert (result.model, result.entropy) == ("bits", pytest.approx(16))
    assert result.pi.value == pytest.approx(simulation.mutual_information(), abs=3 * result.pi.se)


def test_json_has_the_documented_keys(cli, tmp_path, xy):
    np.savez(tmp_path / "data.npz", x=xy[0], y=xy[1])
    document = json.loads(cli("bounds", tmp_path / "data.npz", "--json").stdout)
    assert (document["format"], document["kind"], document["unit"]) == (1, "bounds", "bit")
    auto, pooled, regression = document["results"]
    assert auto["choices"].keys() == {"basis", "samples", "ridge", "rank"}
    assert {"lower", "upper", "attack_traces"} <= document["summary"].keys() & document["targets"][0].keys()
    assert {"target", "model", "samples", "entropy", "ti", "pi", "lower", "upper"} <= pooled.keys()
    assert (pooled["model"], pooled["upper"], len(pooled["samples"])) == ("pooled", None, 10)
    assert regression["upper"].keys() == {"value", "guarantee", "level", "covers"}


def test_bad_data_exits_with_one_message(cli, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.eye(20), y=np.ones(20))
    failed = cli("bounds", tmp_path / "data.npz")
    assert (failed.exit_code, failed.stdout, failed.stderr.count("\n")) == (1, "", 1)
