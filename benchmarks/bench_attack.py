"""Our PGD beside Foolbox's: the same frozen network, points, start, steps and step size.

The remark gives the mean cross-entropy that each reaches, which shows that ours is at least as strong.
"""

import foolbox
import numpy as np
import torch
from harness import Cost, Row, best_time

import infobound as ib
from infobound.runtime.products import torch_device

STEPS = 40
CASES = [("l2", 2.0, foolbox.attacks.L2PGD), ("linf", 0.1, foolbox.attacks.LinfPGD)]


def images(count):
    """Two blurred patterns with noise. Most pixels lie on the box, as in MNIST."""
    generator = np.random.default_rng(0)
    labels = np.arange(count) % 2
    patterns = np.kron(generator.normal(size=(2, 7, 7)), np.ones((4, 4)))
    return (patterns[labels] + generator.normal(-0.5, 1, (count, 28, 28))).clip(0, 1), labels


def compare(architecture, count, steps):
    pixels, labels = images(count)
    training = ib.train(ib.Dataset(pixels, labels), ib.Threat("l2", 1, (0, 1)), architecture, epochs=2)
    device = torch_device()
    network = training.network.to(device).requires_grad_(False)
    x, y = torch.tensor(pixels[:, None], device=device).float(), torch.tensor(labels, device=device)
    wrapped = foolbox.PyTorchModel(network, (0, 1), device)

    def timed(*attacks):
        """They take turns, because the allocator speeds up as it warms. The copy waits for a GPU."""
        rounds = [
            [best_time(lambda attack=attack: attack().cpu(), 1) for attack in attacks] for _ in range(9)
        ]
        for runs in zip(*rounds, strict=True):
            seconds, points = min(runs, key=lambda run: run[0])
            yield seconds, float(torch.nn.functional.cross_entropy(network(points.to(device)), y))

    def row(norm, epsilon, peer_class):
        threat, size = ib.Threat(norm, epsilon, (0, 1)), 2.5 * epsilon / steps
        peer = peer_class(abs_stepsize=size, steps=steps, random_start=False)
        (ours, our_loss), (theirs, their_loss) = timed(
            lambda: ib.pgd(network, x, y, threat, steps=steps, step_size=size, random=False),
            lambda: peer(wrapped, x, y, epsilons=epsilon)[1],
        )
        job = f"PGD, {steps} steps, {norm}, {architecture}, {count} images, {device.type}"
        return Row(
            job, Cost(ours), "Foolbox", theirs, 1, f"loss reached {our_loss:.4f} against {their_loss:.4f} nat"
        )

    yield from (row(*case) for case in CASES)


def rows(quick):
    architectures = ["mlp", "cnn"] + (["resnet18"] if torch_device().type == "cuda" else [])
    for architecture in architectures:
        yield from compare(architecture, 32 if quick else 512, 3 if quick else STEPS)
