"""Write one small sample of everything that a release stores: python tests/stored/write_samples.py

Run it once for each release that changes a format. The samples are never written again.
"""

import json
import os
import shlex
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import infobound as ib
from infobound.cli import main

COMMANDS = {
    "simulation": "simulate -o traces.h5 --traces 120 --aes --label hw --snr 8 --noise-samples 2 --quantise 6",
    "masked": "simulate -o traces.npz --traces 20 --bits 2 --shares 2",
    "inspect": "inspect traces.h5",
    "snr": "snr traces.h5",
    "bounds": "bounds traces.h5 --poi 1",
    "curve": "curve traces.h5 --poi 1 --model pooled --sizes 40,80 --repeats 2",
    "rank": "rank traces.h5 --target 'hw(sbox(plaintext[0] ^ key[0]))' --poi 1 --experiments 5 --max-traces 6",
    "plan": "plan --classes 9 --dimensions 3 --traces 1000 --model pooled",
    "floor": "floor points.npz --epsilon 0.7 --certificate l2.npz --soft-labels soft_labels.npz",
    "floor_linf": "floor points.npz --norm linf --epsilon 0.3,0.6 --classes 0,1 --certificate linf.npz",
    "floor_l1": "floor points.npz --norm l1 --epsilon 1 --certificate l1.npz --soft-labels soft_labels.csv",
    "floor_graph": "floor points.npz --graph edges.npy --certificate graph.npz",
    "floor_fixed": "floor points.npz --norm linf --epsilon 1 --fixed 0 --feature-budgets 1=2 --certificate f.npz",
    "floor_angle": "floor points.npz --norm angle --epsilon 0.3 --certificate angle.npz",
    "evaluate": "evaluate traces.h5 --target 'hw(sbox(plaintext[0] ^ key[0]))' --model pooled",
    "ttest": "ttest traces.h5 --target 'sbox(plaintext[0] ^ key[0]) & 1'",
    "cpa": "cpa traces.h5 --target 'hw(sbox(plaintext[0] ^ key[0]))' --experiments 0",
    "verify": "verify l2.npz points.npz",
    "gaussian": "gaussian-floor --mean 1,0.5 --epsilon 0.2,0.4",
    "train": "train points.npz --epsilon 0.2 --architecture linear --epochs 2 --method clipped -o network.pt",
    "audit": "audit network.pt points.npz --attack pgd --steps 5",
}
MODELS = [
    "auto",
    "pairs",
    "pooled",
    "gaussian",
    "diagonal",
    "bits",
    "lr1",
    "lr2",
    "mlp:3x2",
    "histogram",
    "histogram:4",
]


def write_models(x, y):
    models = {name.replace(":", "_"): ib.model_named(name).fit(x, y) for name in MODELS}
    models["uncertified"] = ib.LogisticRegression(certify=False).fit(x, y)
    models["separable"] = ib.LogisticRegression().fit(x, np.array(["low", "high"])[(x[:, 0] > 0) * 1])
    models["rare_class"] = ib.GaussianTemplates("full").fit(x, np.append(y[:-1], 3))
    models["pca"] = ib.Reduced(ib.LogisticRegression(), "pca", 1).fit(x, y)
    models["lda"] = ib.Reduced(ib.Histogram(3), "lda", 1).fit(x, y)
    Path("models").mkdir()
    for name, model in models.items():
        model.save(f"models/{name}.npz")
    posteriors = {name: model.predict_proba([[0.5, -0.25]])[0].tolist() for name, model in models.items()}
    Path("models/posteriors.json").write_text(json.dumps(posteriors, indent=1) + "\n")


def write_samples():
    y = np.arange(24) % 3
    x = np.round(np.random.default_rng(0).normal(size=(24, 2)) + np.eye(3, 2)[y], 2)
    np.savez("points.npz", x=x, y=y)
    np.save("edges.npy", [[0, 1], [1, 2], [0, 2], [3, 4]])
    Path("results").mkdir()
    for name, command in COMMANDS.items():
        shown = CliRunner().invoke(main, [*shlex.split(command), "--json"], catch_exceptions=False)
        assert shown.exit_code == 0, shown.stderr
        Path(f"results/{name}.json").write_text(shown.stdout)
    import torch

    np.save("network_logits.npy", ib.load_network("network.pt")(torch.tensor(x).float()).detach())
    write_models(x, y)


if __name__ == "__main__":
    folder = Path(__file__).parent / ib.__version__
    folder.mkdir()
    os.chdir(folder)
    write_samples()
