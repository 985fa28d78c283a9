"""Models and checkpoints as training scripts leave them."""

import argparse
import json
import sys
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
import torch
from PIL import Image

import infobound as ib

QUICK = {"attacks": ["pgd"], "steps": 2}
COMMAND = "two", "--epsilon", 0.1, "--attack", "pgd", "--steps", 2, "--json"
SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(64, 2)
        print("building")

    def forward(self, x):
        print("running")
        return self.fc(x.flatten(1))
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("chatty_nets.py").write_text(SOURCE)
    yield
    sys.modules.pop("chatty_nets", None)


def pictures(root, names):
    for kind, name in enumerate(names):
        Path(root, str(name)).mkdir(parents=True)
        for number in range(5):
            pixels = np.random.default_rng(number).integers(0, 30, (8, 8), np.uint8)
            pixels.flat[5 * kind : 5 * kind + 5] = 230
            Image.fromarray(pixels).save(f"{root}/{name}/{number}.png")


def linear(kinds):
    """Output i answers to pictures of kinds[i]."""
    layer = torch.nn.Linear(64, len(kinds)).requires_grad_(False)
    layer.weight[:], layer.bias[:] = 0, 0
    for output, kind in enumerate(kinds):
        layer.weight[output, 5 * kind : 5 * kind + 5] = 3
    return layer


@pytest.mark.parametrize("names", [range(12), range(1, 13), [5, 10, 20, 100]], ids=str)
@pytest.mark.parametrize("order", [str, int])
def test_numbered_folders_in_either_order(names, order):
    pictures("digits", names)
    model = torch.nn.Sequential(
        torch.nn.Flatten(), linear([names.index(n) for n in sorted(names, key=order)])
    )
    data, threat = ib.load("digits"), ib.Threat("l2", 0.1)
    audit = ib.audit(model, data, threat, **QUICK)
    assert audit.score().robust_error_rate == 0
    assert any("torchvision" in note for note in audit.notes) == (order is str)
    if names == range(12):
        assert ib.audit(model, data, threat, classes=[2, 10], **QUICK).score().robust_error_rate == 0
        stated = ib.audit(model, data, threat, model_classes=names, **QUICK)
        assert stated.score().clean_error_rate == pytest.approx(10 / 12 * (order is str))


def leave_mark(name):
    Path(name).touch()


class Marker:
    def __reduce__(self):
        return leave_mark, ("ran",)


@pytest.mark.parametrize(
    "beside", [np.float64(0.5), np.eye(2), argparse.Namespace(rate=0.1, out=PurePosixPath("runs")), Marker()]
)
def test_weights_load_beside_other_objects_and_prints_stay_out_of_the_json(cli, beside):
    pictures("two", ["fox", "owl"])
    torch.save({"model": linear([0, 1]).state_dict(prefix="fc."), "other": beside}, "w.pt")
    run = cli("audit", "chatty_nets:Net", *COMMAND, "--weights", "w.pt")
    assert json.loads(run.stdout)["results"][0]["robust_error_rate"] == 0
    assert "building" in run.stderr and not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<!DOCTYPE html><html>Try later</html>", "web page"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
    ],
)
def test_a_failed_download_is_called_one(cli, text, message):
    pictures("two", ["fox", "owl"])
    for name in ("w.pt", "w.safetensors"):
        Path(name).write_text(text)
        assert message in cli("audit", "chatty_nets:Net", *COMMAND, "--weights", name).stderr
    assert message in cli("audit", "w.pt", *COMMAND).stderr


def test_transparent_images_go_to_models_of_four_channels_or_of_three():
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8, 4), dtype=np.uint8)
    for row, image in enumerate(pixels):
        Path(f"set/{row // 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"set/{row // 2}/{row}.png")
    four, three = (torch.nn.Sequential(torch.nn.Conv2d(size, 2, 8), torch.nn.Flatten()) for size in (4, 3))
    with pytest.raises(ib.DataError, match="--x rgb"):
        ib.audit(three, ib.load("set"), ib.Threat("l2", 0.1), **QUICK)
    for model, name, x in ((four, None, pixels), (three, "rgb", pixels[..., :3])):
        loss = torch.nn.functional.cross_entropy(
            model(torch.tensor(x).permute(0, 3, 1, 2) / 255), torch.arange(4) // 2
        )
        audit = ib.audit(model, ib.load("set", x=name), ib.Threat("l2", 0.1), **QUICK)
        assert audit.score().clean_cross_entropy == pytest.approx(loss.item(), abs=1e-5)
