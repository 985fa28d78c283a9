"""The README's picture: python examples/overview_figure.py SCA101_FOLDER FASHION_MNIST_FOLDER OUT.png"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import infobound as ib

captures, images, out = map(Path, sys.argv[1:])
fields = {"plaintext": captures / "lab3_3_textin.npy", "key": "2b7e151628aed2a6abf7158809cf4f3c"}
traces = ib.load(captures / "lab3_3_traces.npy", fields=fields, target="hw(sbox(plaintext ^ key))")
bounds = ib.information_bounds(traces, poi=10).results
lower = np.array([row.lower.value for row in bounds if row.model == "pooled"])
upper = np.array([row.upper.value for row in bounds if row.model == "lr1"])
budgets = np.linspace(2, 8, 25)
floor = ib.loss_floor(ib.load(images), ib.Threat("l2", budgets), classes=(3, 7), per_class=5000)

figure = Figure(figsize=(9, 2.8), layout="constrained")
left, right = figure.subplots(1, 2)
left.bar(range(16), lower, color="#9ec5e8", label="at least")
left.bar(range(16), upper - lower, bottom=lower, color="#1f6fb2", label="at most, for linear models")
left.set(title="How much does this AES leak?", xlabel="Key byte", ylabel="Bit a trace (95%)")
left.set(xticks=range(0, 16, 3), ylim=(0, 1.3 * upper.max()))
left.legend(frameon=False, ncols=2, loc="upper center")
right.fill_between(budgets, floor.cross_entropy, color="#9ec5e8")
right.plot(budgets, floor.cross_entropy, color="#1f6fb2")
right.text(6.6, 0.22, "no classifier\ngets here", ha="center")
right.set(title="Dresses or sneakers, under attack", xlabel="l2 budget", ylabel="Cross-entropy (nat)")
right.set(xlim=(2, 8), ylim=(0, 0.75))
for axes in left, right:
    axes.spines[["top", "right"]].set_visible(False)
figure.savefig(out, dpi=110)
