"""The audit beside standard AutoAttack, and training beside a plain PGD loop, on Fashion-MNIST.

The remarks give what each side reaches, since a quicker attack or a quicker training could simply be a weaker one.
"""

import logging

import numpy as np
import torch
from bench_multiclass import load
from harness import Cost, Row, best_time
from pyautoattack import AutoAttack
from torch import nn

import infobound as ib
from infobound.robustness.networks.architectures import Network

SHAPE = (1, 28, 28)
EPOCHS = (2, 3, 4, 6, 8, 11, 15, 20, 30, 40)


class Rounded(nn.Module):
    """Sixteen grey levels in front of a network, so that every gradient is 0."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network((15 * x).round() / 15)


# The model, the budget that it is trained at, the threat that it is audited under, and the images of each class.
MODELS = {
    "CNN": ("cnn", 1, ib.Threat("l2", 1), 40),
    "CNN trained without an attack": ("cnn", 0, ib.Threat("l2", 0.5), 20),
    "CNN trained for its proof": ("interval", 0.1, ib.Threat("linf", 0.1), 20),
    "MLP": ("mlp", 0.1, ib.Threat("linf", 0.1), 20),
    "MLP trained in l1": ("mlp", 8, ib.Threat("l1", 8), 20),
    "MLP with masked gradients": ("mlp", 0.05, ib.Threat("linf", 0.1), 20),
}


def tensors(data):
    return torch.tensor(np.asarray(data.x) / 255).float().reshape(-1, *SHAPE), torch.tensor(data.y).long()


def rows_of(data, classes, start, count):
    return data.take(
        np.concatenate([np.flatnonzero(data.y == label)[start : start + count] for label in classes])
    )


def audit_row(data, name, quick):
    architecture, budget, threat, count = MODELS[name]
    trained_on = 10 if quick else 300
    model = ib.train(
        rows_of(data, range(10), 0, trained_on), threat.at(budget), architecture, epochs=10
    ).network
    model = (Rounded(model) if "masked" in name else model).eval().requires_grad_(False)
    images = rows_of(data, range(10), trained_on, 1 if quick else count)
    x, y = tensors(images)
    peer = AutoAttack(model, eps=float(threat.epsilon), norm=threat.norm.autoattack_name(), seed=0)
    if quick:
        peer.attacks_to_run = ["apgd-ce"]
    effort = {"steps": 5, "queries": 20} if quick else {}
    ours, score = best_time(lambda: ib.audit(model, images, threat, **effort).score(), 1)
    theirs, (attacked, _) = best_time(lambda: peer.run_standard_evaluation(x, y, batch_size=512), 1)
    errors = int(score.wrong.sum()), int((model(attacked).argmax(1) != y).sum())
    job = f"Audit, {name}, {threat.norm} at {float(threat.epsilon):g}, {len(x)} images"
    remark = "{} errors against {}".format(*errors) + ", **fewer**" * (errors[0] < errors[1])
    return Row(job, Cost(ours), "Standard AutoAttack", theirs, 3 if name == "CNN" else None, remark)


def plain_loop(x, y, architecture, epsilon, epochs):
    """Ten steps of l2 PGD from a random start, and Adam on a cosine, on our own architecture."""
    torch.manual_seed(0)
    network = Network(architecture, SHAPE, sorted(set(y.tolist())))
    network.standardise_on(x)
    y = (y == y.max()).long()
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * -(-len(x) // 128))

    def unit(shifts):
        return shifts / shifts.flatten(1).norm(dim=1).clamp_min(1e-12).view(-1, 1, 1, 1)

    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(128):
            clean = x[rows]
            moved = (clean + epsilon * torch.rand(len(rows), 1, 1, 1) * unit(torch.randn_like(clean))).clamp(
                0, 1
            )
            for _ in range(10):
                loss = nn.functional.cross_entropy(network(moved.requires_grad_()), y[rows])
                step = 0.25 * epsilon * unit(torch.autograd.grad(loss, moved)[0])
                moved = (clean + (moved.detach() + step - clean).renorm(2, 0, epsilon)).clamp(0, 1)
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(moved), y[rows]).backward()
            optimizer.step()
            schedule.step()
    return network.eval()


def training_row(data, architecture, classes, epsilon, quick):
    """The loop gets 40 epochs. Ours gets the fewest on a ladder that audit as low, on the training points."""
    points, threat = rows_of(data, classes, 0, 20 if quick else 1000), ib.Threat("l2", epsilon)

    def audited(model):
        return (
            ib.audit(model, points, threat, attacks="pgd", steps=64, restarts=1).score().robust_cross_entropy
        )

    ib.train(
        points, threat, architecture, per_class=10, epochs=1
    )  # The first optimizer imports much of torch.
    theirs, network = best_time(
        lambda: plain_loop(*tensors(points), architecture, epsilon, 1 if quick else 40), 1
    )
    target = audited(network)
    for epochs in EPOCHS[: 1 if quick else None]:
        ours, training = best_time(
            lambda epochs=epochs: ib.train(points, threat, architecture, epochs=epochs), 1
        )
        if (loss := audited(training)) <= target:
            break
    job = f"Training, {architecture}, {classes[0]} vs {classes[1]}, l2 at {epsilon}, {len(points):,} images"
    remark = f"{loss:.3f} nat in {epochs} epochs against {target:.3f} in 40" + ", **not reached**" * (
        loss > target
    )
    return Row(job, Cost(ours), "10-step PGD loop", theirs, 3, remark)


def rows(quick):
    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    data = load("Fashion-MNIST")
    with ib.computing(device="cpu"):
        yield from (audit_row(data, name, quick) for name in MODELS)
        yield training_row(data, "mlp", (5, 7), 2, quick)
        yield training_row(data, "cnn", (3, 7), 4, quick)
