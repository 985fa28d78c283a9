import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles.theory import cases, close_to, convex_margin, linear_robust_loss
from scipy import integrate, stats

import infobound as ib
from infobound.robustness.gaussian import margin as gaussian_margin
from infobound.robustness.gaussian.margin import losses_at_margin
from infobound.robustness.gaussian.pair import GaussianPair

NORMS = {"l2": 2, "linf": np.inf, "l1": 1}
every_norm = pytest.mark.parametrize("norm", NORMS)


@cases("robust")
def test_reference_floors(case):
    pair = GaussianPair(case["mu"], case["Sigma"], probability=case["prior_plus"])
    floor = ib.gaussian_floor(pair, ib.Threat(case["norm"], case["eps"]))
    assert floor.cross_entropy == close_to(case["value"])
    assert floor.error_rate == close_to(case["error_rate"])
    assert floor.margin == close_to(case["a"])
    assert floor.shift == pytest.approx(case["z_star"], abs=1e-9)
    assert floor.guarantee == "exact"


@cases("bhagoji_d2")
def test_the_authors_population_curve(case):
    floor = ib.gaussian_floor(GaussianPair(case["mu"], case["eig"]), ib.Threat("l2", case["eps"]))
    assert floor.cross_entropy == pytest.approx(case["population_loss"], abs=1e-8)


def problem(kind, seed, size=8):
    """A mean and a factor of its covariance."""
    random = np.random.default_rng(seed)
    factor, mean = random.normal(size=(size, size)), random.normal(size=size)
    if kind == "diagonal":
        factor = np.diag(random.random(size))
    elif kind == "constant dimensions":
        factor[:2], mean[0] = 0, 0
    elif kind == "singular":
        factor = factor[:, : size // 2]
    elif kind == "repeated dimension":
        factor[1], mean[1] = factor[0], mean[0]
    elif kind == "ties":
        factor, mean = np.linalg.cholesky(np.eye(size) + 0.5), np.sign(mean)
    elif kind == "ill-conditioned":
        factor = np.linalg.qr(factor)[0] * np.geomspace(1, 1e-5, size)
        mean = factor @ mean / 2
    elif kind == "mixed units":
        units = 10 ** random.uniform(-8, 8, size)
        factor, mean = factor * units[:, None], mean * units
    return mean, factor


KINDS = ["full", "diagonal", "constant dimensions", "singular", "repeated dimension", "ties"]


@every_norm
@pytest.mark.parametrize("kind", KINDS)
def test_the_margin_against_a_convex_solver(kind, norm):
    mean, factor = problem(kind, 0)
    budgets = np.linalg.norm(mean, NORMS[norm]) * np.array([0.05, 0.4, 0.9])
    floor = ib.gaussian_floor(GaussianPair(mean, factor @ factor.T), ib.Threat(norm, budgets))
    assert floor.margin == pytest.approx([convex_margin(mean, factor, norm, e) for e in budgets], rel=1e-6)


@every_norm
@given(st.sampled_from([*KINDS, "ill-conditioned", "mixed units"]), st.integers(0, 10**6), st.floats(0, 1))
def test_the_gap_closes_and_the_floor_rises_with_the_budget(norm, kind, seed, part):
    mean, factor = problem(kind, seed)
    budgets = np.linalg.norm(mean, NORMS[norm]) * np.array([0, part, 1 - 1e-7, 2])
    floor = ib.gaussian_floor(
        GaussianPair(mean, factor @ factor.T, probability=0.7), ib.Threat(norm, budgets)
    )
    assert floor.gap.max() < 1e-9
    assert np.diff(floor.cross_entropy).min() > -1e-9
    assert (floor.cross_entropy[-1], floor.error_rate[-1]) == close_to((stats.entropy([0.3, 0.7]), 0.3))
    assert (np.linalg.norm(floor.shift, NORMS[norm], 1) <= np.array(floor.budgets, float) * (1 + 1e-12)).all()


@every_norm
def test_the_classifier_attains_the_floor_and_the_shift_forces_it(norm):
    mean, factor = problem("full", 1)
    pair = GaussianPair(mean + 50, factor @ factor.T, other_mean=50 - mean / 2, probability=0.8)
    floor = ib.gaussian_floor(pair, ib.Threat(norm, 0.4))
    attained = linear_robust_loss(pair, floor.classifier, norm, 0.4)
    assert attained == pytest.approx((floor.cross_entropy, floor.error_rate), abs=1e-8)

    data = pair.sample(200_000)
    attacked = data.x.read() - data.y[:, None] * floor.shift
    losses = -floor.classifier.predict_log_proba(attacked)[np.arange(len(data)), (data.y == 1).astype(int)]
    assert losses.mean() == pytest.approx(floor.cross_entropy, abs=4 * stats.sem(losses))
    assert np.mean(floor.classifier.predict(attacked) != data.y) == pytest.approx(floor.error_rate, abs=0.003)


@every_norm
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_does_not_matter(norm, unit):
    mean, factor = problem("full", 2)
    floors = [
        ib.gaussian_floor(GaussianPair(mean * u, factor @ factor.T * u * u), ib.Threat(norm, 0.5 * u))
        for u in (1, unit)
    ]
    assert floors[1].cross_entropy == close_to(floors[0].cross_entropy)


@every_norm
@pytest.mark.parametrize("covariance", [[1, 0], [[1, 0], [0, 0]]])
def test_a_dimension_without_variance_parts_the_classes_until_the_budget_covers_it(norm, covariance):
    floor = ib.gaussian_floor(GaussianPair([1, 0.25], covariance), ib.Threat(norm, [0, 0.2, 0.3]))
    assert list(floor.cross_entropy[:2]) == [0, 0]
    assert floor.cross_entropy[2] > 0.3
    assert floor.guarantee == "exact"
    worst = floor.at(0.2).classifier.predict_proba([[-3, 0.05], [3, -0.05]])
    assert worst == pytest.approx(np.array([[0, 1], [1, 0]]))
    assert json.loads(floor.at(0.2).to_json())["results"][0]["margin"] is None


def test_an_unfinished_solve_stays_a_lower_bound_and_is_not_called_exact(monkeypatch):
    mean, factor = problem("full", 3)
    arguments = GaussianPair(mean, factor @ factor.T), ib.Threat("linf", 0.5)
    true = ib.gaussian_floor(*arguments).cross_entropy
    monkeypatch.setattr(gaussian_margin, "MAX_PROPOSALS", 5)
    floor = ib.gaussian_floor(*arguments)
    assert floor.cross_entropy < true < floor.cross_entropy + floor.gap
    assert floor.guarantee == "proven"
    assert "at most" in floor.notes[0]


@pytest.mark.parametrize("margin", [0.01, 3, 12])
def test_the_loss_keeps_its_digits(margin):
    def density(z):
        return np.logaddexp(0, -2 * margin * (margin + z)) * stats.norm.pdf(z)

    expected = integrate.quad(density, -40, 12, points=[-margin], epsabs=0, epsrel=1e-11)[0]
    assert losses_at_margin(margin, 0.5) == pytest.approx((expected, stats.norm.sf(margin)), rel=1e-9, abs=0)


def test_without_budgets_a_grid_spans_the_curve():
    floor = ib.gaussian_floor(GaussianPair([3, 4], 4), ib.Threat("l2"))
    assert list(map(float, floor.budgets)) == [step / 2 for step in range(11)]
    assert floor.margin == close_to([2.5 - step / 4 for step in range(11)])
    assert ib.gaussian_floor(GaussianPair([0]), ib.Threat("l1")).cross_entropy == close_to(math.log(2))


@pytest.mark.parametrize("diagonal", [False, True])
def test_a_fit_uses_the_pooled_moments_and_is_an_estimate(diagonal):
    from sklearn.covariance import shrunk_covariance

    random = np.random.default_rng(0)
    y = random.choice(["cat", "dog", "eel"], 600)
    x = random.normal(size=(600, 3)) @ random.normal(size=(3, 3)) + (y == "eel")[:, None] + 1e6
    data = ib.Dataset(x, y, scale=10)
    floor = ib.gaussian_floor(
        data, ib.Threat("l2", 0.02), classes=["eel", "cat"], diagonal=diagonal, shrinkage=0.2
    )
    cats, eels = x[y == "cat"] / 10, x[y == "eel"] / 10
    pooled = np.cov(np.vstack([cats - cats.mean(0), eels - eels.mean(0)]).T, ddof=2)
    expected = shrunk_covariance(pooled, 0.2)
    assert floor.pair.covariance == pytest.approx(np.diag(expected) if diagonal else expected, rel=1e-7)
    assert floor.pair.half_difference == pytest.approx((eels.mean(0) - cats.mean(0)) / 2, abs=1e-8)
    assert (floor.pair.classes, floor.pair.probability) == (
        ("cat", "eel"),
        len(eels) / (len(eels) + len(cats)),
    )
    assert floor.guarantee == "estimate"
    assert {named.limit.guarantee for named in floor.view().limits} == {"estimate"}


def test_fitted_and_sample_floors_approach_the_population():
    pair, threat = GaussianPair([1, 0.5], [[1, 0.3], [0.3, 0.5]]), ib.Threat("l2", 0.6)
    true = ib.gaussian_floor(pair, threat).cross_entropy
    assert ib.gaussian_floor(pair.sample(100_000), threat).cross_entropy == pytest.approx(true, abs=0.005)
    assert true - 0.06 < ib.loss_floor(pair.sample(3000), threat).cross_entropy < true + 0.01


def test_images_with_constant_pixels(test_data):
    data = ib.load(test_data / "mnist")
    floor = ib.gaussian_floor(data, ib.Threat("linf", [0.1, 0.2]), classes=(3, 7), per_class=1500)
    assert floor.gap.max() < 1e-9
    assert 0 < floor.cross_entropy[0] < floor.cross_entropy[1] < math.log(2)
    assert any("singular" in note for note in floor.notes)


@pytest.mark.parametrize(
    "text",
    ["1,0.3;0.3,2", "1 0.3\n0.3 2\n", "[[1, 0.3], [0.3, 2]]", "\ufeff1,0.3\r\n0.3,2\r\n", "1\t.3\n.3\t2"],
)
def test_a_covariance_as_people_save_it(tmp_path, text):
    path = tmp_path / "covariance.csv"
    path.write_bytes(text.encode())
    assert GaussianPair("1, 0", path).covariance.tolist() == [[1, 0.3], [0.3, 2]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1, 0], [[1, 2], [2, 1]]), "semidefinite"),
        (([1, 0], [[0, 1e-3], [1e-3, 0]]), "semidefinite"),
        (([1, 0], [[1, 0], [0.5, 1]]), "symmetric"),
        (([1, 0], [1, -1]), "negative"),
        (([1, 0], [1, 1, 1]), "shape"),
        (([1, np.nan], 1), "finite"),
        (([], 1), "finite"),
        (([1j, 0], 1), "Cannot read"),
        (("1,,2", 1), "Cannot read"),
        (([1, 0], "missing.npy"), "existing"),
        ((np.eye(2), 1), "one vector"),
    ],
)
def test_bad_parameters_name_their_cause(arguments, cause):
    with pytest.raises(ib.DataError, match=cause):
        ib.gaussian_floor(GaussianPair(*arguments), ib.Threat("l2", 0.1))


def test_what_the_theorem_does_not_cover_is_refused():
    threat, x = ib.Threat("l2", 0.1), np.random.default_rng(0).normal(size=(12, 20))
    for source, options, cause in [
        (ib.Dataset(x, np.arange(12) % 3), {}, "--classes"),
        (ib.Dataset(x, np.arange(12) % 2), {}, "by chance"),
        (ib.Dataset(x, np.arange(12) % 2), {"shrinkage": 2}, "0 to 1"),
        (ib.Dataset(np.zeros((4, 9000)), [0, 0, 1, 1]), {}, "--diagonal"),
        (GaussianPair([1]), {"per_class": 5}, "only to a fit"),
        ([1, 0], {}, "GaussianPair"),
    ]:
        with pytest.raises(ib.DataError, match=cause):
            ib.gaussian_floor(source, threat, **options)
    with pytest.raises(ib.DataError, match="box"):
        ib.gaussian_floor(GaussianPair([1]), ib.Threat("l2", 0.1, box=(0, 1)))
    with pytest.raises(ib.DataError, match="between 0 and 1"):
        GaussianPair([1], probability=1)


def test_sentences_round_each_limit_outwards():
    """The classes coincide from sqrt(2) = 1.4142136 on. At a margin of 1 the error rate is 0.15865525."""
    floor = ib.gaussian_floor(GaussianPair([1, 1], 2), ib.Threat("l2", 0))
    assert "From epsilon 1.41422 on" in floor.conclusion
    unfinished = replace(floor, entries=(replace(floor.entries[0], gap=0.1),))
    assert "an error rate of 0.15865." in unfinished.conclusion


def test_the_shift_stays_within_a_budget_far_below_the_mean():
    mean, factor = problem("full", 10861)
    budgets = np.abs(mean).sum() * np.geomspace(1e-13, 1e-7, 7)
    floor = ib.gaussian_floor(GaussianPair(mean, factor @ factor.T), ib.Threat("l1", budgets))
    assert (np.abs(floor.shift).sum(axis=1) <= budgets * (1 + 1e-12)).all()
