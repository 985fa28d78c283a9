import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import infobound as ib

MASKED = ib.Simulation(bits=2, shares=2, snr=10, noise_samples=2)


@pytest.mark.parametrize("inner", [LinearDiscriminantAnalysis(), "pooled"], ids=str)
def test_a_wrapper_takes_whatever_a_job_takes(inner):
    plain, masked = ib.Simulation(bits=2, snr=2, noise_samples=3).sample(4000), MASKED.sample(4000)
    for data, wrap, options in (plain, ib.Reduced, {}), (masked, ib.ShareWise, {"shares": "shares"}):
        theirs, ours = (
            ib.information_bounds(data, wrap(model), **options) for model in (inner, ib.GaussianTemplates())
        )
        assert theirs.pi.value == pytest.approx(ours.pi.value, abs=0.005)
        assert ours.pi.value > 0.3


@pytest.mark.parametrize("label", ["value", "hw"])
@pytest.mark.parametrize("inner", [None, ib.LogisticRegression()], ids=str)
def test_a_share_wise_model_saves_and_loads(tmp_path, inner, label):
    data = ib.Simulation(bits=2, shares=2, snr=10, noise_samples=2, label=label).sample(2000)
    fitted = ib.information_bounds(data, ib.ShareWise(inner), shares="shares").fitted
    fitted.save(tmp_path / "shares.npz")
    loaded = ib.load_model(tmp_path / "shares.npz")
    assert repr(loaded) == repr(fitted)
    np.testing.assert_array_equal(loaded.predict_log_proba(data.x), fitted.predict_log_proba(data.x))


def test_a_foreign_model_is_not_saved_and_leaves_no_file(tmp_path):
    class Own(ib.GaussianTemplates):
        pass

    data = MASKED.sample(200)
    for model in ib.Reduced(LinearDiscriminantAnalysis()), Own():
        with pytest.raises(ib.DataError, match="cannot be saved"):
            model.fit(data.x, data.y).save(tmp_path / "model.npz")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "model", [torch.nn.Linear(2, 2), LinearDiscriminantAnalysis(), ib.MLP()], ids=["torch", "sklearn", "ours"]
)
def test_an_option_that_would_do_nothing_is_refused(model):
    with pytest.raises(ib.DataError, match="epoch"):
        ib.as_model(model, epoch=3)


def test_a_limit_behind_two_reductions_names_both():
    result = ib.information_bounds(MASKED.sample(500), ib.Reduced(ib.Histogram(4), "lda", 1), reduce="pca:2")
    assert "this LDA projection of this PCA projection of samples 0:4" in result.upper.covers
