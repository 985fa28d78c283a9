"""The training experiments of Bhagoji et al.'s supplement, each model audited beside the floor.

    python examples/robust_training.py --mnist mnist --fashion-mnist fashion-mnist --cifar10 cifar10

methods: five training methods across budgets (Figures 6 and 7); activations and architectures: the ablations
(D.2); cifar: cats against horses (D.3). An experiment whose data is not named is left out. Finished runs are
kept in OUT/runs.jsonl and are not repeated, and an unfinished one resumes from its checkpoint.
"""

import argparse
import json
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import infobound as ib

CLASSES = (3, 7)
METHODS = {
    "hard": {"method": "hard"},
    "soft": {"method": "soft"},
    "clipped": {"method": "clipped"},
    "trades 1": {"method": "trades", "beta": 1},
    "trades 6": {"method": "trades", "beta": 6},
}
ACTIVATIONS = ("relu", "elu", "tanh", "leaky-relu", "selu")
RESNETS = ("resnet18", "resnet50", "resnet101")
EXPERIMENTS = ("methods", "activations", "architectures", "cifar")
SHORT_AUDIT = {"attacks": "pgd", "restarts": 1}


@dataclass(frozen=True)
class Scale:
    per_class: int
    budgets: dict
    architectures: tuple
    training: dict
    audit: dict


SCALES = {
    "quick": Scale(
        200,
        {"mnist": (3, 3.5, 4), "fashion-mnist": (3, 4, 5)},
        ("linear", "max-affine", "mlp", "cnn"),
        {"architecture": "mlp"},
        SHORT_AUDIT,
    ),
    "medium": Scale(
        1000,
        {"mnist": (3, 4), "fashion-mnist": (4, 5)},
        RESNETS,
        {"architecture": "resnet18", "epochs": 60},
        SHORT_AUDIT | {"steps": 64, "batch_size": 1000},
    ),
    "paper": Scale(
        5000,
        {"mnist": (2, 2.5, 3, 3.5, 4, 4.5, 5), "fashion-mnist": (2, 3, 4, 4.5, 5, 5.5, 6)},
        RESNETS,
        {"preset": "paper"},
        {},
    ),
}


def planned_runs(scale):
    """(experiment, run) pairs. Experiments share a run when its settings are the same."""

    def run(data, epsilon, method="hard", activation="relu", architecture=None):
        architecture = architecture or scale.training.get("architecture", "resnet18")
        names = ("data", "epsilon", "method", "activation", "architecture")
        return dict(zip(names, (data, epsilon, method, activation, architecture), strict=True))

    for data, budgets in scale.budgets.items():
        yield from (("methods", run(data, epsilon, method)) for epsilon in budgets for method in METHODS)
    yield from (("activations", run("mnist", 3, activation=name)) for name in ACTIVATIONS)
    yield from (("architectures", run("fashion-mnist", 5, architecture=name)) for name in scale.architectures)
    for epsilon in (1, 2):
        yield from (("cifar", run("cifar10", epsilon, method)) for method in ("hard", "trades 6"))


def load(path, per_class):
    """The data and the points a class to train on. Without a test file, a fifth of each class is held out."""
    data = ib.load(path)
    rows = [np.flatnonzero(data.y == label) for label in CLASSES]
    per_class = min(per_class, min(map(len, rows)) * (4 if data.test is None else 5) // 5)
    if data.test is None:
        data = data.replace(test=data.take(np.concatenate([found[per_class:] for found in rows])))
    return data, per_class


def perform(name, run, scale, path, options):
    data, per_class = load(path, scale.per_class)
    chosen = {"classes": CLASSES, "per_class": per_class, "seed": options.seed}
    threat, output = ib.Threat("l2", run["epsilon"]), options.out / f"{name}.pt"
    settings = (
        scale.training | METHODS[run["method"]] | {key: run[key] for key in ("activation", "architecture")}
    )
    with ib.computing(options.threads, device=options.device):
        started = time.perf_counter()
        training = ib.train(data, threat, output=output, checkpoint_every=120, **chosen, **settings)
        trained = time.perf_counter()
        audit = ib.audit(training, data, threat, **chosen, **scale.audit)
    if not options.keep_models:
        output.unlink()
    seconds = {"train": trained - started, "audit": time.perf_counter() - trained}
    scores = {record["split"]: record for record in audit.to_dict()["results"]}
    return {
        "name": name,
        **run,
        **scores,
        "objective": training.objective[-1],
        "gain": training.gain,
        "seconds": seconds,
    }


def perform_all(runs, scale, paths, options):
    """The record of every run by its name, from the log or from running it now."""
    log = options.out / "runs.jsonl"
    lines = log.read_text().splitlines() if log.exists() else []
    done = {record["name"]: record for record in map(json.loads, lines)}
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        pending = [
            pool.submit(perform, name, run, scale, paths[run["data"]], options)
            for name, run in runs.items()
            if name not in done
        ]
        try:
            for future in as_completed(pending):
                record = future.result()
                done[record["name"]] = record
                with log.open("a") as file:
                    print(json.dumps(record), file=file)
                loss, floor = record["train"]["robust_cross_entropy"], record["train"]["floor"]
                print(f"{record['name']}: {loss:.3f} nat against a floor of {floor:.3f}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return done


def print_table(experiment, records):
    varying = {"activations": "activation", "architectures": "architecture"}.get(experiment, "method")
    measures = {"Loss": ("robust_cross_entropy", "floor"), "Error": ("robust_error_rate", "floor_error_rate")}
    columns = [(title, split) for title in measures for split in ("train", "test")]
    headings = ["Data", "Budget", varying.title(), *(f"{title}, {split} (floor)" for title, split in columns)]
    print(f"\n## {experiment.title()}\n\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for record in records:
        pairs = ([record[split][key] for key in measures[title]] for title, split in columns)
        cells = " | ".join(f"{measured:.3f} ({floor:.3f})" for measured, floor in pairs)
        print(f"| {record['data']} | {record['epsilon']} | {record[varying]} | {cells} |")


def draw(records, measured, floor, label, path):
    """One panel for each data set and split. Every model was trained at the budget at which it is shown."""
    names = list(dict.fromkeys(record["data"] for record in records))
    figure = Figure(figsize=(8, 2.9 * len(names) + 0.4), layout="constrained")
    for data, row in zip(names, figure.subplots(len(names), 2, squeeze=False), strict=True):
        for split, axes in zip(("train", "test"), row, strict=True):
            for method in METHODS:
                curve = [record for record in records if (record["data"], record["method"]) == (data, method)]
                budgets = [record["epsilon"] for record in curve]
                axes.plot(budgets, [record[split][measured] for record in curve], "o-", label=method)
            axes.plot(budgets, [record[split][floor] for record in curve], "ks--", label="floor")
            axes.set(title=f"{data} 3 vs 7, {split}", xlabel="l2 budget", xticks=budgets)
            axes.axhline(
                math.log(2) if floor == "floor" else 0.5, color="grey", linestyle=":", label="constant"
            )
            axes.set_ylim(0)
        row[0].set(ylabel=label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for data in ("mnist", "fashion-mnist", "cifar10"):
        parser.add_argument(f"--{data}", dest=data, metavar="PATH")
    parser.add_argument(
        "--scale", choices=SCALES, default="quick", help="quick suits a CPU; the others a GPU"
    )
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    parser.add_argument("--out", type=Path, default=Path("robust-training"))
    parser.add_argument("--workers", type=int, default=1, help="runs at once")
    parser.add_argument("--threads", type=int, help="threads of each run")
    parser.add_argument("--device")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep-models", action="store_true")
    options = parser.parse_args()

    scale, paths = SCALES[options.scale], vars(options)
    plan = [
        (experiment, "_".join(map(str, (options.scale, options.seed, *run.values()))).replace(" ", ""), run)
        for experiment, run in planned_runs(scale)
        if experiment in options.experiments and paths[run["data"]]
    ]
    if not plan:
        parser.error("Name the data of at least one experiment. `infobound fetch` downloads it.")
    options.out.mkdir(parents=True, exist_ok=True)
    done = perform_all({name: run for _, name, run in plan}, scale, paths, options)
    for experiment in dict.fromkeys(entry[0] for entry in plan):
        records = [done[name] for member, name, _ in plan if member == experiment]
        print_table(experiment, records)
        if experiment == "methods":
            draw(records, "robust_cross_entropy", "floor", "Robust loss (nat)", options.out / "loss.png")
            draw(records, "robust_error_rate", "floor_error_rate", "Robust error", options.out / "error.png")


if __name__ == "__main__":
    main()
