"""Bounds on networks, against integer programming, attacks, and the network's own rounding."""

import itertools

import numpy as np
import pytest
import torch
from oracles.attacks import blobs
from oracles.networks import least_margin
from torch import nn
from torch.nn import functional

import infobound as ib
from infobound.robustness.certified.base import UncoveredError
from infobound.robustness.certified.network.model import TracedNetwork
from infobound.robustness.networks.architectures import ResidualBlock

SHAPE = (2, 6, 6)


class Code(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def mlp(*sizes):
    layers = [part for pair in itertools.pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def scripted(x, conv, linear):
    x = conv((x - 0.5) / 0.25)
    y = -2 * x.clamp(-0.1, 0.3)
    y += functional.relu(x.clone(), inplace=True)
    x = torch.cat([y.mean((2, 3)), x.abs().amax((2, 3))], 1).double().float()
    return functional.log_softmax(linear(x.view(x.size(0), -1)), dim=1)


def decoder(x, transposed, linear):
    x = torch.zeros_like(x) + x.type(torch.float32).cpu().view_as(x)
    return linear(transposed(x).clamp(torch.tensor(-0.2), torch.tensor(0.1)).flatten(1))


NETWORKS = {
    "mlp": lambda: nn.Sequential(nn.Flatten(), mlp(72, 8, 8, 3)),
    "pooled": lambda: nn.Sequential(
        *(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()),
        *(nn.Conv2d(3, 4, 2), nn.LeakyReLU(0.2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(4, 3)),
    ),
    "overlapping": lambda: nn.Sequential(
        nn.Conv2d(2, 2, 1), nn.MaxPool2d(3, 2, 1), nn.ReLU6(), nn.Flatten(), nn.Linear(18, 3)
    ),
    "residual": lambda: nn.Sequential(
        ResidualBlock(2, 3, 2, False, nn.ReLU), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3)
    ),
    "scripted": lambda: Code(scripted, nn.Conv2d(2, 3, 3), nn.Linear(6, 3)),
    "decoder": lambda: Code(decoder, nn.ConvTranspose2d(2, 2, 2), nn.Linear(98, 3)),
}


def built(name, seed):
    torch.manual_seed(seed)
    network, x = NETWORKS[name](), torch.rand(8, *SHAPE)
    for part in network.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.weight.data.normal_(), part.bias.data.normal_(), part.running_mean.normal_(0, 0.3)
    return network.eval().requires_grad_(False), x


def attacked_margins(network, x, labels, threat):
    """Rows x classes: the least margin that PGD finds against each."""
    found = []
    for rival in range(3):
        pairs = torch.stack([labels, torch.full_like(labels, rival)], 1)
        worst = ib.pgd(lambda x, pairs=pairs: network(x).gather(1, pairs), x, 0 * labels, threat, steps=15)
        found.append(-network(worst).gather(1, pairs).double().diff()[:, 0])
    return np.where(np.eye(3)[labels], np.inf, torch.stack(found, 1).numpy())


def check_against_attacks(name, norm, epsilon, seed):
    network, x = built(name, seed)
    model, labels, threat = (
        TracedNetwork.from_module(network, x),
        torch.arange(8) % 3,
        ib.Threat(norm, epsilon, (0, 1)),
    )
    given = x.flatten(1).double().numpy(), labels.numpy(), threat
    intervals, linear = model._margins(*given, effort=0), model.tighter_margins(*given)
    attacked, rivals = attacked_margins(network, x, labels, threat), np.isfinite(linear)
    assert (intervals <= linear + 1e-12).all() and (linear <= attacked).all()
    return [(attacked[rivals] - each[rivals]).mean() for each in (intervals, linear)]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.02), ("l2", 0.1), ("l1", 0.3)])
def test_no_attack_passes_the_bounds_and_the_linear_ones_are_tighter(name, norm, epsilon):
    intervals, linear = check_against_attacks(name, norm, epsilon, seed=0)
    assert linear < 0.8 * intervals


@pytest.mark.study
@pytest.mark.parametrize("name", NETWORKS)
def test_no_attack_passes_the_bounds_of_many_networks(name):
    for seed in range(1, 61):
        check_against_attacks(name, ("linf", "l2", "l1")[seed % 3], 10.0 ** (seed % 4 - 3), seed)


@pytest.mark.parametrize(("norm", "epsilon"), [("linf", 0.01), ("linf", 0.3), ("l1", 0.5)])
def test_the_bounds_hold_the_exact_worst_case(norm, epsilon):
    gaps = []
    for seed in range(6):
        torch.manual_seed(seed)
        network, x = mlp(3, 5, 4, 2).double(), torch.rand(2, 3).double()
        layers = [(part.weight.detach().numpy(), part.bias.detach().numpy()) for part in network[::2]]
        model, threat = TracedNetwork.from_module(network, x), ib.Threat(norm, epsilon, (0, 1))
        proven = (
            model.margins(x.numpy(), np.arange(2), threat),
            model.tighter_margins(x.numpy(), np.arange(2), threat),
        )
        for row in range(2):
            exact = least_margin(layers, x[row].numpy(), row, 1 - row, epsilon, norm, (0, 1))
            gaps.append([exact - each[row, 1 - row] for each in proven])
    assert np.min(gaps) > -1e-6
    assert np.median(gaps, axis=0)[1] < (1e-6 if epsilon == 0.01 else 0.02)


def test_one_unit_has_the_bounds_that_are_worked_by_hand():
    """The margin is x + 3 - relu(x) on [-1, 3]. Its least is 2, and the chord 0.75 (x + 1) loses nothing."""
    network = Code(lambda x: torch.cat([x + 3, x.relu()], 1))
    model = TracedNetwork.from_module(network, torch.ones(2, 1).double())
    given = np.ones((1, 1)), np.zeros(1, int), ib.Threat("linf", 2)
    assert model._margins(*given, effort=0)[0, 1] == pytest.approx(-1, abs=1e-9)
    assert model.margins(*given)[0, 1] == pytest.approx(2, abs=1e-9)


def test_the_bounds_allow_for_the_networks_own_rounding():
    """In exact arithmetic class 1 leads by 1e-4. Float32 loses that beside 1e4."""
    network, x = Code(lambda x: torch.cat([0 * x + 1e-4, (x + 1e4) - 1e4], 1)), torch.full((2, 1), 2e-4)
    given = np.full((1, 1), 2e-4), np.ones(1, int), ib.Threat("l2", 0)
    assert network(x).argmax(1).tolist() == [0, 0]
    assert TracedNetwork.from_module(network, x).margins(*given)[0, 0] < -1e-4
    assert TracedNetwork.from_module(network, x.double()).margins(*given)[0, 0] == pytest.approx(
        1e-4, rel=1e-4
    )


def through_a_view(x):
    y = x + 1
    y[:, :1].relu_()
    return y


def into_a_buffer(x):
    """Near the probes it adds nothing, so that only the trace can tell."""
    buffer = torch.zeros(x.shape)
    buffer += (x - 5).relu()
    return x + buffer


def through_data(x):
    y = x + 1
    y.data.clamp_(max=5)
    return y


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (functional.gelu, "gelu"),
        (lambda x: functional.layer_norm(x, [3]), "layer_norm"),
        (lambda x: x * x, "mul"),
        (lambda x: 1 / (x + 2), "rdiv"),
        (lambda x: torch.div(x, 0.3, rounding_mode="floor"), "div"),
        (lambda x: -x if x.sum() > 1e9 else x, "gt"),
        (lambda x: x + torch.tensor(x.tolist()).clamp(min=1e3), "tolist"),
        (lambda x: x - x.mean(0), "mixes the rows"),
        (lambda x: x.log_softmax(1).relu(), "log_softmax"),
        (lambda x: functional.dropout(x, 1e-9), "dropout"),
        (through_a_view, "through a view"),
        (through_data, "through a view"),
        (into_a_buffer, "in place on a tensor"),
    ],
)
def test_what_is_not_covered_is_named(function, named):
    with pytest.raises(UncoveredError, match=named):
        TracedNetwork.from_module(function, torch.rand(4, 3, generator=torch.Generator().manual_seed(0)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_branch_is_not_taken_for_a_constant():
    branch = torch.jit.trace(lambda x: (x - 5).relu(), torch.rand(4, 3))
    with pytest.raises(UncoveredError, match="TorchScript"):
        TracedNetwork.from_module(lambda x: x + branch(x), torch.rand(4, 3))


@pytest.mark.parametrize("kind", [float, np.float32, np.float64, torch.tensor])
def test_a_clamp_bends_at_its_limit_whatever_type_that_has(kind):
    """The margin is x - 2 min(x, 4) + 10 on [2, 6]. Its least is 6, at the kink."""
    network = Code(lambda x: torch.cat([x + 10, 2 * x.clamp(max=kind(4.0))], 1))
    model = TracedNetwork.from_module(network, torch.ones(2, 1).double())
    assert (
        3.9 < model.tighter_margins(np.full((1, 1), 4.0), np.zeros(1, int), ib.Threat("linf", 2))[0, 1] <= 6
    )


def test_a_loose_proof_is_not_quoted_as_an_interval():
    torch.manual_seed(0)
    audit = ib.audit(mlp(5, *[64] * 8, 2), blobs(), ib.Threat("linf", 3), steps=2, queries=5)
    assert audit.score().certified_cross_entropy > 2 * audit.score().robust_cross_entropy
    assert "lies between" not in audit.conclusion and "the proof is loose" in audit.conclusion


def test_an_audit_names_the_layer_and_attacks_all_the_same():
    audit = ib.audit(
        nn.Sequential(nn.Linear(5, 2), nn.GELU()), blobs(), ib.Threat("l2", 1), steps=2, queries=5
    )
    assert audit.score().certified_error_rate is None and "its use of gelu" in " ".join(audit.notes)


@pytest.mark.parametrize("exported", [False, True])
def test_an_audit_has_two_ends_and_spends_no_search_for_errors_on_a_proven_label(exported, tmp_path):
    network, _ = built("pooled", 1)
    x = torch.rand(60, *SHAPE)
    network[-1].bias -= network(x).mean(0)
    data, model = ib.Dataset(x.numpy(), network(x).argmax(1).numpy()), network
    if exported:
        torch.export.save(torch.export.export(network, (x[:2],)), model := tmp_path / "network.pt2")
        data = data.take(slice(12))
    audit = ib.audit(
        model, data, ib.Threat("linf", 0.004), steps=5, queries=5, thorough=True, model_classes=range(3)
    )
    score = audit.score()
    assert 0 < score.robust_error_rate <= score.certified_error_rate < 0.7
    assert score.searched.get("fab-t", 0) <= round((score.certified_error_rate) * len(data))
    assert score.robust_cross_entropy < score.certified_cross_entropy < 1.02 * score.robust_cross_entropy
    assert "lies between" in audit.conclusion
