import io
import zipfile
from pathlib import Path

import pytest
import torch
from oracles.attacks import blobs, linear_model, margin_losses, worst_margins
from torch import nn

import infobound as ib
from infobound.robustness.networks.architectures import Network
from infobound.robustness.networks.exported import load_program
from infobound.robustness.networks.foreign.modules import as_module
from infobound.robustness.networks.storage import save_network

FREE_BATCH = ({0: torch.export.Dim("rows")},)


class Marker:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2))
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, activation="gelu")
        self.head, self.gain = nn.Linear(4, 2), torch.tensor([1.0, 2.0])

    def forward(self, x):
        hidden = self.features((x - 0.5).clamp(max=torch.inf)).view(x.shape[0], 4, -1).transpose(1, 2)
        first, second = self.attention(hidden).max(1)[0].to(torch.float32).split(2, 1)
        return self.head(torch.cat([second, first[:, [1, 0]]], 1)) * self.gain + torch.zeros(2)


def export(module, example, path, **options):
    torch.export.save(torch.export.export(module, (example,), **options), path)
    return path


def rewrite(path, suffix, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith(suffix) else content)


@pytest.fixture
def linear_program(tmp_path):
    return export(linear_model(5).eval(), torch.zeros(3, 5), tmp_path / "model.pt2")


@pytest.mark.parametrize("shapes", [None, FREE_BATCH])
def test_a_saved_program_gives_the_modules_logits_and_gradients_on_any_batch(tmp_path, shapes):
    module = Varied().eval()
    program = load_program(export(module, torch.rand(3, 1, 8, 8), tmp_path / "m.pt2", dynamic_shapes=shapes))
    for rows in (1, 7):
        x = torch.rand(rows, 1, 8, 8, requires_grad=True)
        torch.testing.assert_close(program(x), module(x))
        torch.testing.assert_close(
            *(torch.autograd.grad(model(x).sum(), x)[0] for model in (program, module))
        )


def test_a_program_audits_alike_from_its_file_and_from_memory(linear_program):
    data = blobs(10)
    exact = margin_losses(worst_margins(linear_model(5), data.x, data.y, "l2", 0.5)).mean()
    for model in (linear_program, torch.export.load(linear_program)):
        audit = ib.audit(model, data, ib.Threat("l2", 0.5), steps=3)
        assert audit.score().robust_cross_entropy == pytest.approx(exact, rel=1e-5)


def test_nothing_in_a_program_is_unpickled(linear_program, tmp_path):
    pickled = io.BytesIO()
    torch.save(Marker(tmp_path / "ran"), pickled)
    rewrite(linear_program, "sample_inputs/model.pt", lambda _: pickled.getvalue())
    assert load_program(linear_program)(torch.zeros(1, 5)).shape == (1, 2)
    rewrite(linear_program, "weight_0", lambda _: pickled.getvalue())
    rewrite(
        linear_program, "weights_config.json", lambda text: text.replace(b'pickle": false', b'pickle": true')
    )
    with pytest.raises(ib.DataError, match="pickled object"):
        load_program(linear_program)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "target", [b"torch.ops.aten.from_file.default", b"torch.serialization.load", b"os.getcwd"]
)
def test_a_program_may_call_only_tensor_operations(linear_program, target):
    rewrite(linear_program, "model.json", lambda text: text.replace(b"torch.ops.aten.linear.default", target))
    with pytest.raises(ib.DataError, match="not run from a file"):
        load_program(linear_program)


def test_a_program_in_training_mode_is_refused(tmp_path):
    path = export(nn.Sequential(nn.Dropout(), linear_model(5)), torch.zeros(3, 5), tmp_path / "m.pt2")
    for model in (path, torch.export.load(path)):
        with pytest.raises(ib.DataError, match="training mode"):
            as_module(model)


def test_a_network_survives_its_file(tmp_path):
    network, x = Network("cnn", (1, 8, 8), ["cat", "horse"], "elu").eval(), torch.rand(3, 1, 8, 8)
    network.standardise_on(x)
    save_network(network, tmp_path / "model")
    loaded = ib.load_network(tmp_path / "model")
    assert loaded.classes == ("cat", "horse")
    assert torch.equal(loaded(x), network(x))


def test_other_files_get_a_message_and_are_not_unpickled(tmp_path):
    torch.save(Marker(tmp_path / "ran"), tmp_path / "pickled")
    torch.save(linear_model(2).state_dict(), tmp_path / "bare")
    save_network(Network("linear", (2,), "ab"), tmp_path / "cut")
    (tmp_path / "cut").write_bytes((tmp_path / "cut").read_bytes()[:900])
    for name in ("pickled", "bare", "cut"):
        with pytest.raises(ib.DataError, match="not an infobound network"):
            as_module(tmp_path / name)
    assert not (tmp_path / "ran").exists()
    torch.save({"kind": "network", "format": 2}, tmp_path / "later")
    with pytest.raises(ib.DataError, match="Upgrade"):
        as_module(tmp_path / "later")
