import numpy as np
import pytest

import infobound as ib
from infobound.robustness.selection import pick_points

THREAT = ib.Threat("l2", 1)
X = np.arange(16.0).reshape(8, 2) * np.pi
Y = np.array([7, 3, 5, 3, 7, 3, 7, 7])


def test_the_first_rows_of_each_class_keep_their_numbers():
    points, _ = pick_points(ib.Dataset(X, Y).take(slice(1, 8)), THREAT, ("7", " 3"), 2)
    assert points.classes.tolist() == [3, 7]
    assert points.rows.tolist() == [1, 3, 4, 6]
    assert points.positions.tolist() == [0, 2, 3, 5]
    np.testing.assert_array_equal(points.inputs(), X[points.rows])


def test_rows_of_no_weight_are_left_out():
    data = ib.Dataset(X, Y, fields={"w": np.array([0, 1, 0, 2, 3, 0, 0, 1])})
    points, _ = pick_points(data, THREAT, weights="w")
    assert points.rows.tolist() == [1, 3, 4, 7]
    assert points.probabilities.tolist() == pytest.approx(np.array([1, 2, 3, 1]) / 7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": (3, 7), "per_class": 4}, "class 3 has 3 points, fewer than the 4"),
        ({"classes": (3, 9)}, "no class 9.*3, 5, 7"),
        ({"classes": (3, 3)}, "twice"),
        ({"classes": (3,)}, "two classes"),
        ({"per_class": 0}, "--per-class"),
        ({"weights": [1, 2]}, "shape"),
        ({"weights": [1, 1, -1, 1, 1, 1, 1, 1]}, "row 2"),
        ({"weights": [1, np.nan, 1, 1, 1, 1, 1, 1]}, "row 1"),
        ({"weights": np.zeros(8)}, "no class"),
        ({"weights": "w"}, "--field w="),
    ],
)
def test_a_bad_choice_is_named(options, message):
    with pytest.raises(ib.DataError, match=message):
        pick_points(ib.Dataset(X, Y), THREAT, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_missing_value_is_named_by_row_and_column(value):
    x = X.copy()
    x[5, 1] = value
    with pytest.raises(ib.DataError, match="row 5, column 1"):
        pick_points(ib.Dataset(x, Y), THREAT)


def test_bytes_need_a_scale_and_points_must_be_in_the_box():
    with pytest.raises(ib.DataError, match="--scale 255"):
        pick_points(ib.Dataset(X.astype(np.uint8), Y), THREAT)
    with pytest.raises(ib.DataError, match="--box none"):
        pick_points(ib.Dataset(X * 100, Y, scale=255), THREAT)
    with pytest.raises(ib.DataError, match="too large"):
        pick_points(ib.Dataset(Y[:, None] + 2**60, Y), THREAT)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.float32) / 255,
        lambda pixels: pixels.astype(np.float32) * np.float32(1 / 255),
        lambda pixels: (pixels.astype(np.float32) / 255).astype(np.float64),
    ],
)
def test_pixels_divided_by_255_are_read_as_pixels(convert):
    pixels = np.arange(256).reshape(8, 32)
    points, threat = pick_points(ib.Dataset(convert(pixels), Y), THREAT)
    np.testing.assert_array_equal(points.x, pixels[points.rows])
    assert (points.x.dtype, points.scale, threat.box) == (np.uint8, 255, (0, 1))
    assert points.findings[0].numbers == {"grid": 255}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_other_floats_and_the_callers_array_are_untouched(dtype):
    x = (X + 10_000).astype(dtype)
    points, _ = pick_points(ib.Dataset(x, Y), THREAT)
    np.testing.assert_array_equal(points.x, x[points.rows])
    assert x.flags.writeable and not points.findings


def test_boolean_classes_are_found():
    points, _ = pick_points(ib.Dataset(X, Y == 7), THREAT, (False, True), 2)
    assert points.labels.tolist() == [0, 0, 1, 1]
