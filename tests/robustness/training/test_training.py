import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from oracles.attacks import blobs, linear_model
from scipy.stats import norm as normal
from torch import nn

import infobound as ib
from infobound.robustness.gaussian.pair import GaussianPair
from infobound.runtime.progress import listening

THREAT = ib.Threat("l2", 0.5)


@pytest.fixture(autouse=True)
def on_cpu(request):
    with ib.computing(device="cuda" if request.node.get_closest_marker("gpu") else "cpu"):
        yield


def interrupt_after(count):
    def listener(steps, label, total):
        for index, step in enumerate(steps):
            if label == "Training" and index == count:
                raise KeyboardInterrupt
            yield step

    return listening(listener)


def assert_same_weights(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("norm", "epsilon", "dual"), [("l2", 0.7, 2), ("linf", 0.35, 1)])
def test_a_linear_model_comes_within_a_hundredth_of_a_nat_of_the_gaussian_floor(norm, epsilon, dual):
    mean, variances = np.array([1.2, -0.8, 0.5, 0.9]), np.array([1.0, 0.5, 2.0, 1.5])
    y = np.arange(4000) % 2
    x = (2 * y - 1)[:, None] * mean + np.sqrt(variances) * np.random.default_rng(0).normal(size=(len(y), 4))
    threat = ib.Threat(norm, epsilon)
    network = ib.train(ib.Dataset(x, y), threat, "linear").network

    # The population's exact robust loss: the worst-case margin of a linear model is Gaussian.
    scores = np.diff(network(torch.cat([torch.zeros(1, 4), torch.eye(4)])).detach().numpy())[:, 0]
    bias, weights = scores[0], scores[1:] - scores[0]
    noise = np.sqrt(weights**2 @ variances) * normal.ppf((np.arange(100_000) + 0.5) / 100_000)
    margin = weights @ mean - epsilon * np.linalg.norm(weights, dual)
    loss = np.mean([np.logaddexp(0, -(margin + shift + noise)) for shift in (bias, -bias)])
    floor = ib.gaussian_floor(GaussianPair(mean, variances), threat).cross_entropy
    assert 0.2 < floor < 0.6
    assert floor - 1e-4 <= loss <= floor + 0.01


@pytest.mark.parametrize("classes", [2, 3])
def test_soft_labels_are_what_the_network_learns(classes):
    """Copies with different labels have the shares of those labels as their optimal probabilities."""
    x = np.repeat(np.eye(2), [8, 4], axis=0)
    y = np.array([0] * 6 + [1, classes - 1] + [1] * 4)
    data, threat = ib.Dataset(x, y), ib.Threat("l2", 0)
    labels = ib.loss_floor(data, threat).soft_labels
    for method, targets in (("soft", labels.probabilities), ("clipped", labels.clipped)):
        network = ib.train(
            data, threat, "linear", method=method, epochs=150, learning_rate=0.2, attack_steps=1
        ).network
        learnt = network(torch.eye(2)[:1]).softmax(1).detach()[0]
        np.testing.assert_allclose(learnt, targets[labels.rows < 8].mean(0), atol=0.005)


@pytest.mark.study
def test_all_five_methods_learn_fashion_mnist_and_beat_a_constant(fashion_mnist):
    data = ib.load(fashion_mnist, split="train").take(slice(700))
    threat, chosen = ib.Threat("l2", 4.5), {"classes": (3, 7), "per_class": 50}
    objectives = set()
    for method, beta in [("hard", 6), ("soft", 6), ("clipped", 6), ("trades", 1), ("trades", 6)]:
        training = ib.train(data, threat, "mlp", method=method, beta=beta, epochs=25, **chosen)
        score = ib.audit(training, data, attacks="pgd", steps=48, restarts=1).score()
        assert np.log(2) > score.robust_cross_entropy > score.floor > 0.1
        assert score.clean_error_rate < 0.3
        assert len(score.rows) == 100
        objectives.add(training.objective[-1])
    assert len(objectives) == 5


def test_resnet18_trains_with_the_papers_preset():
    data = blobs(4, shape=(8, 8), spread=2)
    training = ib.train(data, THREAT, preset="paper", epochs=4, attack_steps=1)
    assert training.settings["architecture"] == "resnet18"
    assert (training.settings["optimizer"], training.settings["step_size"]) == ("sgd", 0.4)
    assert training.objective[-1] < training.objective[0] / 2


def test_the_offset_and_the_unit_of_the_data_do_not_matter():
    data = blobs()
    moved = ib.Dataset(100 * np.asarray(data.x) + 10_000, data.y)
    first, second = (ib.train(*case, epochs=3) for case in ((data, THREAT), (moved, ib.Threat("l2", 50))))
    np.testing.assert_allclose(first.objective, second.objective, rtol=1e-3)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    data = blobs(50)
    np.savez(tmp_path / "data.npz", x=np.asarray(data.x), y=data.y)
    settings = {"method": "clipped", "epochs": 30, "batch_size": 16, "attack_steps": 2}
    command = [sys.executable, "-m", "infobound", "train", "data.npz", "-o", "model.pt", "--epsilon", "0.5"]
    command += ["--checkpoint-every=0", "--device=cpu", "--threads=1"]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while process.poll() is None and not (tmp_path / "model.pt.checkpoint").exists():
            time.sleep(0.01)
        time.sleep(0.05)
        process.kill()
    assert not (tmp_path / "model.pt").exists()
    with ib.computing(threads=1):
        resumed = ib.train(data, THREAT, output=tmp_path / "model.pt", **settings)
        whole = ib.train(data, THREAT, **settings)
    assert "Resumed" in resumed.notes[-1]
    assert_same_weights(ib.load_network(tmp_path / "model.pt"), whole.network)
    np.testing.assert_array_equal(resumed.objective, whole.objective)
    assert not (tmp_path / "model.pt.checkpoint").exists()


def test_your_own_module_resumes_with_its_dropout_and_batch_statistics(tmp_path):
    def module():
        return nn.Sequential(linear_model(5, 8), nn.BatchNorm1d(8), nn.Dropout(), linear_model(8))

    data, output = blobs(), tmp_path / "model.pt"
    settings = {"method": "trades", "optimizer": "sgd", "epochs": 3, "batch_size": 32, "checkpoint_every": 0}
    with interrupt_after(4), pytest.raises(KeyboardInterrupt):
        ib.train(data, THREAT, module(), output=output, **settings)
    with pytest.raises(ib.DataError, match="differs in: data"):
        ib.train(blobs(seed=1), THREAT, module(), output=output, **settings)
    with pytest.raises(ib.DataError, match="differs in: threat"):
        ib.train(data, THREAT.at(1), module(), output=output, **settings)
    own = module()
    assert "step 4" in ib.train(data, THREAT, own, output=output, **settings).notes[-1]
    whole = ib.train(data, THREAT, module(), **settings).network
    assert_same_weights(own, whole.body)
    assert_same_weights(ib.load_network(output, module()), whole)
    with pytest.raises(ib.DataError, match="not built in"):
        ib.load_network(output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fast"}, "method must be one of"),
        ({"architecture": "vgg"}, "architecture must be one of"),
        ({"architecture": linear_model(5, 3)}, "3 outputs"),
        ({"epoch": 3}, "training setting"),
        ({"epochs": 0}, "epochs"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"learning_rate": 1e30, "optimizer": "sgd"}, "diverged"),
        ({"threat": ib.Threat("l2", [1, 2])}, "one budget"),
        ({"threat": ib.Threat("l2")}, "--epsilon"),
        ({"output": "no/such/folder/model.pt"}, "does not exist"),
    ],
)
def test_bad_settings_get_a_message(options, message):
    with pytest.raises(ib.DataError, match=message):
        ib.train(blobs(), **{"threat": THREAT} | options)


def test_without_torch_both_jobs_say_how_to_install_it():
    script = """
import sys
sys.modules["torch"] = None
import infobound as ib
data, threat = ib.Dataset([[0.0], [1.0]], [0, 1]), ib.Threat("l2", 1)
for job in (lambda: ib.train(data, threat), lambda: ib.audit("model.pt", data, threat)):
    try:
        job()
    except ib.InfoboundError as error:
        print(error)
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert shown.count("[torch]") == 2


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestOnGpu:
    @pytest.mark.parametrize("method", ["hard", "soft", "trades"])
    def test_graphs_and_bfloat16_give_the_loss_of_the_cpu(self, method):
        data, threat = blobs(200, shape=(12, 12), spread=0.3), ib.Threat("l2", 1.5)
        losses = []
        for device, mixed in (("cpu", False), ("cuda", False), ("cuda", True)):
            with ib.computing(device=device):
                training = ib.train(data, threat, method=method, mixed_precision=mixed, epochs=10)
            assert training.settings["bfloat16"] == mixed
            losses.append(ib.audit(training, data, attacks="pgd", steps=30).score().robust_cross_entropy)
        assert np.ptp(losses) < 0.01

    def test_every_attack_gives_the_loss_of_the_cpu_and_the_model_goes_home(self, tmp_path):
        data, threat = blobs(20, 4, (8, 8)), ib.Threat("l2", 1)
        network = ib.train(data, threat, epochs=10).network
        torch.export.save(torch.export.export(network, (torch.zeros(16, 1, 8, 8),)), tmp_path / "model.pt2")
        losses = []
        for device, model in (("cpu", network), ("cuda", network), ("cuda", tmp_path / "model.pt2")):
            with ib.computing(device=device):
                losses.append(
                    ib.audit(model, data, threat, steps=20, queries=20).score().robust_cross_entropy
                )
        np.testing.assert_allclose(losses, losses[0], rtol=0.005)
        assert {tensor.device.type for tensor in network.state_dict().values()} == {"cpu"}

    def test_a_resnet_resumes(self, tmp_path):
        data = blobs(32, shape=(8, 8))
        settings = {
            "preset": "paper",
            "epochs": 3,
            "batch_size": 32,
            "attack_steps": 2,
            "checkpoint_every": 0,
        }
        with interrupt_after(3), pytest.raises(KeyboardInterrupt):
            ib.train(data, THREAT, output=tmp_path / "model.pt", **settings)
        resumed = ib.train(data, THREAT, output=tmp_path / "model.pt", **settings)
        np.testing.assert_allclose(resumed.objective, ib.train(data, THREAT, **settings).objective, atol=0.02)
        assert ib.load_network(tmp_path / "model.pt").body[0][1].num_batches_tracked == 6
