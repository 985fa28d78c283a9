import foolbox
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles.attacks import ORDER, blobs, linear_model, margin_losses, worst_margins
from torch.nn.functional import cross_entropy

import infobound as ib
from infobound.robustness.networks.architectures import Network


def tensors(data):
    return torch.tensor(np.asarray(data.x)).float(), torch.tensor(data.y).long()


@pytest.mark.parametrize("norm", ["l2", "linf"])
@pytest.mark.parametrize("gain", [1, 1000])
def test_reaches_the_worst_case_of_a_linear_model_even_where_the_softmax_is_saturated(norm, gain):
    data, model = blobs(), linear_model(5, gain=gain)
    x, y = tensors(data)
    found = ib.pgd(model, x, y, ib.Threat(norm, 0.5), steps=5, random=False)
    exact = worst_margins(model, data.x, data.y, norm, 0.5)
    np.testing.assert_allclose(worst_margins(model, found, data.y, norm, 0), exact, atol=1e-5 * gain)


@given(st.sampled_from(list(ORDER)), st.floats(0, 3), st.booleans(), st.integers(2, 4), st.integers(0, 99))
def test_stays_within_the_budget_and_the_box(norm, epsilon, boxed, classes, seed):
    torch.manual_seed(seed)
    x, y = torch.rand(6, 2, 3), torch.randint(classes, (6,))
    model = torch.nn.Sequential(torch.nn.Flatten(), linear_model(6, classes, seed=seed))
    found = ib.pgd(model, x, y, ib.Threat(norm, round(epsilon, 3), (0, 1) if boxed else None), steps=4)
    assert np.linalg.norm((found - x).flatten(1), ORDER[norm], axis=1).max() <= round(epsilon, 3) + 1e-5
    assert not boxed or 0 <= found.min() <= found.max() <= 1


def test_keeps_the_worst_point_and_not_the_last():
    def ridge(x):
        return torch.cat([(x - 0.3).abs(), torch.zeros_like(x)], 1)

    x, y = torch.zeros(1, 1), torch.zeros(1).long()
    assert ib.pgd(ridge, x, y, ib.Threat("linf", 1), steps=2, step_size=0.25, random=False).item() == 0.25


def test_leaves_the_module_as_it_was():
    model = torch.nn.Sequential(
        linear_model(5, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(), linear_model(4)
    )
    model[2].eval()
    with torch.no_grad():
        ib.pgd(model, *tensors(blobs()), ib.Threat("l2", 1), steps=2)
    assert [part.training for part in model] == [True, True, False, True]
    assert model[1].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("norm", "epsilon", "peer"), [("l2", 2.0, foolbox.attacks.L2PGD), ("linf", 0.1, foolbox.attacks.LinfPGD)]
)
def test_is_as_strong_as_foolbox(norm, epsilon, peer):
    torch.manual_seed(0)
    model = Network("cnn", (1, 12, 12), range(3)).eval()
    model.spread.fill_(0.05)
    x, y = torch.randn(48, 1, 12, 12).clip(0, 1), torch.randint(3, (48,))
    ours = ib.pgd(
        model, x, y, ib.Threat(norm, epsilon, (0, 1)), steps=20, step_size=epsilon / 8, random=False
    )
    attack = peer(abs_stepsize=epsilon / 8, steps=20, random_start=False)
    theirs = attack(foolbox.PyTorchModel(model, (0, 1), "cpu"), x, y, epsilons=epsilon)[1]
    assert cross_entropy(model(ours), y) >= cross_entropy(model(theirs), y) > cross_entropy(model(x), y) + 0.1


def test_the_hard_loss_is_the_exact_robust_loss_of_a_linear_model():
    data, model = blobs(), linear_model(5)
    loss = ib.adversarial_loss(model, *tensors(data), ib.Threat("linf", 0.3))
    assert loss.item() == pytest.approx(
        margin_losses(worst_margins(model, data.x, data.y, "linf", 0.3)).mean()
    )


@pytest.mark.parametrize("own", [0.8, 0.5, 0.2])
def test_a_soft_label_is_attacked_in_its_larger_class_and_a_tie_in_its_own(own):
    data, model = blobs(), linear_model(5)
    x, y = tensors(data)
    soft = torch.where(torch.nn.functional.one_hot(y).bool(), own, 1 - own)
    margins = worst_margins(model, data.x, data.y, "linf", 0.3 if own >= 0.5 else -0.3)
    expected = own * margin_losses(margins) + (1 - own) * margin_losses(-margins)
    loss = ib.adversarial_loss(model, x, y, ib.Threat("linf", 0.3), soft_labels=soft)
    assert loss.item() == pytest.approx(expected.mean())


def test_trades_lies_between_the_divergences_at_the_two_ends_of_the_ball():
    data, model = blobs(), linear_model(5)
    clean, *ends = (worst_margins(model, data.x, data.y, "linf", shift) for shift in (0, 0.3, -0.3))
    p = np.exp(-margin_losses(clean))
    divergences = [
        p * (margin_losses(end) - margin_losses(clean))
        + (1 - p) * (margin_losses(-end) - margin_losses(-clean))
        for end in ends
    ]
    torch.manual_seed(0)
    loss = ib.trades_loss(model, *tensors(data), ib.Threat("linf", 0.3), beta=6).item()
    term = (loss - margin_losses(clean).mean()) / 6
    assert np.min(divergences, 0).mean() <= term <= np.max(divergences, 0).mean()


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("norm", list(ORDER))
def test_trades_has_finite_gradients_at_logits_of_200_and_0(label, norm):
    model = linear_model(3, gain=0.01)
    model.bias.data = torch.tensor([200.0, 0.0])
    loss = ib.trades_loss(model, torch.zeros(4, 3), torch.full((4,), label), ib.Threat(norm, 1))
    loss.backward()
    assert loss.item() == pytest.approx(200 * label, abs=1e-3)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("loss", [ib.adversarial_loss, ib.trades_loss])
@pytest.mark.parametrize("norm", list(ORDER))
def test_no_loss_reads_a_value_back_from_the_device(loss, norm):
    """A CUDA graph forbids that, and so do meta tensors, which have no values."""
    with torch.device("meta"):
        model, x, y = Network("cnn", (1, 8, 8), "abc"), torch.zeros(4, 64), torch.zeros(4).long()
    soft = {"soft_labels": x[:, :3]} if loss is ib.adversarial_loss else {}
    loss(model, x, y, ib.Threat(norm, 1, (0, 1)), steps=1, **soft).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.parametrize("loss", [ib.adversarial_loss, ib.trades_loss])
def test_bfloat16_gives_the_same_loss_in_float32(loss):
    model, batch, values = linear_model(5), tensors(blobs()), []
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, mixed):
            values.append(loss(model, *batch, ib.Threat("l2", 1)))
    torch.testing.assert_close(*values, rtol=0.02, atol=0)
