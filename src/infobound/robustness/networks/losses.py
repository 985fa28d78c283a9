"""The training losses, in nats. Each works alone in any torch training loop."""

import torch
from torch import Tensor
from torch.nn import functional

from infobound.robustness.networks.contexts import evaluating
from infobound.robustness.networks.pgd import Logits, ascend, at_least_single, even_steps, pgd, random_start
from infobound.robustness.threats.threat import Threat


def divergence(clean_logits: Tensor, logits: Tensor) -> Tensor:
    """KL(clean || other) for each row. In the log domain, a probability of 0 keeps a finite gradient."""
    clean, other = (at_least_single(values).log_softmax(1) for values in (clean_logits, logits))
    return (clean.exp() * (clean - other)).sum(1)


def attacked_class(targets: Tensor, labels: Tensor) -> Tensor:
    """The largest class of each soft label. A tie goes to the point's own class."""
    largest, classes = targets.max(1)
    return torch.where(targets.gather(1, labels[:, None])[:, 0] >= largest, labels, classes)


def loss_at(model: Logits, attacked: Tensor, targets: Tensor) -> Tensor:
    """The mean cross-entropy of int64 labels, or of rows x classes probabilities."""
    logits = at_least_single(model(attacked))
    return functional.cross_entropy(logits, targets if targets.ndim == 1 else targets.to(logits.dtype))


def trades_loss_at(model: Logits, x: Tensor, attacked: Tensor, labels: Tensor, beta: float) -> Tensor:
    clean = at_least_single(model(x))
    return functional.cross_entropy(clean, labels) + beta * divergence(clean, model(attacked)).mean()


def adversarial_loss(
    model: Logits,
    x: Tensor,
    labels: Tensor,
    threat: Threat,
    *,
    soft_labels: Tensor | None = None,
    steps: int = 10,
    step_size: float | None = None,
) -> Tensor:
    """The mean cross-entropy at PGD's worst points (Madry et al. 2018).

    model: a torch module that gives logits.
    x: rows x any shape, in the units of the budget.
    threat: one budget, with its box named.
    steps, step_size: of the attack. See `pgd`.
    labels: the position of each row's class among the logits.
    soft_labels: rows x classes, such as a floor's. They replace the labels in the loss, and the attack then
        works against each soft label's largest class (Bhagoji et al. 2021).

    Returns a scalar tensor in nats, whose gradient trains the model.

    >>> import torch
    >>> model, x, labels = torch.nn.Linear(4, 2), torch.zeros(8, 4), torch.arange(8) % 2
    >>> ib.adversarial_loss(model, x, labels, ib.Threat("l2", 0.1)).backward()
    """
    labels = labels.long()
    attacked = labels if soft_labels is None else attacked_class(soft_labels, labels)
    worst = pgd(model, x, attacked, threat, steps=steps, step_size=step_size)
    return loss_at(model, worst, labels if soft_labels is None else soft_labels)


def trades_loss(
    model: Logits,
    x: Tensor,
    labels: Tensor,
    threat: Threat,
    *,
    beta: float = 6.0,
    steps: int = 10,
    step_size: float | None = None,
) -> Tensor:
    """The clean cross-entropy, plus `beta` times the largest divergence from it (Zhang et al. 2019).

    model: a torch module that gives logits.
    x: rows x any shape, in the units of the budget.
    threat: one budget, with its box named.
    steps, step_size: of the attack. See `pgd`.
    labels: the position of each row's class among the logits.

    Returns a scalar tensor in nats, whose gradient trains the model.

    >>> import torch
    >>> model, x, labels = torch.nn.Linear(4, 2), torch.zeros(8, 4), torch.arange(8) % 2
    >>> ib.trades_loss(model, x, labels, ib.Threat("l2", 0.1), beta=6).backward()
    """
    x, sizes = x.detach(), even_steps(threat, steps, step_size)
    with evaluating(model):
        with torch.no_grad():
            anchor = at_least_single(model(x)).softmax(1)
        worst = ascend(model, x, random_start(x, threat), anchor, threat, sizes)
    return trades_loss_at(model, x, worst, labels.long(), beta)
