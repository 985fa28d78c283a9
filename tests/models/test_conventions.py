import json
from pathlib import Path

import numpy as np
import pytest
from oracles import profiling
from sklearn.utils.estimator_checks import check_estimator

import infobound as ib

STORED = Path(__file__).parents[1] / "stored/0.2.0/models"
MODELS = [
    *map(ib.model_named, ["pooled", "gaussian", "diagonal", "lr1", "lr2", "histogram"]),
    ib.MLP((8, 8), epochs=20),
    ib.Reduced(ib.GaussianTemplates(), "lda", 2),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:Skipping check check_array_api")
@every_model
def test_scikit_learns_estimator_checks(model):
    statuses = {entry["check_name"]: entry["status"] for entry in check_estimator(model)}
    assert statuses["check_classifiers_train"] == "passed"
    assert "failed" not in statuses.values()


@every_model
def test_a_saved_model_predicts_the_same(model, tmp_path):
    x, y = profiling.gaussian_classes(np.random.default_rng(0), 200, 2, 3)
    model = model.clone().fit(x, np.array(["a", "b", "c"])[y])
    model.save(tmp_path / "model.npz")
    loaded = ib.load_model(tmp_path / "model.npz")
    assert repr(loaded) == repr(model)
    np.testing.assert_array_equal(loaded.predict_log_proba(x), model.predict_log_proba(x))
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))


def test_damaged_and_newer_files_get_a_message(tmp_path):
    (tmp_path / "cut.npz").write_bytes((STORED / "lr2.npz").read_bytes()[:900])
    np.savez(tmp_path / "newer.npz", description=json.dumps({"format": 2}))
    with pytest.raises(ib.DataError, match="cannot be read"):
        ib.load_model(tmp_path / "cut.npz")
    with pytest.raises(ib.DataError, match="newer infobound"):
        ib.load_model(tmp_path / "newer.npz")


def test_a_file_that_lacks_an_entry_is_refused_when_it_is_read(tmp_path):
    with np.load(STORED / "pooled.npz") as arrays:
        description = str(arrays["description"]).replace('"polynomial_"', '"other"')
        np.savez(tmp_path / "lacking.npz", **{**arrays, "description": description})
    with pytest.raises(ib.DataError, match=r"lacking\.npz cannot be read.*polynomial_"):
        ib.load_model(tmp_path / "lacking.npz")
