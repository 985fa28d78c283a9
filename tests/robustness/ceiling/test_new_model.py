"""A certified model takes one class and one registration, and then serves in ceilings and in audits."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from oracles.attacks import blobs
from scipy.special import expit

import infobound as ib
from infobound.robustness.certified.base import CertifiedModel
from infobound.robustness.certified.registry import CERTIFIED_MODELS

FEATURES, THREAT = 12, ib.Threat("l2", 0.4)


@dataclass(frozen=True)
class Sphere(CertifiedModel):
    """Class 1 lies outside it. A move changes the distance from the origin by no more than its own length."""

    radius: float
    slope: float = 10.0
    classes_ = np.arange(2)
    description, features = "a sphere", FEATURES

    @classmethod
    def covers(cls, threat):
        return threat.norm == "l2"

    @classmethod
    def trained(cls, points, threat, seed):
        yield cls(np.linalg.norm(points.x, axis=1).mean())

    @classmethod
    def from_module(cls, module, probes):
        return cls(module.radius) if isinstance(module, SphereModule) else None

    @classmethod
    def from_predictor(cls, model, probes, scale):
        return cls(model.radius / scale, 10 * scale) if isinstance(model, SpherePredictor) else None

    def logits(self, inputs):
        return np.outer(self.slope * (np.linalg.norm(inputs, axis=1) - self.radius), [0, 1])

    def sharpened(self, factor):
        return self.replace(slope=factor * self.slope)

    def rescaled(self, units):
        return self.replace(radius=self.radius / units[0], slope=self.slope * units[0])

    def margins(self, inputs, labels, threat):
        leads = (2 * labels - 1) * self.logits(inputs)[:, 1] - self.slope * float(threat.epsilon)
        return np.where(labels[:, None] == [0, 1], np.inf, leads[:, None])

    def rounding(self, inputs, precision):
        return FEATURES * precision * self.slope * (np.linalg.norm(inputs, axis=1) + self.radius)


class SphereModule(torch.nn.Module):
    radius = 2.0

    def forward(self, x):
        return 10 * (x.norm(dim=1, keepdim=True) - self.radius) * torch.tensor([0, 1])


class SpherePredictor:
    radius = 2.0

    def predict_proba(self, x):
        return expit(np.outer(10 * (np.linalg.norm(x, axis=1) - self.radius), [-1, 1]))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(CERTIFIED_MODELS, "sphere", f"{__name__}:Sphere")


def shells(count, seed=0):
    """Radii near 1.3 and 2.7, which a few flat pieces cannot part."""
    random, y = np.random.default_rng(seed), np.arange(count) % 2
    x, radii = random.normal(size=(count, FEATURES)), random.normal(1.3 + 1.4 * y, 0.2)
    return x * (radii / np.linalg.norm(x, axis=1))[:, None], y


def test_the_command_takes_it_where_it_is_the_better_model(cli, tmp_path):
    x, y = shells(600)
    np.savez(tmp_path / "shells.npz", x=x, y=y)
    shown = json.loads(cli("floor", tmp_path / "shells.npz", "--epsilon", 0.4, "--ceiling", "--json").stdout)
    assert shown["results"][0]["certified_model"]["model"] == "a sphere"
    assert shown["results"][0]["error_ceiling"]["value"] < 0.16
    assert isinstance(
        ib.loss_floor(blobs(shape=(FEATURES,)), THREAT, ceiling=True).ceiling_model, ib.MaxAffine
    )
    assert isinstance(
        ib.loss_floor(ib.Dataset(x, y), ib.Threat("l1", 1), ceiling=True).ceiling_model, ib.MaxAffine
    )


def test_the_ceilings_model_audits_at_its_held_out_loss_at_any_scale():
    data, (x, y) = ib.Dataset(*shells(100)), shells(60, 1)
    floor = ib.loss_floor(data.replace(test=ib.Dataset(x, y)), THREAT, ceiling=True)
    for scale in (1, 8):
        audit = ib.audit(
            floor.ceiling_model, ib.Dataset(x, y, scale=scale), THREAT.at(0.4 / scale), queries=20
        )
        assert audit.score().certified_cross_entropy == pytest.approx(
            floor.entries[0].ceiling.held_out_loss.value
        )


@pytest.mark.parametrize("model", [SphereModule(), SpherePredictor(), Sphere(2.0)], ids=type)
def test_an_audit_proves_its_loss_and_still_searches(model):
    x, y = shells(60)
    leads = (2 * y - 1) * (np.linalg.norm(x, axis=1) - 2) - 0.4
    score = ib.audit(model, ib.Dataset(x, y), THREAT, steps=10, queries=300).score()
    assert score.certified_cross_entropy == pytest.approx(np.logaddexp(0, -10 * leads).mean(), rel=1e-5)
    assert score.certified_error_rate == np.mean(leads < 0) > 0
    assert score.robust_cross_entropy > 0.8 * score.certified_cross_entropy
    uncovered = ib.audit(model, ib.Dataset(x, y), ib.Threat("linf", 0.1), steps=2, queries=5)
    assert uncovered.score().certified_cross_entropy is None


def test_margins_that_an_attack_passes_end_the_audit(monkeypatch):
    true = Sphere.margins
    monkeypatch.setattr(Sphere, "margins", lambda *arguments: true(*arguments) + 0.01)
    with pytest.raises(ib.AuditError, match="passed the certificate"):
        ib.audit(SphereModule(), ib.Dataset(*shells(60)), THREAT, steps=10)
