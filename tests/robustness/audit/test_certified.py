"""Models whose worst case is known, in the open and behind `predict_proba`."""

import json

import numpy as np
import pytest
import torch
from oracles.attacks import ORDER, blobs, linear_model
from oracles.convex import least_margin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import infobound as ib
from infobound.robustness.certified.max_affine.model import MaxAffine


class Hidden:
    def __init__(self, model, decimals=20):
        self.predict_proba = lambda x: model.predict_proba(x).round(decimals)


class Opaque(nn.Module):
    def __init__(self, module, before=lambda x: x):
        super().__init__()
        self.module, self.before = module, before

    def forward(self, x):
        x.isnan()  # No proof covers this.
        return self.module(self.before(x))


@pytest.fixture(scope="module")
def digits(test_data):
    data = ib.load(test_data / "mnist", split="train")
    return data.take(np.concatenate([np.flatnonzero(data.y == label)[:60] for label in (3, 7)]))


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 0.2), ("linf", 0.1), ("l1", 0.3)])
def test_the_error_of_a_linear_model_of_three_classes_in_a_box_is_exact(norm, epsilon):
    y = blobs(6, 3).y
    x, threat = (0.5 + np.asarray(blobs(6, 3).x) / 3).clip(0, 1), ib.Threat(norm, epsilon, (0, 1))
    model = LogisticRegression(C=100).fit(x, y)
    pieces = list(zip(model.coef_, model.intercept_, strict=True))
    wrong = [
        min(
            least_margin(row, pieces[own][0][None], pieces[own][1], *pieces[c], threat)
            for c in {0, 1, 2} - {own}
        )
        < 0
        for row, own in zip(x, y, strict=True)
    ]
    layer = nn.Linear(5, 3).double()
    layer.weight.data, layer.bias.data = torch.tensor(model.coef_), torch.tensor(model.intercept_)
    known = ib.audit(model, ib.Dataset(x, y), threat).score()
    assert 0 < known.certified_error_rate == np.mean(wrong) < 1
    for form in (layer, Opaque(layer), Hidden(model)):
        score = ib.audit(form, ib.Dataset(x, y), threat, steps=20, queries=200).score()
        assert score.wrong.tolist() == known.wrong.tolist() == wrong
        assert score.robust_cross_entropy <= known.robust_cross_entropy + 1e-5 < known.certified_cross_entropy


@pytest.mark.parametrize(("norm", "epsilon"), [("l2", 2.5), ("linf", 0.15), ("l1", 20)])
def test_a_hidden_linear_model_audits_within_a_twentieth_of_its_exact_error(digits, norm, epsilon):
    model, threat = (
        LogisticRegression().fit(np.asarray(digits.x).reshape(120, -1), digits.y),
        ib.Threat(norm, epsilon),
    )
    exact = ib.audit(model, digits, threat).score()
    assert exact.measured == "exact" and 0.2 < exact.robust_error_rate < 0.95
    for decimals in (20, 3):
        hidden = ib.audit(Hidden(model, decimals), digits, threat, queries=1200).score()
        assert 0.95 * exact.robust_error_rate <= hidden.robust_error_rate <= exact.robust_error_rate
        assert hidden.certified_cross_entropy is None


def test_coefficients_that_are_not_the_models_probabilities_certify_nothing():
    data = blobs(30, 3)
    one_against_rest = SGDClassifier("log_loss", alpha=0.1, random_state=0).fit(np.asarray(data.x), data.y)
    hooked = linear_model(5, 3)
    hooked.register_forward_hook(lambda _, __, logits: logits.tanh())
    for model in (one_against_rest, hooked):
        assert (
            ib.audit(model, data, ib.Threat("l2", 0.2), steps=5, queries=20).score().certified_error_rate
            is None
        )


def test_the_search_by_scores_finds_the_exact_error_of_a_tree():
    data = blobs(60, shape=(4,))
    x, epsilon = np.asarray(data.x), 0.3
    tree = DecisionTreeClassifier(max_depth=4, random_state=0).fit(x, data.y).tree_

    def reachable(row, node=0):
        if tree.children_left[node] < 0:
            return {tree.value[node].argmax()}
        gap, found = row[tree.feature[node]] - tree.threshold[node], set()
        found |= reachable(row, tree.children_left[node]) if gap <= epsilon else set()
        return found | (reachable(row, tree.children_right[node]) if gap > -epsilon else set())

    exact = [reachable(row) != {own} for row, own in zip(x, data.y, strict=True)]
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(x, data.y)
    assert (
        ib.audit(Hidden(model), data, ib.Threat("linf", epsilon)).score().wrong.tolist() == exact
        and np.mean(exact) > 0.2
    )


def test_the_optimal_classifier_is_not_flattered_on_new_points(test_data):
    data, chosen = ib.load(test_data / "mnist"), {"classes": (3, 7), "per_class": 50}
    floor = ib.loss_floor(data, ib.Threat("l2", 4), **chosen)
    audit = ib.audit(floor.classifier, data, floor.threat, queries=200, **chosen)
    assert audit.score().robust_cross_entropy == pytest.approx(floor.cross_entropy, abs=1e-6)
    assert audit.score(split="test").robust_error_rate >= 0.84
    assert "On the test points it is" in audit.conclusion and "worse than a constant" in audit.conclusion


def test_a_floor_of_0_is_not_read_as_room_to_improve():
    """Nothing beats chance here, since the budget makes the two laws equal."""
    data, threat = blobs(50, shape=(100,), spread=0.1), ib.Threat("l2", 2)
    conclusion = ib.audit(ib.loss_floor(data, threat).classifier, data, threat, queries=50).conclusion
    assert "is 0, which does not show" in conclusion and "obstacle" not in conclusion


@pytest.mark.parametrize("norm", list(ORDER))
def test_no_attack_passes_a_certified_loss_and_rounding_hides_little(norm):
    data, threat = blobs(30, 3, (6,)), ib.Threat(norm, 0.3)
    network = ib.train(data, threat, "max-affine", pieces=3).network
    certified = ib.audit(network, data, threat, steps=20).score()
    assert (
        certified.robust_cross_entropy <= certified.certified_cross_entropy < certified.constant_cross_entropy
    )
    for before, least in ((lambda x: x, 0.98), (lambda x: (x * 1000).round() / 1000, 0.95)):
        searched = ib.audit(
            Opaque(network, before), data, threat, steps=20, queries=300, thorough=True
        ).score()
        assert least * certified.robust_cross_entropy < searched.robust_cross_entropy
        assert searched.robust_cross_entropy < certified.certified_cross_entropy + 1e-3


def test_a_certificate_that_an_attack_passes_is_a_fault(monkeypatch):
    true = MaxAffine.certified_losses
    monkeypatch.setattr(MaxAffine, "certified_losses", lambda *arguments: 0.999 * true(*arguments))
    with pytest.raises(ib.AuditError, match="passed the certificate"):
        ib.audit(linear_model(5), blobs(), ib.Threat("l2", 1))


def test_the_ceilings_model_and_the_gaussian_one_audit_with_their_certificates():
    data, threat = blobs(100).replace(test=blobs(500).take(slice(100, 900))), ib.Threat("l2", 0.4)
    floor = ib.loss_floor(data, threat, ceiling=True)
    score = ib.audit(floor.ceiling_model, data, threat).score(split="test")
    assert score.certified_cross_entropy == pytest.approx(floor.entries[0].ceiling.held_out_loss.value)
    assert ib.audit(ib.gaussian_floor(data, threat).classifier, data, threat).score().measured == "exact"


def test_the_adversarial_points_reproduce_every_figure(tmp_path):
    x = np.clip(128 + 30 * np.asarray(blobs(30, 4, (2, 3), spread=0.7).x), 0, 255).astype(np.uint8)
    data = ib.Dataset(x[10:], np.repeat(list("abcd"), 30)[10:], scale=255)
    model = RandomForestClassifier(5, min_samples_leaf=20, random_state=0).fit(
        x[10:].reshape(110, -1), data.y
    )
    audit = ib.audit(model, data, ib.Threat("l2", [0.02, 0.05]), queries=100)
    audit.save_points(tmp_path / "points.npz")
    saved, score = np.load(tmp_path / "points.npz"), audit.score(0.05)
    worst, fooling = (saved[f"train_{name}"][1].reshape(110, -1) for name in ("adversarial", "fooling"))
    labels = saved["train_labels"]
    losses = -np.log(model.predict_proba(worst)[labels[:, None] == model.classes_])
    assert (
        np.linalg.norm(np.stack([worst, fooling]) - x[10:].reshape(110, -1), axis=2).max() < 255 * 0.05 + 1e-9
    )
    np.testing.assert_allclose(losses, score.losses)
    assert (model.predict(fooling) != labels).mean() == score.robust_error_rate
    shown = json.loads(audit.to_json())["results"][1]
    assert [each["robust_cross_entropy"] for each in shown["by_class"]] == pytest.approx(
        [losses[labels == name].mean() for name in "abcd"]
    )
    assert shown["constant_error_rate"] == pytest.approx(8 / 11) and score.adversarial.shape == (110, 6)


def test_pixels_over_255_keep_their_box(digits):
    model, threat = nn.Sequential(nn.Flatten(), linear_model(784, gain=0.05)), ib.Threat("l2", 2)
    floats = ib.Dataset(np.asarray(digits.x).reshape(120, -1).astype(np.float32) / 255, digits.y)
    stored, divided = (ib.audit(model, data, threat).score() for data in (digits, floats))
    assert divided.robust_cross_entropy == pytest.approx(stored.robust_cross_entropy)


def test_costly_attacks_go_on_only_where_they_find_something():
    layer = nn.Sequential(nn.Flatten(), linear_model(64, gain=0.3))
    x = np.random.default_rng(0).normal(size=(200, 1, 8, 8))
    data, threat = ib.Dataset(x, layer(torch.tensor(x).float()).argmax(1).numpy()), ib.Threat("linf", 0.05)
    exact, quick = ib.audit(layer, data, threat).score(), {"steps": 5, "queries": 400}
    honest = ib.audit(Opaque(layer), data, threat, **quick).score()
    assert honest.searched["square"] == 16 and honest.robust_error_rate == exact.robust_error_rate
    masked = ib.audit(Opaque(layer, lambda x: (x * 4096).round() / 4096), data, threat, **quick)
    assert masked.score().searched["square"] > 100 and any("mask" in note for note in masked.notes)
    assert masked.score().robust_error_rate == pytest.approx(exact.robust_error_rate, abs=0.011)


def test_pgd_fells_a_label_that_holds_where_the_loss_is_highest():
    """The loss is highest between the two rivals, where each trails by 0.19. Either alone can lead by 0.1."""
    layer = nn.Linear(2, 3)
    layer.weight.data, layer.bias.data = torch.tensor([[0.0, 0], [1, 0], [0, 1]]), torch.tensor([0.9, 0, 0])
    data = ib.Dataset([[0.0, 0], [-9, 5], [-9, 7]], [0, 2, 2])
    score = ib.audit(Opaque(layer), data, ib.Threat("l2", 1), attacks="pgd").score()
    assert score.wrong.tolist() == [True, False, False]
    highest, fooling = (
        layer(torch.tensor(x[0]).float()).argmax() for x in (score.adversarial, score.fooling)
    )
    assert highest == 0 != fooling
