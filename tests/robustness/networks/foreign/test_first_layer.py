"""An audit splits a model's distance from the floor at its first layer, and only where that is sound."""

import numpy as np
import pytest
import torch
from oracles.attacks import blobs
from torch import nn

import infobound as ib

QUICK = {"attacks": ["pgd"], "steps": 3}
THREAT = ib.Threat("l2", 1.2)


@pytest.fixture
def layers():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Linear(12, 3), nn.Sequential(nn.ReLU(), nn.Linear(3, 4))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("form", ["module", "function", "program"])
def test_the_split_is_at_the_floor_through_the_first_layer(form, classes, layers):
    data, std, (first, rest) = blobs(20, classes, (12,), 0.4), np.linspace(0.5, 2, 12), layers
    module = nn.Sequential(nn.Flatten(), first, rest).eval()
    model = {
        "module": lambda: module,
        "function": lambda: lambda x: rest(x @ first.weight.T + first.bias),
        "program": lambda: torch.export.export(module, (torch.zeros(2, 12),)),
    }[form]()
    audit = ib.audit(model, data, THREAT, mean=1, std=std, order=4, **QUICK)
    through = ib.loss_floor(data, THREAT, through=first.weight.detach().numpy() / std, order=4)
    score, split = audit.score(), audit.score().first_layer
    assert (split.rank, split.floor) == (3, pytest.approx(through.cross_entropy, abs=2e-3))
    assert split.forfeited > 0.2 and split.forfeited + split.rest == pytest.approx(score.gap)
    assert audit.to_dict()["results"][0]["first_layer"]["forfeited"] == split.forfeited
    assert "first layer" in audit.conclusion


def test_the_attack_reaches_that_floor_without_gradients():
    """This model attains its first layer's floor, and its gradients are 0 wherever the attack starts."""
    data = ib.Dataset([[0.0, 0], [1, 50], [-9, 0], [9, 0]], [0, 1, 0, 1])
    weights = torch.tensor([[1.0], [0]])
    audit = ib.audit(
        lambda x: ((x @ weights) - 0.5).mul(100).tanh() * torch.tensor([0, 20]), data, THREAT.at(0.5)
    )
    assert audit.score().floor == 0 and audit.score().first_layer.floor == pytest.approx(np.log(2) / 2)
    assert audit.score().robust_cross_entropy == pytest.approx(np.log(2) / 2, abs=1e-4)


def test_a_strided_convolution_is_a_first_layer_too():
    data = blobs(10, 2, (1, 4, 4), 0.3)
    model = nn.Sequential(nn.Conv2d(1, 1, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(4, 2))
    matrix = model[0](torch.eye(16).reshape(16, 1, 4, 4)).flatten(1) - model[0].bias
    floor = ib.loss_floor(data, THREAT, through=matrix.T)
    assert ib.audit(model, data, THREAT, **QUICK).score().first_layer.floor == pytest.approx(
        floor.cross_entropy
    )


@pytest.mark.parametrize(
    "forward",
    [
        lambda x, first, rest: rest(first(x)) + x[:, :4],
        lambda x, first, rest: rest(first(x)) + (x[:, :4] > 0),
        lambda x, first, rest: rest(first(x.tanh())),
        lambda x, first, rest: rest(first(x.clamp(-3, 3))),
        lambda x, first, rest: rest(first(x @ torch.eye(12))),
    ],
    ids=["a skip", "a skip without gradients", "a curve before it", "a clamp before it", "a wide layer"],
)
def test_no_split_is_claimed_for_a_model_that_sees_more(forward, layers):
    audit = ib.audit(lambda x: forward(x, *layers), blobs(20, 2, (12,)), THREAT, **QUICK)
    assert audit.score().first_layer is None and "forfeits" not in str(audit)
    assert dict(audit.view().facts)["First layer"].endswith(("nonlinear step", "as many outputs as inputs"))


def test_in_another_norm_the_audit_says_that_the_split_takes_l2(layers):
    audit = ib.audit(nn.Sequential(*layers), blobs(20, 2, (12,)), ib.Threat("linf", 1), **QUICK)
    assert "takes an l2 budget" in dict(audit.view().facts)["First layer"]


def test_inside_a_box_there_is_no_split_and_a_note_says_how_to_get_it(layers):
    audit = ib.audit(nn.Sequential(*layers), blobs(20, 2, (12,)), ib.Threat("l2", 1, (-9, 9)), **QUICK)
    assert audit.score().first_layer is None and "--box none" in " ".join(audit.notes)


def test_a_large_output_hides_no_skip_connection():
    def model(x):
        spare = -50 - (x @ (3e4 * torch.eye(6)[:, 1:3])).abs()
        return torch.cat([1.5 - x[:, :1], x[:, :1] - 1.5, spare], 1)

    x, y = np.random.default_rng(0).normal(size=(40, 6)), np.arange(40) % 2
    x[:, 0] += 3 * y
    assert ib.audit(model, ib.Dataset(x, y), ib.Threat("l2", 0.5), **QUICK).score().first_layer is None
