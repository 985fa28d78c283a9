import numpy as np
import pytest
import torch
from oracles import profiling
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.tree import DecisionTreeClassifier

import infobound as ib
from infobound.data.matrix import Matrix
from infobound.models.mlp import _Trainer
from infobound.models.polynomial import Features
from infobound.statistics.labelled import Labelled


def test_mlp_gradient_matches_torch():
    rng = np.random.default_rng(0)
    x, y = profiling.gaussian_classes(rng, 40, 3, 4)
    traces = Labelled(Matrix(x), y.astype(np.uint16), np.full(4, 0.25), np.arange(4))
    trainer = _Trainer([(5, 4), (6, 6), (4, 7)], Features(np.zeros(3), np.ones(3)), traces, rng)
    trainer._layers[-1][:] = rng.normal(size=(4, 7))
    layers = [torch.tensor(layer, requires_grad=True) for layer in trainer._layers]
    hidden = torch.tensor(x, dtype=torch.float32)
    for layer in layers:
        logits = hidden @ layer[:, 1:].T + layer[:, 0]
        hidden = logits.relu()
    torch.nn.functional.cross_entropy(logits, torch.tensor(y), reduction="sum").backward()
    expected = np.concatenate([layer.grad.numpy().ravel() for layer in layers])
    np.testing.assert_allclose(trainer._gradient(np.arange(40)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", [ib.MLP(), ib.MLP((32, 32), epochs=40)])
def test_mlp_comes_near_the_mi_of_two_shares(model):
    simulation = ib.Simulation(bits=4, shares=2, snr=10)
    result = ib.information_bounds(simulation.sample(20_000), model, test=simulation.sample(50_000, 1))
    assert result.pi.value > 0.95 * simulation.mutual_information()
    assert result.upper is None


@pytest.mark.parametrize(
    ("method", "peer"), [("pca", PCA(2)), ("lda", LinearDiscriminantAnalysis(n_components=2))]
)
def test_reductions_match_scikit_learn(method, peer):
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 500, 6, 5)
    projected = peer.fit_transform(x, y)
    ours = ib.Reduced(ib.GaussianTemplates(), method, 2).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(
        ours, ib.GaussianTemplates().fit(projected, y).predict_proba(projected), atol=1e-8
    )


@pytest.mark.parametrize("loudest", [1, 1e4])
def test_wide_principal_axes_agree_with_float64_however_unequal(loudest):
    rng = np.random.default_rng(1)
    y = rng.integers(4, size=12_000)
    x = rng.normal(size=(12_000, 130)) + 0.1 * rng.normal(size=(4, 130))[y]
    x = (x + loudest * np.outer(rng.normal(size=12_000), rng.normal(size=130)) / 11 + 500).astype(np.float32)
    projected = PCA(4, svd_solver="full").fit_transform(x.astype(np.float64))
    assert ib.Reduced(ib.GaussianTemplates(), "pca", 4).fit(x, y).information(x, y).value == pytest.approx(
        ib.GaussianTemplates().fit(projected, y).information(projected, y).value, abs=1e-6
    )


def test_a_reduction_learnt_inside_the_fold_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    data = ib.Dataset(rng.normal(size=(400, 150)), rng.integers(2, size=400))
    assert ib.information_bounds(data, "lr1", reduce="lda:1").lower.value == 0


def test_a_scikit_learn_classifier_scores_like_our_own():
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 6000, 3, 4, 0.5)
    data, test, peer = (
        ib.Dataset(x[:3000], y[:3000]),
        ib.Dataset(x[3000:], y[3000:]),
        LinearDiscriminantAnalysis(),
    )
    theirs, ours = ib.information_bounds(data, [peer, "pooled"], test=test).results
    assert theirs.pi.value == pytest.approx(ours.pi.value, abs=1e-3)
    assert theirs.upper is None
    assert not hasattr(peer, "coef_")


def test_a_classifier_that_gives_zero_probabilities_has_a_finite_pi():
    data = ib.Dataset(*profiling.gaussian_classes(np.random.default_rng(0), 300, 3, 4, 0.5))
    assert -20 < ib.information_bounds(data, DecisionTreeClassifier(random_state=0)).pi.value < 0


def test_a_torch_module_is_trained_as_a_copy():
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 4000, 3, 4, 0.5)
    torch.manual_seed(0)
    module = torch.nn.Linear(3, 4)
    before = module.weight.clone()
    data, test = ib.Dataset(x[:3000] + 500, y[:3000]), ib.Dataset(x[3000:] + 500, y[3000:])
    theirs, ours = ib.information_bounds(
        data, [ib.as_model(module, learning_rate=0.03), "lr1"], test=test
    ).results
    assert theirs.pi.value == pytest.approx(ours.pi.value, abs=0.005)
    assert torch.equal(module.weight, before)
    with pytest.raises(ib.DataError, match="must give 4 logits"):
        ib.information_bounds(data, torch.nn.Linear(3, 5), test=test)
