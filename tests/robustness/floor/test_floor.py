import functools
import itertools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import floor as oracle
from oracles.floor import LENGTHS
from oracles.hyperedges import conflict_sets, optimal_losses

import infobound as ib
from infobound.results.views import Gallery, HeatMap
from infobound.robustness.floor import solving
from infobound.robustness.solvers.hyperedges import rounds

PUBLISHED = json.loads(Path(__file__).with_name("published_floors.json").read_text())
SAMPLES = sorted({(row["data"], row["per_class"], row["norm"]) for row in PUBLISHED["two_class"]})
seeds, norms = st.integers(0, 10**6), st.sampled_from(list(LENGTHS))


@pytest.fixture(scope="module")
def images(test_data, fashion_mnist):
    paths = {
        "mnist": test_data / "mnist",
        "fashion-mnist": fashion_mnist,
        "cifar10": test_data / "cifar10/cats_and_horses.bin",
    }
    return functools.cache(lambda name: ib.load(paths[name]))


@pytest.mark.parametrize(("name", "per_class", "norm"), SAMPLES)
def test_published_two_class_floors(images, name, per_class, norm):
    rows = [
        row
        for row in PUBLISHED["two_class"]
        if (row["data"], row["per_class"], row["norm"]) == (name, per_class, norm)
    ]
    attack = ib.Threat(norm, [row["epsilon"] for row in rows])
    floors = ib.loss_floor(images(name), attack, classes=(3, 7), per_class=per_class)
    for row in rows:
        floor = floors.at(row["epsilon"])
        assert (floor.conflicts, floor.errors, floor.guarantee) == (row["conflicts"], row["errors"], "exact")
        assert floor.cross_entropy == pytest.approx(row["cross_entropy"], abs=1e-11)
        assert floor.certificate.gap < 1e-12
    if per_class == 5000:
        assert floors.first_conflict.epsilon == pytest.approx(PUBLISHED["first_conflict"][name], abs=1e-4)


@pytest.mark.parametrize("row", PUBLISHED["multi_class"], ids=lambda row: str(row["per_class"]))
def test_published_multi_class_floors(images, row):
    options = {"classes": row["classes"], "per_class": row["per_class"]}
    attack = ib.Threat(row["norm"], row["epsilon"])
    pairs, triples = (ib.loss_floor(images(row["data"]), attack, order=order, **options) for order in (2, 3))
    assert pairs.conflicts == triples.conflicts == row["conflicts"]
    assert triples.cross_entropy == pytest.approx(row["cross_entropy"], abs=2e-6)
    assert triples.error_rate == pytest.approx(row["error_rate"], abs=2e-6)
    assert pairs.cross_entropy <= triples.cross_entropy + 1e-9
    assert (pairs.order, pairs.guarantee, triples.order, triples.guarantee) == (2, "proven", 3, "exact")


def test_the_authors_gaussian_samples(test_data):
    with np.load(test_data.parent / "reference" / "gaussian_d2.npz") as case:
        data = ib.Dataset(np.concatenate([case["X1"], case["X2"]]), np.repeat([0, 1], 1000))
        floor = ib.loss_floor(data, ib.Threat("l2", case["eps"]))
        assert floor.cross_entropy == pytest.approx(case["sample_loss"], abs=1e-8)


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("classes", [2, 4])
def test_points_match_a_convex_solver(norm, classes):
    x, y = oracle.clouds(5, count=12, classes=classes, spread=0.5)
    edges = oracle.conflicts(x, y, norm, "0.7")
    floor = ib.loss_floor(ib.Dataset(x, y), ib.Threat(norm, 0.7), order=2)
    assert floor.conflicts == len(edges) > 5
    assert floor.collision_probability == len(edges) / len(oracle.measures(x, y, norm))
    assert floor.cross_entropy == pytest.approx(oracle.cross_entropy(len(y), edges), abs=1e-7)
    assert floor.error_rate == pytest.approx(oracle.error_rate(len(y), edges), abs=1e-9)


@given(seeds, norms, st.integers(2, 4))
def test_the_floor_never_falls_as_the_budget_grows(seed, norm, classes):
    data = ib.Dataset(*oracle.clouds(seed, classes=classes))
    floor = ib.loss_floor(data, ib.Threat(norm, np.linspace(0, 4, 9)), order=2)
    assert (np.diff(floor.cross_entropy) > -1e-13).all() and (np.diff(floor.error_rate) > -1e-13).all()
    assert floor.cross_entropy[-1] <= min(floor.entropy, math.log(2)) + 1e-13
    assert floor.cross_entropy[3] == ib.loss_floor(data, ib.Threat(norm, 1.5), order=2).cross_entropy


@given(seeds, norms, st.integers(2, 4))
def test_row_order_and_class_names_do_not_matter(seed, norm, classes):
    x, y = oracle.clouds(seed, classes=classes)
    order, names = np.random.default_rng(seed).permutation(len(y)), np.array(["z", "b", "y", "a"])
    first = ib.loss_floor(ib.Dataset(x, y), ib.Threat(norm, 1), order=2)
    second = ib.loss_floor(ib.Dataset(x[order], names[y[order]]), ib.Threat(norm, 1), order=2)
    assert (first.conflicts, first.errors) == (second.conflicts, second.errors)
    assert first.cross_entropy == pytest.approx(second.cross_entropy, abs=1e-13)
    np.testing.assert_array_equal(first.q[np.argsort(first.rows)], second.q[np.argsort(order[second.rows])])


@given(seeds, norms, st.integers(2, 3))
def test_whole_weights_equal_repeated_rows(seed, norm, classes):
    x, y = oracle.clouds(seed, classes=classes)
    weights = np.random.default_rng(seed).integers(1, 5, len(y))
    attack = ib.Threat(norm, 1)
    repeated = ib.loss_floor(ib.Dataset(x.repeat(weights, axis=0), y.repeat(weights)), attack, order=2)
    for unit in (1 / 7, 1):
        weighted = ib.loss_floor(ib.Dataset(x, y), attack, weights=weights * unit, order=2)
        assert weighted.cross_entropy == pytest.approx(repeated.cross_entropy, abs=1e-13)
        assert weighted.error_rate == pytest.approx(repeated.error_rate, abs=1e-13)
        assert weighted.population is None
    assert weighted.errors == repeated.errors


@pytest.mark.parametrize("norm", LENGTHS)
def test_identical_points_of_unequal_classes_conflict_at_zero(norm):
    floor = ib.loss_floor(ib.Dataset(np.full((4, 3), np.e), [0, 1, 1, 1]), ib.Threat(norm, 0))
    assert (floor.conflicts, floor.errors, floor.first_conflict.epsilon) == (3, 1, 0)
    assert floor.cross_entropy == pytest.approx(0.562335144619) == floor.entropy
    assert ib.loss_floor(ib.Dataset(np.ones((4, 3)), [0, 1, 1, 1]), ib.Threat(norm)).budgets == (0,)


def test_a_floor_of_zero_is_called_empty_and_names_the_first_conflict():
    floor = ib.loss_floor(ib.Dataset([[0], [9], [3]], ["a", "b", "b"]), ib.Threat("l2", 1))
    assert floor.cross_entropy == floor.population.value == 0
    assert "bound is empty" in floor.conclusion and "epsilon 1.5 (rows 0 and 2)" in floor.conclusion
    assert floor.hardest() == []


@pytest.mark.parametrize("norm", LENGTHS)
@pytest.mark.parametrize("unit", [1e-170, 1, 1e170])
def test_the_grid_runs_from_the_first_conflict_to_saturation(norm, unit):
    x, y = oracle.clouds(1, count=500, width=10)
    floor = ib.loss_floor(ib.Dataset(x * unit, y), ib.Threat(norm))
    assert 8 <= len(floor.budgets) <= 23
    assert floor.budgets[0] <= floor.first_conflict.epsilon <= floor.budgets[1]
    assert floor.cross_entropy[-1] > 0.98 * floor.entropy
    assert floor.cross_entropy[len(floor.budgets) // 2] < 0.99 * floor.entropy


def test_the_grid_of_bytes_in_linf_steps_by_half_levels(images):
    floor = ib.loss_floor(images("mnist"), ib.Threat("linf"), classes=(3, 7), per_class=200)
    assert all((budget * 510).denominator == 1 for budget in floor.budgets)
    assert floor.cross_entropy[-1] == pytest.approx(math.log(2), abs=0.01)


def test_the_tolerance_bounds_the_gap():
    data = ib.Dataset(*oracle.clouds(0, count=60, classes=4, spread=0.5))
    loose, tight = (ib.loss_floor(data, ib.Threat("l2", 0.6), tolerance=gap) for gap in (1e-2, 1e-5))
    assert loose.certificate.gap <= 1e-2 and tight.certificate.gap <= 1e-5
    assert loose.cross_entropy <= tight.certificate.cross_entropy.upper


def test_pairs_say_when_ln_2_binds():
    data = ib.Dataset(*oracle.clouds(0, classes=5))
    floor = ib.loss_floor(data, ib.Threat("l2", [0.2, 50]), order=2)
    assert floor.at(50).cross_entropy == pytest.approx(math.log(2)) and floor.at(
        50
    ).error_rate == pytest.approx(0.5)
    assert "ln 2 = 0.6931 nat, and that limit is what binds" in floor.at(50).conclusion
    assert "binds" not in floor.at(0.2).conclusion and "may be higher" in floor.at(0.2).conclusion


def test_the_heat_map_holds_each_two_class_floor():
    data, attack = ib.Dataset(*oracle.clouds(2, classes=4)), ib.Threat("l2", 0.8)
    weights = np.arange(len(data)) % 3 + 1
    floor = ib.loss_floor(data, attack, order=2, weights=weights)
    (chart,) = [chart for chart in floor.view().charts if isinstance(chart, HeatMap)]
    assert np.isnan(chart.values.diagonal()).all()
    for pair in itertools.permutations(range(4), 2):
        alone = ib.loss_floor(data, attack, classes=pair, weights=weights)
        assert chart.values[pair] == pytest.approx(alone.cross_entropy, abs=1e-12)
        assert floor.one_against_one.error_rate[pair] == pytest.approx(alone.error_rate, abs=1e-12)


def test_subsamples_are_seeded_drawn_without_replacement_and_rise_with_size():
    random = np.random.default_rng(0)
    y = np.repeat([0, 1], 200)
    data = ib.Dataset(random.normal(size=(400, 6)) + 0.3 * y[:, None], y)
    first, again, other = (
        ib.loss_floor(data, ib.Threat("l2", 0.8), sizes=(200, 10, 60), repeats=6, seed=seed)
        for seed in (1, 1, 2)
    )
    small, medium, full = first.subsamples
    assert small.cross_entropy.mean() < medium.cross_entropy.mean() < first.cross_entropy
    np.testing.assert_array_equal(full.cross_entropy, first.cross_entropy)
    np.testing.assert_array_equal(small.cross_entropy, again.subsamples[0].cross_entropy)
    assert (
        medium.cross_entropy.std() > 0 and (medium.cross_entropy != other.subsamples[1].cross_entropy).any()
    )


@pytest.mark.parametrize("by_design", [False, True])
def test_the_population_limit_covers(by_design):
    """Two sites whose labels are 4 to 1 each way. The sample floor tops the true one about half the time."""
    random, truth = np.random.default_rng(0), -(0.8 * math.log(0.8) + 0.2 * math.log(0.2))
    floors = []
    for _ in range(150):
        y = np.arange(400) % 2 if by_design else random.integers(2, size=400)
        x = 10 * (y ^ (random.random(400) < 0.2))
        floors.append(ib.loss_floor(ib.Dataset(x[:, None], y), ib.Threat("l2", 1), confidence=0.8))
    assert np.mean([floor.cross_entropy > truth for floor in floors]) > 0.3
    assert np.mean([0.2 < floor.population.value <= truth for floor in floors]) >= 0.95
    floor = floors[0]
    assert floor.population.value == pytest.approx(floor.cross_entropy - math.sqrt(8 * math.log(5) / 800))
    assert floor.robust_pi.value == pytest.approx((floor.entropy - floor.population.value) / math.log(2))
    assert (floor.robust_pi.guarantee, floor.robust_pi.level) == ("confidence", 0.8)


def test_the_population_limit_allows_for_the_number_of_classes():
    """Equal points of three classes have the floor ln 3. The slack's factor is sqrt(8 (3 - 1)) = 4."""
    floor = ib.loss_floor(ib.Dataset(np.zeros((90, 1)), np.arange(90) % 3), ib.Threat("linf", 1))
    assert floor.population.value == pytest.approx(math.log(3) - 4 * math.sqrt(math.log(20) / 180))


def test_a_search_that_ends_early_reports_the_lower_end_of_each_gap(monkeypatch):
    monkeypatch.setattr(rounds, "POLISH_WORK", 0)
    x, y = oracle.clouds(0, count=10, classes=3, spread=0.3)
    floor = ib.loss_floor(ib.Dataset(x, y), ib.Threat("linf", 0.6), tolerance=0.04)
    loss, error_rate = optimal_losses(conflict_sets(x, y, "linf", 0.6, 3), np.full(30, 1 / 30))
    assert floor.cross_entropy < loss - 1e-6 and loss < floor.cross_entropy + floor.certificate.gap
    assert floor.error_rate <= error_rate + 1e-9 < floor.error_rate + floor.certificate.error_gap - 1e-6
    assert floor.guarantee == "proven"


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [((6, 6), (6, 6)), ((3, 4, 5), (4, 5, 3)), ((4, 5, 3), (4, 5, 3)), ((1, 130, 4), (44, 2)), ((36,), None)],
)
def test_the_hardest_points_are_drawn_when_they_are_images(shape, drawn):
    x = np.array([9, 10, 11, 8, 200, 90], np.uint8).repeat(math.prod(shape)).reshape(6, *shape)
    floor = ib.loss_floor(ib.Dataset(x, [1, 0, 0, 0, 1, 0], scale=255), ib.Threat("linf", 1 / 255))
    hardest = floor.hardest(1)[0]
    assert (hardest.row, hardest.label, hardest.q, set(hardest.collides_with)) == (0, 1, 0.25, {1, 2, 3})
    galleries = [chart for chart in floor.view().charts if isinstance(chart, Gallery)]
    assert [(chart.rows[0][0].pixels.shape, chart.rows[0][0].pixels.max()) for chart in galleries] == [
        (drawn, 9)
    ] * bool(drawn)


def test_threads_and_concurrent_callers_get_one_answer():
    data, attack = ib.Dataset(*oracle.clouds(4, count=700, classes=3)), ib.Threat("l2", [0.2, 0.5])
    with ib.computing(threads=1):
        expected = ib.loss_floor(data, attack, order=2).to_json()
    with ThreadPoolExecutor(3) as callers:
        assert set(callers.map(lambda _: ib.loss_floor(data, attack, order=2).to_json(), range(3))) == {
            expected
        }


def test_ctrl_c_keeps_the_budgets_that_are_done(monkeypatch):
    solve = solving.solve_graph

    def interrupted_at_the_second(conflicts, *others):
        if conflicts.threat.epsilon == 2:
            raise KeyboardInterrupt
        return solve(conflicts, *others)

    monkeypatch.setattr(solving, "solve_graph", interrupted_at_the_second)
    floor = ib.loss_floor(ib.Dataset(*oracle.clouds(0, classes=3)), ib.Threat("l2", [1, 2]), order=2)
    assert floor.budgets == (1,) and floor.settings["interrupted"] and "1 of 2" in floor.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 1}, "--order"),
        ({"tolerance": 0}, "--tolerance"),
        ({"time_limit": math.nan}, "--time-limit"),
        ({"sizes": [21]}, "1 to 20"),
        ({"sizes": [5], "repeats": 0}, "--repeats"),
        ({"confidence": 95}, "between 0 and 1"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.loss_floor(ib.Dataset(*oracle.clouds(0)), ib.Threat("l2", 1), **options)


def test_a_sweep_asks_for_one_budget_where_it_needs_one():
    floor = ib.loss_floor(ib.Dataset(*oracle.clouds(0)), ib.Threat("l2", [1, 2]))
    with pytest.raises(ib.DataError, match=r"\.at\(epsilon\)"):
        _ = floor.soft_labels
    with pytest.raises(ib.DataError, match="Its budgets are: 1, 2"):
        floor.at(3)
