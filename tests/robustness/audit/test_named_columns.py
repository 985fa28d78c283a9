"""Models and test parts that know their columns by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import infobound as ib

pytestmark = pytest.mark.filterwarnings("error:X does not have valid feature names")
COLUMNS, SWAPPED = ["age", "income", "ratio"], ["ratio", "income", "age"]
THREAT = ib.Threat("linf", 0.1)


def table(seed=0, rows=60):
    random = np.random.default_rng(seed)
    z = random.normal(size=(rows, 3))
    frame = pd.DataFrame(z * [10, 1e4, 0.3] + [40, 5e4, 1], columns=COLUMNS)
    return frame.assign(label=1 * (z @ [1, 1, -2] + random.normal(0, 0.3, rows) > 0))


def fitted(model, columns=COLUMNS):
    frame = table(9, 300)
    return model.fit(frame[columns], frame.label)


def forest():
    return RandomForestClassifier(3, max_depth=3, random_state=0)


def test_a_test_part_is_matched_by_its_names():
    model, test = fitted(forest()), table(1)
    audit = ib.audit(model, ib.load(table()), THREAT, test=ib.load(test[[*SWAPPED, "label"]]))
    expected = 1 - model.score(test[COLUMNS], test.label)
    assert audit.score(split="test").clean_error_rate == pytest.approx(expected)


@pytest.mark.parametrize("columns", [SWAPPED, COLUMNS[:2]])
def test_a_model_of_other_columns_is_refused_with_the_option_that_mends_it(columns):
    model, frame = fitted(forest(), columns), table()
    with pytest.raises(ib.DataError, match=f"--x {','.join(columns)}"):
        ib.audit(model, ib.load(frame), THREAT)
    with pytest.raises(ib.DataError, match=f"--x {','.join(columns)}"):
        ib.loss_floor(ib.load(frame, test=table(1)), THREAT, ceiling_model=model)
    score = ib.audit(model, ib.load(frame, x=columns), THREAT).score()
    assert score.clean_error_rate == pytest.approx(1 - model.score(frame[columns], frame.label))


def test_a_trained_network_remembers_its_columns(tmp_path):
    ib.train(ib.load(table()), THREAT, "linear", output=tmp_path / "model.pt")
    with pytest.raises(ib.DataError, match="--x age,income,ratio"):
        ib.audit(tmp_path / "model.pt", ib.load(table()[[*SWAPPED, "label"]]))


def test_a_model_of_another_width_is_refused():
    frame = table()
    with pytest.raises(ib.DataError, match="takes 2 values a row, but a point has 3"):
        ib.audit(forest().fit(frame[COLUMNS[:2]].to_numpy(), frame.label), ib.load(frame), THREAT)


def test_a_pipeline_may_pick_its_columns_by_name():
    scaler = make_column_transformer((StandardScaler(), ["ratio", "age"]), remainder="passthrough")
    model, frame = fitted(make_pipeline(scaler, forest())), table()
    score = ib.audit(model, ib.load(frame), THREAT, queries=20).score()
    assert score.clean_error_rate == pytest.approx(1 - model.score(frame[COLUMNS], frame.label))


@pytest.mark.parametrize("steps", [[StandardScaler], [SimpleImputer, MinMaxScaler]])
def test_a_linear_model_behind_scalers_has_the_worst_case_of_the_box_s_corners(steps):
    model, frame = fitted(make_pipeline(*(step() for step in steps), LogisticRegression())), table()
    corners = 0.1 * (2 * np.array(list(np.ndindex(2, 2, 2))) - 1)
    right = np.min([model.predict_proba(frame[COLUMNS] + move) for move in corners], axis=0)
    score = ib.audit(model, ib.load(frame), THREAT).score()
    assert score.certified_cross_entropy == pytest.approx(-np.log(right[frame.index, frame.label]).mean())


def test_trees_behind_an_imputer_keep_their_proof():
    bare, imputed = (
        ib.audit(fitted(model), ib.load(table()), THREAT).score()
        for model in (forest(), make_pipeline(SimpleImputer(), forest()))
    )
    assert imputed.certified_error_rate == bare.certified_error_rate > bare.clean_error_rate
