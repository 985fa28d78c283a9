"""A model, a cipher, a format and a command each take one file and one registration, as docs/architecture.md says."""

import dataclasses
import json
import sys
import types

import click
import numpy as np
import pytest
from scipy.stats import chi2

import infobound as ib
import infobound.cli
from infobound.cli.options.data import takes_data
from infobound.cli.output import shows_result
from infobound.data.formats import detection
from infobound.data.formats.contents import Array, Contents
from infobound.data.targets.ciphers import registry as ciphers
from infobound.data.targets.ciphers.cipher import Cipher
from infobound.leakage.limits import registry as limits
from infobound.leakage.limits.base import Cap, UpperLimit
from infobound.models import registry as models
from infobound.models.storage import entries


@pytest.fixture
def new_file(monkeypatch):
    def add(name, **contents):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        vars(sys.modules[name]).update(contents)

    return add


class NearestMean(ib.Model, stored_as="NearestMean"):
    name = "nearest"
    stored = ib.Model.stored | entries("means_")

    @classmethod
    def named(cls, name, seed):
        return cls() if name == "nearest" else None

    def _learn(self, traces):
        x = traces.x.read()
        self.means_ = np.array([x[traces.codes == code].mean(axis=0) for code in range(len(self.prior_))])

    def logits(self, x):
        return np.log(self.prior_) - np.square(x[:, None] - self.means_).sum(axis=2) / 2


def test_a_model(new_file, monkeypatch, cli, tmp_path):
    new_file("infobound.models.nearest", NearestMean=NearestMean)
    monkeypatch.setitem(models.MODELS, "infobound.models.nearest:NearestMean", ("nearest",))
    device = ib.Simulation(bits=4, snr=1, label="hw")  # Its noise has the variance 1, so the model is right.
    device.write(tmp_path / "traces.npz", 4000)
    shown = cli("bounds", tmp_path / "traces.npz", "--model", "nearest", "--hi", "--json")
    (row,) = json.loads(shown.stdout)["results"]
    assert row["pi"]["value"] == pytest.approx(device.mutual_information(), abs=3 * row["pi"]["se"])
    assert (row["upper"], row["hi"]) == (None, None)
    data = device.sample(2000)
    assert ib.learning_curve(data, "nearest", sizes=[500, 1000], repeats=1).gap_constant > 0
    fitted = ib.model_named("nearest").fit(data.x, data.y)
    fitted.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(ib.load_model(tmp_path / "model.npz").means_, fitted.means_)


class Capacity(UpperLimit):
    """That of a channel of each sample's variance, with unit noise."""

    assumption, scope = (
        "the noise is white, Gaussian and of variance 1",
        "leakage in white noise of variance 1",
    )

    def caps(self, studies):
        x = self.campaign.sums.x.read()
        return [CapacityCap(variances=x.var(axis=0), rows=len(x)) for _ in studies]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CapacityCap(Cap):
    variances: np.ndarray
    rows: int

    def bits(self, budget):
        return float(np.log2(self.variances * self.rows / chi2.ppf(budget.miss, self.rows - 1)).sum() / 2)


def test_an_upper_limit(monkeypatch):
    data = ib.Simulation(bits=4, snr=4, label="hw").sample(60)
    data = data.replace(x=2 * data.x.read())  # Too few traces for Wilks' limit.
    assert ib.information_bounds(data).upper.guarantee == "proven"
    monkeypatch.setattr(limits, "LIMITS", [*limits.LIMITS, Capacity])
    result = ib.information_bounds(data)
    assert result.upper.value == pytest.approx(np.log2(data.x.read().var() * 60 / chi2.ppf(0.025, 59)) / 2)
    assert (
        result.upper.covers.startswith("leakage in white noise")
        and "If the noise is white" in result.conclusion
    )
    assert result.attack_traces.value == np.ceil(6.7316 / result.upper.value)

    # Where both apply, each gets half the chance of a miss. One that a model beats is withdrawn.
    more = ib.Simulation(bits=4, snr=1, label="hw").sample(2000)
    shrunk = more.replace(x=more.x.read() * 0.75)
    monkeypatch.undo()
    alone = ib.information_bounds(shrunk, confidence=0.975).upper
    monkeypatch.setattr(limits, "LIMITS", [*limits.LIMITS, Capacity])
    both = ib.information_bounds(shrunk).upper
    assert (both.value, both.covers) == (pytest.approx(alone.value), alone.covers)


def test_a_cipher_with_sixteen_guesses(monkeypatch):
    table = np.random.default_rng(0).permutation(16).astype(np.uint8)
    toy = Cipher(
        {"toy_sbox": table}, {"toy_swap": (1, 0)}, {"toy_key": lambda keys: np.stack([keys, 15 - keys], 1)}
    )
    monkeypatch.setattr(ciphers, "CIPHERS", [*ciphers.CIPHERS, toy])
    rng = np.random.default_rng(1)
    plaintext, key = rng.integers(16, size=(2, 4000, 2), dtype=np.uint8)
    labels = table[plaintext[:, 1] ^ (15 - key[:, 0])]
    x = np.c_[np.bitwise_count(labels) + rng.normal(size=4000), rng.normal(size=4000)]
    data = ib.Dataset(
        x,
        fields={"plaintext": plaintext, "key": key},
        target="toy_sbox(toy_swap(plaintext) ^ toy_key(key, 1))[0]",
    )
    np.testing.assert_array_equal(data.y, labels)
    (found,) = ib.key_rank(data, samples=[0]).results
    assert (found.key_byte, found.guesses, found.recovered) == ("toy_key(key, 1)[0]", 16, True)
    fano = 4 + 0.9 * np.log2(0.9) + 0.1 * np.log2(0.1 / 15)
    assert found.traces_predicted == pytest.approx(fano / found.pi.value)
    assert ib.key_rank(data, samples=[1])[0].guessing_entropy[0] == pytest.approx(8.5, abs=1)
    with pytest.raises(ib.DataError, match="toy_sbox takes 0 to 15, but gets 31"):
        data.evaluate("toy_sbox(plaintext[0] | 16)")


def test_a_format(new_file, monkeypatch, tmp_path):
    def read(path):
        rows = np.frombuffer(path.read_bytes()[4:], np.uint8).reshape(-1, 3)
        return Contents("toy", {"traces": Array.of(rows[:, 1:]), "labels": Array.of(rows[:, 0])}, [path])

    new_file("infobound.data.formats.toy", read=read)
    toy = detection.Format("toy", "toy:read", (".toy",), (b"TOY1",))
    monkeypatch.setattr(detection, "FORMATS", [*detection.FORMATS, toy])
    (tmp_path / "capture.dat").write_bytes(b"TOY1" + bytes(range(6)))
    data = ib.load(tmp_path / "capture.dat")
    assert (data.x.read().tolist(), data.y.tolist()) == ([[1, 2], [4, 5]], [0, 3])


def test_a_command(new_file, monkeypatch, cli, tmp_path):
    @click.command("first-snr")
    @shows_result
    @takes_data
    def command(data):
        return ib.snr(data, samples=[0])

    new_file("infobound.cli.commands.first_snr", command=command)
    monkeypatch.setattr(infobound.cli, "COMMANDS", (*infobound.cli.COMMANDS, "first-snr"))
    ib.Simulation(bits=2, noise_samples=2).write(tmp_path / "traces.npz", 100)
    assert (
        json.loads(cli("first-snr", tmp_path / "traces.npz", "--json").stdout)["settings"]["samples"] == "0"
    )
