"""No verdict from an artefact of the campaign. Each statistical claim is a rate over many draws."""

import numpy as np
import pytest
import torch
from oracles import captures
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier

import infobound as ib

DRAWS = 40
ARTEFACTS = {
    "repeats in a row": captures.repeated_plaintexts,
    "repeats in a cycle": lambda rng: captures.repeated_plaintexts(rng, in_a_row=False),
    "ten inputs": lambda rng: captures.repeated_plaintexts(rng, 10, 60),
    "two blocks": captures.drifting_blocks,
    "many runs": lambda rng: captures.drifting_blocks(rng, runs=100),
    "two keys": lambda rng: captures.keyed(rng, rng.choice([0x2B, 0x7E], 3000), 0, captures.WEIGHT),
}


def rate(shows_a_leak, make, draws=DRAWS):
    return np.mean([shows_a_leak(make(np.random.default_rng(seed))) for seed in range(draws)])


def has_note(result, text):
    return any(text in note for note in result.notes)


@pytest.mark.parametrize("artefact", ARTEFACTS)
@pytest.mark.study
def test_bounds_seldom_show_a_false_leak(artefact):
    assert rate(lambda data: ib.information_bounds(data, poi=10).lower.value > 0, ARTEFACTS[artefact]) <= 0.05


@pytest.mark.parametrize("artefact", ARTEFACTS)
@pytest.mark.study
def test_named_models_and_curves_seldom_do(artefact):
    assert (
        rate(lambda data: ib.information_bounds(data, "pooled").lower.value > 0, ARTEFACTS[artefact]) <= 0.05
    )
    assert (
        rate(lambda data: ib.learning_curve(data, "pooled", sizes=1, repeats=1).leak > 0, ARTEFACTS[artefact])
        <= 0.05
    )


@pytest.mark.study
def test_inputs_shared_with_the_test_traces_show_no_leak():
    def leaks(data):
        result = ib.information_bounds(data.take(slice(900)), "pooled", test=data.take(slice(900, None)))
        assert has_note(result, "whose input the test traces have too")
        return result.lower.value > 0

    assert rate(leaks, ARTEFACTS["repeats in a cycle"]) <= 0.05


@pytest.mark.parametrize("artefact", ARTEFACTS)
def test_an_artefact_shows_no_leak(artefact):
    assert rate(lambda data: ib.information_bounds(data, poi=10).lower.value > 0, ARTEFACTS[artefact], 2) == 0


def test_a_true_leak_shows_through_repeats():
    data = captures.repeated_plaintexts(np.random.default_rng(0), 300, own_leak=0.7)
    result = ib.information_bounds(data)
    assert 0.3 < result.lower.value < captures.information(9, 0.98) < result.upper.value
    assert has_note(result, "300 different inputs")


def test_a_fixed_input_is_a_group_where_it_is_the_label_and_one_trace_where_it_is_not():
    rng = np.random.default_rng(0)
    fixed, plaintext = rng.integers(2, size=2000), captures.random_bytes(rng, 2000, 16)
    plaintext[fixed == 1] = 0
    x = rng.normal(size=(2000, 15)) + captures.HW[captures.SBOX[plaintext ^ captures.KEY]][:, 1:]
    data = ib.Dataset(x, fixed, fields={"plaintext": plaintext, "key": captures.KEY})
    assert ib.information_bounds(data).lower.value > 0.3
    other = ib.information_bounds(data.replace(target=captures.WEIGHT))
    assert other.lower.value == 0 and has_note(other, "repeat one input")


def test_blocks_are_doubted_unless_the_file_was_sorted(cli, tmp_path):
    data = captures.gaussian_leak(np.random.default_rng(0), 2000, 6, 9, 1)
    order = np.argsort(data.y, kind="stable")
    np.savez(tmp_path / "sorted.npz", x=data.x[order], y=data.y[order])
    doubted = ib.information_bounds(data.take(order))
    assert doubted.lower.value == max(row.lower.value for row in doubted.results) == 0
    assert "cannot be told from drift" in doubted.conclusion and "--independent" in doubted.conclusion
    assert "leaks at least 0.4" in cli("bounds", tmp_path / "sorted.npz", "--independent").stdout
    assert (
        ib.information_bounds(data.take(order[::2]), test=data.take(np.sort(order[1::2]))).lower.value > 0.3
    )


@pytest.mark.study
def test_batches_widen_the_interval_of_dependent_scores_and_hardly_that_of_others():
    def widening(data):
        result = ib.information_bounds(data, "lr1")
        plain = result.ti.value - result.pi.value + 1.96 * (result.ti.se + result.pi.se)
        return (result.upper.value - result.lower.value) / plain

    def fading(rng):
        y = rng.integers(2, size=3000)
        return ib.Dataset(rng.normal(size=(3000, 1)) + (y * np.linspace(0, 2, 3000))[:, None], y)

    assert rate(widening, lambda rng: captures.gaussian_leak(rng, 3000, 2, 2, 0.15), 100) <= 1.05
    assert rate(widening, fading, 5) > 1.3


def test_the_target_gets_only_its_own_part_under_one_key():
    data = captures.keyed(np.random.default_rng(0), np.full(10_000, 0x2B), 0.4)
    result = ib.information_bounds(data)
    assert 0.15 < result.lower.value < captures.information(256, 0.32) < 1 < result["auto"].pi.value
    assert "gets no credit" in result.conclusion
    wrong = ib.information_bounds(data.replace(fields=data.fields | {"key": np.uint8([[0x11]])}))
    assert wrong.lower.value == 0 and wrong.upper.value == 8
    assert "another key fits better" in wrong.conclusion and "0x2b" not in wrong.conclusion


def test_a_target_that_is_linear_in_the_plaintext_is_told_from_its_weight():
    rng = np.random.default_rng(0)
    plaintext = captures.random_bytes(rng, 3000, 1)
    for leaking, shown in (plaintext ^ 0x2B, True), (plaintext, False):
        x = rng.normal(size=(3000, 5)) + 0.3 * captures.HW[leaking]
        data = ib.Dataset(
            x, fields={"plaintext": plaintext, "key": np.uint8([[0x2B]])}, target="hw(plaintext ^ key)"
        )
        assert (ib.information_bounds(data).lower.value > 0) == shown


def test_a_masked_leak_under_one_key_keeps_its_credit_beside_a_leaking_plaintext():
    rng = np.random.default_rng(0)
    plaintext, mask = captures.random_bytes(rng, 2, 8000)
    x = (
        rng.normal(size=(8000, 3))
        + 2 * captures.HW[np.column_stack([plaintext, mask, captures.SBOX[plaintext ^ 9] ^ mask])]
    )
    data = ib.Dataset(
        x, fields={"plaintext": plaintext, "key": np.uint8([9])}, target="hw(sbox(plaintext ^ key))"
    )
    assert ib.information_bounds(data).summary.model == "pairs"
    assert ib.information_bounds(data, "lr2").lower.value > 0.03


def test_far_traces_are_left_out_but_a_rare_class_is_not():
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.003).astype(int)
    x = rng.normal(size=(3000, 100)) + 30 * y[:, None]
    assert ib.information_bounds(ib.Dataset(x, y), "pooled").settings["data"]["rows"] == 3000
    x[[100, 2000]] -= 40
    for job in ib.snr, ib.information_bounds:
        result = job(ib.Dataset(x, y))
        assert result.settings["data"]["rows"] == 2998 and has_note(result, "(rows 100,2000)")


@pytest.mark.parametrize("model", ["histogram", "histogram:16"])
def test_one_wild_value_does_not_flatten_a_histogram(model):
    data = captures.gaussian_leak(np.random.default_rng(0), 200_000, 1, 2, 1)
    x = np.array(data.x)
    x[77] = 1e4
    result = ib.information_bounds(ib.Dataset(x, data.y), model)
    assert result.pi.value == pytest.approx(0.486, abs=0.02) and result.upper.value > 0.486
    assert ib.model_named(model).fit(x, data.y).information(x, data.y).value == pytest.approx(0.486, abs=0.02)


def test_a_class_of_just_over_d_traces_borrows_the_pooled_covariance():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(range(4), [1500, 1500, 13, 14]))
    result = ib.information_bounds(
        ib.Dataset(rng.normal(size=(len(y), 10)) + y[:, None] / 3, y), ["pooled", "gaussian"]
    )
    assert result["gaussian"].pi.value == pytest.approx(result["pooled"].pi.value, abs=0.04)


@pytest.mark.parametrize(("classes", "model"), [(2, "lr1"), (9, "lr1"), (9, "auto"), (9, "histogram")])
@pytest.mark.study
def test_bare_labels_with_a_near_perfect_leak_are_covered(classes, model):
    truth = captures.information(classes, 300)

    def covered(data):
        result = ib.information_bounds(data, model)
        return result.lower.value <= truth <= result.upper.value + 1e-9

    assert rate(covered, lambda rng: captures.gaussian_leak(rng, 300, 1, classes, 300), 60) >= 0.93


def test_a_model_is_never_scored_on_rows_that_it_has_seen():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 50)).astype(np.float32), rng.integers(4, size=300)
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(50, 200), torch.nn.ReLU(), torch.nn.Linear(200, 4))
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        (loss := torch.nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y))).backward()
        optimiser.step()
    module[0].requires_grad_(False)
    assert loss < 0.01
    assert ib.information_bounds(ib.Dataset(x, y), ib.as_model(module, epochs=3)).lower.value == 0
    for trained in ib.as_model(module, epochs=0), FrozenEstimator(KNeighborsClassifier(1).fit(x, y)):
        with pytest.raises(ib.DataError, match="may have seen these traces"):
            ib.information_bounds(ib.Dataset(x, y), trained)


@pytest.mark.parametrize("epochs", [0, 5])
def test_a_final_softmax_gives_the_pi_of_its_logits(epochs):
    rng = np.random.default_rng(0)
    data, test = (captures.gaussian_leak(rng, 2000, 3, 2, 2) for _ in range(2))
    layer = torch.nn.Linear(3, 2)
    with torch.no_grad():
        layer.weight[:], layer.bias[:] = torch.tensor([[0, 0, -1.4], [0, 0, 1.4]]), 0
    modules = layer, torch.nn.Sequential(layer, torch.nn.Softmax(dim=1))
    plain, ended = ib.information_bounds(
        data, [ib.as_model(module, epochs=epochs, learning_rate=0.1) for module in modules], test=test
    ).results
    assert ended.pi.value == pytest.approx(plain.pi.value, abs=1e-4) and plain.pi.value > 0.65


@pytest.mark.parametrize(
    ("finding", "make"),
    [
        ("Repeated inputs", captures.repeated_plaintexts),
        ("Labels in blocks", captures.drifting_blocks),
        ("Drift", lambda rng: captures.drifting_blocks(rng, runs=2000)),
        (
            "Outliers",
            lambda rng: ib.Dataset(
                rng.normal(size=(500, 30)) + 50 * np.eye(500, 1), rng.integers(2, size=500)
            ),
        ),
        (None, lambda rng: captures.gaussian_leak(rng, 2000, 30, 2, 1, 0.9)),
    ],
)
def test_inspect_names_each_artefact(tmp_path, finding, make):
    data = make(np.random.default_rng(0))
    np.savez(tmp_path / "capture.npz", traces=data.x.read(), labels=data.y, **data.fields)
    found = ib.inspect(tmp_path / "capture.npz").findings
    assert any(text.startswith(finding) for text in found) if finding else not found


@pytest.mark.parametrize(
    "target", ["plaintext[0] ^ key[0]", "sbox(plaintext[0] ^ 0x2b)", "sbox(plaintext[0] ^ k[0])", None]
)
def test_however_the_key_is_written_the_plaintext_earns_the_target_nothing(target):
    rng = np.random.default_rng(0)
    fields = {"plaintext": captures.random_bytes(rng, 4000, 16), "key": captures.KEY, "k": captures.KEY}
    x = rng.normal(size=(4000, 6)) + 0.5 * captures.HW[fields["plaintext"][:, :1]]
    stored = None if target else captures.SBOX[fields["plaintext"][:, 0] ^ 0x2B]
    result = ib.information_bounds(ib.Dataset(x, stored, fields=fields, target=target), poi=3)
    assert result.pi.value > 0.7 and result.lower.value == 0


@pytest.mark.study
def test_a_target_in_blocks_leaves_the_others_their_protection():
    def leaks(data):
        both = data.replace(y=np.column_stack([np.repeat([0, 1], len(data) // 2), data.y]))
        return ib.information_bounds(both, "pooled").lower.value > 0

    assert rate(leaks, ARTEFACTS["many runs"]) <= 0.05


def test_repeats_are_seen_under_any_usual_name_of_the_input():
    data = captures.repeated_plaintexts(np.random.default_rng(0), in_a_row=False)
    result = ib.information_bounds(
        ib.Dataset(data.x, data.y, fields={"textin": data.fields["plaintext"]}), "pooled"
    )
    assert result.lower.value == 0 and has_note(result, "150 different inputs")


def test_the_upper_limit_allows_for_what_outliers_may_leak():
    rng = np.random.default_rng(0)
    y, x, far = rng.integers(2, size=5000), rng.normal(size=(5000, 20)), rng.random(5000) < 0.06
    x[far] += (20 + 10 * y[far])[:, None]
    assert far.mean() < ib.information_bounds(ib.Dataset(x, y), "auto").sensitivity.value < 0.08


@pytest.mark.study
def test_a_rare_class_in_noise_is_no_leak_for_a_curve():
    def make(rng):
        return ib.Dataset(rng.normal(size=(600, 6)), rng.permutation(np.arange(600) < 3))

    assert rate(lambda data: ib.learning_curve(data, "auto", sizes=1, repeats=1).leak > 0, make, 20) <= 0.05
