from dataclasses import replace

import numpy as np
import pytest
from oracles import captures
from sklearn.linear_model import Ridge

import infobound as ib
from infobound.data.matrix import Matrix
from infobound.models.templates.auto import tuning
from infobound.models.templates.auto.greedy import greedy_order
from infobound.statistics.labelled import Labelled


def labelled(x, y):
    prior = np.full(y.max() + 1, 1 / (y.max() + 1))
    return Labelled(Matrix(x), y.astype(np.uint16), prior, np.arange(len(prior)))


def test_forward_selection_equals_trying_every_sample():
    rng = np.random.default_rng(0)
    correlation, effects, chosen = np.corrcoef(rng.normal(size=(12, 30))), rng.normal(size=(2, 12)), []

    def explained(samples):
        block = correlation[np.ix_(samples, samples)] + 0.01 * np.eye(len(samples))
        return np.trace(effects[:, samples] @ np.linalg.solve(block, effects[:, samples].T))

    for _ in range(8):
        chosen.append(max(set(range(12)) - set(chosen), key=lambda sample: explained([*chosen, sample])))
    assert greedy_order(correlation, effects, 0.01, 8).tolist() == chosen


def test_the_direction_is_that_of_a_ridge_regression_on_the_chosen_samples():
    data = captures.gaussian_leak(np.random.default_rng(0), 3000, 40, 2, 1, 0.9)
    x, y = data.x.read(), data.y
    model = ib.AutoTemplates().fit(x, y)
    some = x[:, model.samples_]
    peer = Ridge(model.ridge_ * len(x)).fit(some / some.std(axis=0), y).coef_ / some.std(axis=0)
    np.testing.assert_allclose(model.weights_[0] / peer, (model.weights_[0] / peer)[0], rtol=1e-6)


@pytest.mark.parametrize("kind", [ib.AutoTemplates, ib.PairTemplates])
@pytest.mark.parametrize("shortlisted", [False, True])
def test_a_folds_model_owes_nothing_to_that_folds_labels(monkeypatch, kind, shortlisted):
    if shortlisted:
        monkeypatch.setattr(tuning, "MAX_WIDTH", 55)
    data = captures.masked(np.random.default_rng(0), 3000, gain=2, flaw=0.3)
    traces = labelled(data.x.read(), data.y)
    for fold in 0, 3:
        codes = np.where(traces.groups() == fold, np.roll(traces.codes, 5), traces.codes)
        fits = [
            kind().learn_together([each], folds=True)[0] for each in (traces, replace(traces, codes=codes))
        ]
        before, after = ([model.logits(data.x[:50]) for model in each] for each in fits)
        np.testing.assert_allclose(before[fold], after[fold], atol=1e-8)
        assert not np.allclose(before[-1], after[-1], atol=1e-3)


@pytest.mark.parametrize(
    ("basis", "leak"),
    [
        ("value", lambda y, rng: y[:, None] / 40),
        ("weight", lambda y, rng: captures.HW[y][:, None] * 1.0),
        ("bits", lambda y, rng: np.unpackbits(y[:, None], axis=1) @ rng.normal(size=(8, 6))),
        ("free", lambda y, rng: 2 * rng.normal(size=(256, 3))[y]),
    ],
)
def test_it_finds_the_basis_and_comes_near_the_true_model(basis, leak):
    rng = np.random.default_rng(0)
    means = leak(np.arange(256, dtype=np.uint8), rng)
    y, x = rng.integers(256, size=16_000), rng.normal(size=(16_000, 50))
    x[:, : means.shape[1]] += means[y]
    model = ib.AutoTemplates().fit(x[:12_000], y[:12_000], prior="uniform")
    densities = np.exp(-np.square(x[12_000:, None, : means.shape[1]] - means).sum(axis=2) / 2)
    best = np.log2(densities[range(4000), y[12_000:]] / densities.mean(axis=1)).mean()
    assert model.choices()["basis"] == basis
    assert model.information(x[12_000:], y[12_000:]).value > 0.97 * best


def test_targets_that_share_their_passes_get_the_fits_that_they_would_alone():
    rng = np.random.default_rng(0)
    y, x = rng.integers(4, size=(3, 600)), rng.normal(size=(600, 30))
    x[:, :3] += y.T
    targets = [labelled(x, each) for each in y]
    for traces, (together,) in zip(
        targets, ib.AutoTemplates().learn_together(targets, folds=False), strict=True
    ):
        np.testing.assert_allclose(together.logits(x), ib.AutoTemplates().learn(traces).logits(x), atol=1e-9)


def test_a_leak_is_found_among_more_samples_than_the_gram_matrix_takes():
    rng = np.random.default_rng(0)
    y, x = rng.integers(2, size=(400, 2)), rng.normal(size=(400, 9000)).astype(np.float32)
    x[:, [8765, 12]] += 2 * y
    result = ib.information_bounds(ib.Dataset(x, y))
    for target, sample in ("y[0]", 8765), ("y[1]", 12):
        assert sample in result[target, "auto"].samples
        assert result[target, "auto"].pi.value > 0.35
    assert "6,000 samples at most" in result.conclusion


def test_units_offsets_constant_and_repeated_samples_change_nothing():
    data = captures.gaussian_leak(np.random.default_rng(0), 1500, 20, 9, 1)
    x, y = np.round(10 * data.x.read()), data.y
    plain = ib.AutoTemplates().fit(x, y).information(x, y).value
    for form in x.astype(np.int8), x * 1e-9 + 1, np.column_stack([x, np.full(len(x), 0.1)]):
        assert ib.AutoTemplates().fit(form, y).information(form, y).value == pytest.approx(plain, abs=1e-4)
    twice = np.hstack([x, x])
    assert ib.AutoTemplates().fit(twice, y).information(twice, y).value == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("name", ["auto", "pairs"])
def test_a_fit_with_its_own_part_is_saved_whole(tmp_path, name):
    rng = np.random.default_rng(0)
    data = captures.keyed(rng, np.full(1500, 7), 1) if name == "auto" else captures.masked(rng, 3000, gain=2)
    model = ib.information_bounds(data, name)[name].fitted
    model.save(tmp_path / "model.npz")
    loaded = ib.load_model(tmp_path / "model.npz")
    assert loaded.choices() == model.choices()
    for pair in (loaded, model), (loaded.own_part() or loaded, model.own_part() or model):
        np.testing.assert_array_equal(*(each.predict_proba(data.x[:20]) for each in pair))


def test_the_mlp_learns_a_masked_byte_from_few_traces():
    data = captures.masked(np.random.default_rng(0), 30_000, 41, 0.8, target=captures.BYTE)
    result = ib.information_bounds(
        data.take(slice(15_000)), "mlp", samples=[10, 40], test=data.take(slice(15_000, None))
    )
    weight = ib.information_bounds(data.replace(target=captures.WEIGHT), "lr2", samples=[10, 40])
    assert result.pi.value > 0.7 * weight.pi.value > 0.02
