import numpy as np
import torch

from infobound.statistics.adam import Adam


def test_its_steps_are_those_of_torch():
    """Torch adds its epsilon after the correction of the mean square, which large gradients do not notice."""
    random = np.random.default_rng(0)
    values = random.normal(size=(3, 2, 5)).astype(np.float32)
    theirs = torch.tensor(values, requires_grad=True)
    ours, peer = Adam(values), torch.optim.Adam([theirs], 0.01, betas=(0.9, 0.99))
    for gradient in random.normal(50, 100, (40, 3, 2, 5)).astype(np.float32):
        ours.step(gradient, 0.01)
        theirs.grad = torch.tensor(gradient)
        peer.step()
    np.testing.assert_allclose(values, theirs.detach(), atol=2e-6)
