import json
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist

import numpy as np
import pytest
import torch
from oracles.attacks import ORDER, blobs, linear_model, margin_losses, worst_margins
from pyautoattack import AutoAttack
from pyautoattack.autopgd_base import APGDAttack
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import infobound as ib
from infobound.robustness.audit.attacks import autoattack
from infobound.robustness.audit.worst_case import WorstCase
from infobound.robustness.floor.entry import BudgetFloor

QUICK = {"steps": 5, "restarts": 1, "queries": 10}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        x.isnan()  # No proof covers this, so the attacks have to do the work.
        return self.function(x)


def nearest_neighbour(data, sharpness=8.0):
    """Nearly perfect on the clean points, and without any gradient."""
    x, votes = torch.tensor(np.asarray(data.x)).float(), torch.eye(data.y.max() + 1)[data.y.astype(int)]
    return Function(lambda points: sharpness * votes[torch.cdist(points, x).argmin(1)])


def image_model(classes, shape=(1, 8, 8)):
    """Linear, but not known to be, so that the searches run."""
    return nn.Sequential(
        Function(lambda x: x.flatten(1)), linear_model(int(np.prod(shape)), classes, gain=0.3)
    )


def labelled_by(model, x):
    """Data that the model classifies without fault, so that every attack has labels to flip."""
    return ib.Dataset(x, model(torch.tensor(x).float()).argmax(1).numpy())


@pytest.mark.parametrize("norm", list(ORDER))
def test_a_linear_model_audits_at_its_exact_worst_case(norm):
    data, test, model = blobs(shape=(20,)), blobs(15, shape=(20,), seed=1), linear_model(20, gain=0.3)
    audit = ib.audit(model, data, ib.Threat(norm, [0, 0.1, 1]), test=test, steps=30, restarts=1)
    assert len(audit.scores) == 6
    for score in audit.scores:
        part = data if score.split == "train" else test
        clean, worst = (
            worst_margins(model, part.x, part.y, norm, float(size)) for size in (0, score.epsilon)
        )
        assert score.clean_cross_entropy == pytest.approx(margin_losses(clean).mean(), rel=1e-5)
        assert score.robust_cross_entropy == pytest.approx(margin_losses(worst).mean(), rel=1e-5)
        assert score.certified_cross_entropy == pytest.approx(score.robust_cross_entropy, rel=1e-5)
        assert score.measured == "exact"
        assert (score.clean_error_rate, score.robust_error_rate) == ((clean < 0).mean(), (worst < 0).mean())


@pytest.mark.parametrize("attack", ["frank-wolfe", "pgd", "apgd-ce"])
def test_a_point_that_cannot_be_flipped_counts_with_its_worst_loss(attack):
    model = linear_model(5)
    x = 2 * np.random.default_rng(0).normal(size=(100, 5))
    data = labelled_by(model, x[np.abs(worst_margins(model, x, 1, "l2", 0)) > 2])
    audit = ib.audit(Function(model), data, ib.Threat("l2", 0.3), attacks=attack, steps=30)
    exact = margin_losses(worst_margins(model, data.x, data.y, "l2", 0.3))
    assert audit.score().robust_error_rate == 0
    np.testing.assert_allclose(audit.score().losses, exact[audit.score().rows], rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 0.7), ("linf", 0.5), ("l1", 1.0)])
def test_masked_gradients_never_audit_below_the_floor(norm, epsilon, classes):
    data = blobs(25, classes, (3,))
    fitted = ib.train(data, ib.Threat(norm, 0), "mlp", epochs=30, attack_steps=1, learning_rate=0.01).network
    rounded = nn.Sequential(Function(lambda x: (8 * x).round() / 8), fitted)
    floor = ib.loss_floor(data, ib.Threat(norm, epsilon))
    assert floor.cross_entropy > 0.15
    for model in (rounded, nearest_neighbour(data), KNeighborsClassifier(15).fit(np.asarray(data.x), data.y)):
        score = ib.audit(model, data, floor.threat, **QUICK).score()
        assert score.robust_cross_entropy >= score.floor == floor.cross_entropy
        assert score.robust_error_rate >= floor.error_rate - 1e-12


def test_the_certificate_alone_holds_a_model_to_the_floor(monkeypatch):
    monkeypatch.setattr("infobound.robustness.audit.scoring.toward_rivals", lambda *_: None)
    data, threat = blobs(25, shape=(3,)), ib.Threat("l2", 0.7)
    audit = ib.audit(nearest_neighbour(data), data, threat, attacks="pgd")
    assert audit.score().clean_cross_entropy < 0.001 < 0.15 < audit.score().floor
    assert any("No gradient attack" in note for note in audit.notes)
    monkeypatch.setattr(WorstCase, "offer_common", lambda *_: None)
    with pytest.raises(ib.AuditError, match="below the floor"):
        ib.audit(nearest_neighbour(data), data, threat, attacks="pgd")


@pytest.mark.parametrize(
    ("name", "words"), [("cross_entropy", "cross-entropy"), ("error_rate", "error rate")]
)
def test_a_floor_a_little_above_what_was_measured_is_a_fault(monkeypatch, name, words):
    """On two equal points, the optimal classifier loses exactly ln 2 and errs on exactly one."""
    data, threat = ib.Dataset([[0], [0]], [0, 1]), ib.Threat("l2", 1)
    model = ib.loss_floor(data, threat).classifier
    score = ib.audit(model, data, threat).score()
    assert (score.floor, score.floor_error_rate, score.gap) == pytest.approx((np.log(2), 0.5, 0))
    true = getattr(BudgetFloor, name).fget
    monkeypatch.setattr(BudgetFloor, name, property(lambda entry: true(entry) + 1e-5))
    with pytest.raises(ib.AuditError, match=f"robust {words} .* below the floor"):
        ib.audit(model, data, threat)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_optimal_classifier_audits_at_the_floor(classes):
    data, threat = blobs(40, classes, (3,)), ib.Threat("l2", 0.7)
    floor = ib.loss_floor(data, threat)
    score = ib.audit(floor.classifier, data, threat).score()
    assert score.robust_cross_entropy <= floor.cross_entropy + floor.certificate.gap + 1e-6


@pytest.mark.parametrize("norm", list(ORDER))
@pytest.mark.parametrize(("classes", "extra"), [(2, ()), (3, ("apgd-dlr",)), (4, ("apgd-t",))])
def test_every_attack_that_suits_the_class_count_runs_on_standardised_inputs(norm, classes, extra):
    model = image_model(classes)
    x = 3 * np.random.default_rng(0).normal(size=(20, 1, 8, 8))
    data, seen = labelled_by(model, x), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach().flatten(1)))
    score = ib.audit(model, data, ib.Threat(norm, 0.02), **QUICK).score()
    assert score.attacks == (
        "certificate",
        "rival",
        "frank-wolfe",
        "pgd",
        "apgd-ce",
        *extra,
        "fab-t",
        "square",
    )
    assert not score.failed
    assert score.robust_cross_entropy > score.clean_cross_entropy
    last_query = torch.cdist(seen[-1].double(), torch.tensor(x).flatten(1), ORDER[norm]).min(1).values
    assert last_query.max() < 0.0201


@pytest.mark.parametrize("part", ["apgd-ce", "apgd-dlr", "apgd-t", "fab-t", "square"])
@pytest.mark.parametrize("box", [None, (-10, 10)])
def test_each_part_of_autoattack_flips_labels_within_the_budget_outside_the_unit_box(part, box):
    model = image_model(4).double().requires_grad_(False)
    torch.manual_seed(0)
    x = (3 * torch.randn(20, 1, 8, 8, dtype=torch.float64)).clip(-10, 10)
    labels = model(x).argmax(1)
    found = autoattack.attack(part, model, x, labels, ib.Threat("linf", 0.5, box), 3, 20)[-1]
    assert (found - x).abs().max() < 0.50001
    assert (model(found).argmax(1) != labels).sum() >= 5


@pytest.mark.parametrize(("shift", "message"), [(0.1001, "beyond the budget"), (-0.05, "left the box")])
def test_an_attack_that_breaks_the_rules_is_caught_and_left_out(monkeypatch, shift, message):
    monkeypatch.setattr(autoattack, "attack", lambda part, model, x, *_: [x + shift])
    data = ib.Dataset(np.eye(2), [0, 1])
    audit = ib.audit(Function(linear_model(2)), data, ib.Threat("linf", 0.1, (0, 1)), **QUICK)
    exact = ib.audit(linear_model(2), data, ib.Threat("linf", 0.1, (0, 1))).score()
    assert message in audit.score().failed["apgd-ce"] and "apgd-ce" in audit.conclusion
    assert audit.score().robust_cross_entropy == pytest.approx(exact.robust_cross_entropy, rel=1e-5)


def test_an_attack_that_crashes_loses_none_of_the_others(monkeypatch):
    monkeypatch.setattr(autoattack, "attack", lambda *_: 1 / 0)
    data, model = blobs(), linear_model(5)
    audit = ib.audit(Function(model), data, ib.Threat("l2", [0.1, 0.5]), **QUICK)
    exact = margin_losses(worst_margins(model, data.x, data.y, "l2", 0.5)).mean()
    assert audit.score(0.5).robust_cross_entropy == pytest.approx(exact, rel=1e-5)
    assert set(audit.score(0.5).failed) == {"apgd-ce", "fab-t"}
    assert any("ZeroDivisionError" in note for note in audit.notes)


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("shape", [(3, 24, 32), (1, 30, 9)])
def test_images_need_not_be_square(monkeypatch, norm, shape):
    monkeypatch.setattr("infobound.robustness.audit.scoring.toward_rivals", lambda *_: None)
    model = image_model(2, shape)
    data = labelled_by(model, np.random.default_rng(0).normal(size=(12, *shape)))
    score = ib.audit(model, data, ib.Threat(norm, 0.1), attacks="square", queries=20).score()
    assert not score.failed and score.worst_found_by["square"] >= 6


def test_in_l1_apgd_has_the_settings_of_standard_autoattack(monkeypatch):
    model, runs, single_run = image_model(10).requires_grad_(False), [], APGDAttack.attack_single_run

    def recorded(apgd, *arguments, **options):
        runs.append((apgd.loss, round(apgd.eps / apgd.eps_orig), apgd.n_iter))
        return single_run(apgd, *arguments, **options)

    monkeypatch.setattr(APGDAttack, "attack_single_run", recorded)
    x = torch.rand(1, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    labels, standard = model(x).argmax(1), AutoAttack(model, eps=1e-3, norm="L1", seed=0)
    for apgd in (standard.apgd, standard.apgd_targeted):
        apgd.n_iter_orig = 20
    standard.apgd.perturb(x, labels)
    standard.apgd_targeted.perturb(x, labels)
    theirs, runs[:] = runs[:], []
    for part in ("apgd-ce", "apgd-t"):
        autoattack.attack(
            part, lambda z: model(z.float()), x.double(), labels, ib.Threat("l1", 1e-3, (0, 1)), 9, 20
        )
    assert runs == theirs and len(runs) == 30


def test_colour_images_work_with_the_channels_last():
    x = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
    model = image_model(2, (8, 8, 3))
    model[1].bias.data -= model(torch.tensor(x / 255).float()).mean(0).detach()
    data = ib.Dataset(x, labelled_by(model, x / 255).y, scale=255)
    score = ib.audit(model, data, ib.Threat("linf", 1 / 255), **QUICK).score()
    assert "square" in score.attacks
    assert score.clean_error_rate == 0


def test_a_model_in_training_mode_is_audited_in_eval_mode_and_handed_back_as_it_came():
    model = nn.Sequential(linear_model(5, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.ReLU(), linear_model(6))
    model[3].eval()
    model[0].bias.requires_grad_(False)
    state, generator = {name: v.clone() for name, v in model.state_dict().items()}, torch.get_rng_state()
    audit = ib.audit(model, blobs(), ib.Threat("l2", 0.5), **QUICK)
    assert [part.training for part in model] == [True, True, True, False, True]
    assert [parameter.requires_grad for parameter in model.parameters()] == [True, False, *[True] * 4]
    assert all(parameter.grad is None for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert torch.equal(generator, torch.get_rng_state())
    assert audit.to_json() == ib.audit(model.eval(), blobs(), ib.Threat("l2", 0.5), **QUICK).to_json()


def test_threads_get_the_same_answer():
    model = nn.Sequential(linear_model(5, 6), nn.Tanh(), linear_model(6))
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(
            lambda _: ib.audit(model, blobs(), ib.Threat("l2", 2), steps=3).to_json(), range(3)
        )
        assert len(set(answers)) == 1


def test_outputs_are_matched_to_classes():
    data, threat, wide = blobs(), ib.Threat("l2", 0.5), linear_model(5, 10)
    digits = ib.Dataset(data.x, np.where(data.y, 7, 3))
    logits = wide(torch.tensor(np.asarray(data.x)).float())
    clean = nn.functional.cross_entropy(logits, torch.tensor(digits.y).long()).item()
    assert ib.audit(wide, digits, threat, **QUICK).score().clean_cross_entropy == pytest.approx(clean)
    swapped = ib.audit(linear_model(5), digits, threat, model_classes=(7, 3), **QUICK).score()
    expected = margin_losses(worst_margins(linear_model(5), data.x, 1 - data.y, "l2", 0)).mean()
    assert swapped.clean_cross_entropy == pytest.approx(expected)
    with pytest.raises(ib.DataError, match="--model-classes"):
        ib.audit(linear_model(5, 3), digits, threat)


def test_a_predictor_gets_the_datas_own_units_and_may_be_certain():
    x = np.clip(128 + 30 * np.asarray(blobs().x), 0, 255).astype(np.uint8)
    data = ib.Dataset(x, np.repeat(["cat", "horse"], 40), scale=255)
    model = LogisticRegression(max_iter=1000).fit(x, data.y)
    assert (
        ib.audit(model, data, ib.Threat("l2", 0.1)).score().clean_error_rate
        == (model.predict(x) != data.y).mean()
    )
    certain = ib.audit(KNeighborsClassifier(1).fit(x, data.y), data, ib.Threat("l2", 0.2))
    assert (certain.score().clean_cross_entropy, certain.score().robust_cross_entropy) == (0, np.inf)
    assert json.loads(certain.to_json())["results"][0]["robust_cross_entropy"] is None
    assert "infinite" in repr(certain)
    assert certain.plot().axes


def test_a_random_model_is_named_as_such():
    noisy = nn.Sequential(Function(lambda x: x + torch.randn_like(x)), linear_model(5))
    audit = ib.audit(noisy, blobs(), ib.Threat("l2", 1), **QUICK)
    assert any("is random" in note for note in audit.notes) and "means of 100 draws" in audit.conclusion


@pytest.mark.parametrize(("noise", "epsilon"), [(0.5, 0.01), (1, 0.01), (0.5, 0.5)])
def test_a_random_model_gets_its_expected_errors(noise, epsilon):
    """It decides by the sign of x + noise, and the points lie at -1 and 1."""
    noisy = Function(lambda x: (x + noise * torch.randn_like(x)) * torch.tensor([-1.0, 1.0]))
    data = ib.Dataset(np.repeat([[-1.0], [1.0]], 20, axis=0), np.arange(40) // 20)
    audit = ib.audit(noisy, data, ib.Threat("l2", epsilon), steps=10, queries=50)
    clean, attacked = (NormalDist(0, noise).cdf(shift - 1) for shift in (0, epsilon))
    error = 4 * (attacked / 4000) ** 0.5
    assert audit.score().clean_error_rate == pytest.approx(clean, abs=error)
    assert (clean + attacked) / 2 - error < audit.score().robust_error_rate < attacked + error
    assert "at least" not in audit.conclusion and not any("mask" in note for note in audit.notes)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (linear_model(4), {}, "--input-shape"),
        (linear_model(5, 1), {}, "single logit"),
        (nn.Sequential(linear_model(5), nn.Softmax(1)), {}, "returns probabilities"),
        (Function(lambda x: x[:, :2] * np.nan), {}, "NaN"),
        (object(), {}, "cannot be audited"),
        ("missing.pt", {}, "no file"),
        (linear_model(5), {"attacks": ["fgsm"]}, "must be one of"),
        (linear_model(5), {"steps": 0}, "steps"),
        (linear_model(5), {"threat": None}, "--epsilon"),
        (linear_model(5), {"test": blobs(shape=(4,))}, "4 values"),
    ],
)
def test_bad_input_gets_a_message(model, options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.audit(model, blobs(), **{"threat": ib.Threat("l2", 1)} | options)
