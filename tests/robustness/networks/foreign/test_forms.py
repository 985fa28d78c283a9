"""Each form of a model gives the audit of a wrapper written by hand."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import infobound as ib

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.5)
Y = np.arange(12) % 2
X = (np.random.default_rng(0).integers(0, 200, (12, 6, 8, 3)) + 20 * Y[:, None, None, None]).astype(np.uint8)
DATA, THREAT = ib.Dataset(X, Y, scale=255), ib.Threat("linf", "8/255")
QUICK = {"attacks": ["pgd"], "steps": 5}
SOURCE = """
from torch import nn

def make(classes=2):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Dropout(), nn.Flatten(), nn.Linear(96, classes))

ready = make()

def failing():
    raise KeyError("no such layer")
"""


def network():
    namespace = {}
    exec(SOURCE, namespace)
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return namespace["make"]().eval()


class Through(nn.Module):
    def __init__(self, module, before=lambda x: x, after=lambda logits: logits):
        super().__init__()
        self.module, self.before, self.after = module, before, after

    def forward(self, x):
        return self.after(self.module(self.before(x)))


def by_hand(module):
    return Through(module, lambda x: ((x - torch.tensor(MEAN)) / torch.tensor(STD)).permute(0, 3, 1, 2))


def losses(model, data=DATA, **options):
    return ib.audit(model, data, THREAT, **QUICK | options).score().losses


@pytest.fixture(scope="module")
def expected():
    return pytest.approx(losses(by_hand(network())), abs=1e-5)


def exported(module):
    return torch.export.export(module, (torch.rand(3, 3, 6, 8),))


@pytest.mark.parametrize(
    "form",
    [
        lambda module: module.train(),
        lambda module: Through(module, after=lambda logits: SimpleNamespace(logits=logits)),
        lambda module: Through(module, after=lambda logits: {"features": None, "logits": logits}),
        lambda module: Through(module, after=lambda logits: (logits,)),
        lambda module: Through(module, after=lambda logits: (logits, logits.repeat(1, 9))),
        lambda module: Through(module, after=lambda logits: [logits.repeat(1, 9), None, logits]),
        lambda module: Through(
            module, after=lambda logits: {"embedding": logits.repeat(1, 9), "out": logits}
        ),
        lambda module: lambda x: module(x),
        exported,
    ],
    ids=[
        "module",
        "attribute",
        "dictionary",
        "tuple",
        "features after",
        "features first",
        "other names",
        "function",
        "program",
    ],
)
def test_each_form_gives_the_audit_of_a_wrapper(form, expected):
    assert losses(form(network()), mean=MEAN, std=STD) == expected


def test_a_function_gets_float64_if_it_needs_that():
    module = network().double()
    assert losses(module.forward, mean=MEAN, std=STD) == pytest.approx(losses(by_hand(module)), abs=1e-6)


def test_a_linear_model_keeps_its_certificate_behind_a_normalisation_and_as_a_function():
    module = nn.Sequential(nn.Flatten(), nn.Linear(144, 2))
    known, traced = (
        ib.audit(model, DATA, THREAT, **QUICK, std=STD).score() for model in (module, module.forward)
    )
    assert known.certified_cross_entropy == pytest.approx(traced.robust_cross_entropy, abs=1e-5)
    assert 0 < traced.certified_cross_entropy - known.certified_cross_entropy < 1e-3


def test_a_function_of_numpy_arrays_is_audited_without_gradients():
    weights = np.random.default_rng(0).normal(size=(144, 2))
    audit = ib.audit(lambda x: np.tanh(x.reshape(len(x), -1) @ weights), DATA, THREAT, queries=50)
    logits = np.tanh(X.reshape(12, -1) / 255 @ weights)
    clean = np.mean(np.logaddexp(*logits.T) - logits[np.arange(12), Y])
    assert audit.score().clean_cross_entropy == pytest.approx(clean)
    assert audit.score().robust_cross_entropy > clean and "No gradient attack" in " ".join(audit.notes)


def test_the_channels_move_to_where_the_model_wants_them():
    first = ib.Dataset(X.transpose(0, 3, 1, 2), Y, scale=255)
    flat = nn.Sequential(nn.Flatten(), nn.Unflatten(1, (3, 6, 8)), network())
    clean = [
        ib.audit(model, data, THREAT.at(0), **options).score().losses
        for model, data, options in [
            (by_hand(network()), DATA, {}),
            (network(), first, {"mean": MEAN, "std": STD}),
            (flat, DATA, {"mean": MEAN, "std": STD, "input_shape": (3, 6, 8)}),
            (by_hand(network()), first, {"input_shape": (6, 8, 3)}),
            (flat, first, {"mean": np.repeat(MEAN, 48), "std": STD, "input_shape": (144,)}),
        ]
    ]
    np.testing.assert_allclose(clean[1:], [clean[0]] * 4, atol=1e-6)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/nets.py").write_text(SOURCE)
    np.savez("images.npz", x=X, y=Y)
    state = network().state_dict()
    torch.save(state, "state.pt")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{name}": state[name] for name in state}}, "checkpoint.pth"
    )
    save_file(state, "state.safetensors")
    torch.save(dict(list(state.items())[1:]), "part.pt")
    torch.save(network(), "whole.pt")
    yield
    for name in ("lab", "lab.nets", "nets"):
        sys.modules.pop(name, None)


COMMAND = [
    "images.npz",
    "--scale",
    "255",
    "--norm",
    "linf",
    "--epsilon",
    "8/255",
    "--attack",
    "pgd",
    "--steps",
    "5",
    "--json",
]


@pytest.mark.parametrize(
    ("model", "weights"),
    [
        ("lab.nets:make", "state.pt"),
        ("lab.nets:make(classes=2)", "state.safetensors"),
        ("lab/nets.py:ready", "checkpoint.pth"),
    ],
)
def test_a_factory_with_weights_on_the_command_line(model, weights, cli, project, expected):
    shown = cli(
        "audit", model, *COMMAND, "--weights", weights, "--mean", "0.4,0.5,0.6", "--std", "0.2,0.25,0.5"
    )
    audit = json.loads(shown.stdout)
    assert audit["results"][0]["robust_cross_entropy"] == pytest.approx(np.mean(expected.expected), abs=1e-5)
    assert (audit["settings"]["mean"], audit["settings"]["std"]) == (list(MEAN), list(STD))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lab.absent:make", "No module named 'lab.absent'"),
        ("lab.nets:other", "no attribute 'other'"),
        ("lab.nets:failing", "KeyError: 'no such layer'"),
        ("lab.nets:make(open('x'))", "must be plain values"),
        ("lab.nets:__name__", "is no model"),
        ("lab.nets:make(3) --weights state.pt", "size mismatch"),
        ("lab.nets:make --weights part.pt", "the file lacks 0.weight"),
        ("lab.nets:make --weights whole.pt", "pickled objects"),
        ("lab.nets:make --weights absent.pt", "no file absent.pt"),
        ("state.pt", "package.module:factory"),
        ("state.pt --weights state.pt", "package.module:factory"),
        ("lab.nets:make --mean 0.1,0.2", "--mean has 2 numbers"),
        ("lab.nets:make --mean red", "--mean must be numbers"),
        ("lab.nets:make --std 0", "must be positive"),
    ],
)
def test_a_model_that_cannot_be_built_is_named(arguments, message, cli, project):
    shown = cli("audit", *arguments.split(), *COMMAND)
    assert shown.exit_code == 1 and message in " ".join(shown.stderr.split())


def test_a_clean_accuracy_near_chance_names_the_normalisation():
    def model(x):  # It was fitted to inputs less 0.43, and else gives every point the class 1.
        return torch.stack([-x.flatten(1).sum(1), x.flatten(1).sum(1)], 1)

    wrong, right = (ib.audit(model, DATA, THREAT, **QUICK, mean=mean) for mean in (None, 0.43))
    assert (wrong.score().clean_error_rate, right.score().clean_error_rate) == (0.5, 0)
    assert "--mean and --std" in wrong.conclusion and "--mean" not in str(right)


def test_outputs_of_other_classes_stay_in_the_softmax_and_the_audit_says_so():
    def model(x):
        return x.flatten(1)[:, :1] * 0 + torch.tensor([1.0, 0, 2, 0])

    audit = ib.audit(model, DATA, THREAT.at(0), model_classes={0: 3, 1: 0})
    assert audit.score().losses == pytest.approx(np.log(np.exp([1, 0, 2, 0]).sum()) - audit.score().labels)
    assert audit.score().clean_error_rate == 1 and "2 of the model's 4 outputs" in " ".join(audit.notes)


def test_a_pretrained_model_loaded_by_name(cli, fashion_mnist, tmp_path):
    name, images, outputs = "microsoft/resnet-50", ib.load(fashion_mnist), {"sandal": 774, "purse": 748}
    for label, folder in ((5, "sandal"), (8, "purse")):
        (tmp_path / folder).mkdir()
        for row in np.flatnonzero(images.y == label)[:2]:
            Image.fromarray(images.x[row].reshape(28, 28)).resize((64, 64)).save(
                tmp_path / folder / f"{row}.png"
            )
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    resnet = transformers.AutoModelForImageClassification.from_pretrained(name)
    wrapper = Through(resnet, lambda x: (x - mean) / std, lambda output: output.logits)
    effort = {"attacks": ["pgd"], "steps": 2, "restarts": 1}
    written = ib.audit(wrapper, ib.load(tmp_path), THREAT, model_classes=outputs, **effort).score()
    options = "--norm linf --epsilon 8/255 --attack pgd --steps 2 --restarts 1 --json"
    options += " --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"
    factory = f"transformers:AutoModelForImageClassification.from_pretrained('{name}')"
    (score,) = json.loads(cli("audit", factory, tmp_path, *options.split()).stdout)["results"]
    assert score["clean_cross_entropy"] == pytest.approx(written.clean_cross_entropy, rel=1e-4)
    assert score["robust_cross_entropy"] == pytest.approx(written.robust_cross_entropy, rel=1e-2)
    assert score["robust_cross_entropy"] > score["clean_cross_entropy"]
