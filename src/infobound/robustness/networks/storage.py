"""Networks and checkpoints on disk: versioned dictionaries of tensors and JSON, read with `weights_only`."""

import hashlib
import json
import pickle
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from infobound.errors import DataError
from infobound.results.result import plain
from infobound.robustness.networks.architectures import Network
from infobound.runtime.output import PathLike, atomic_output

FORMAT = 1
ABOUT = ("architecture", "activation", "input_shape", "classes", "trained_with", "pieces", "directional")


def digest(arrays: Iterable[np.ndarray]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:16]


def write_record(
    path: PathLike, kind: str, about: Any, inputs: Iterable[PathLike] = (), **state: Any
) -> None:
    with atomic_output(path, inputs) as draft, draft.open("wb") as file:
        torch.save({"format": FORMAT, "kind": kind, "about": json.dumps(plain(about)), **state}, file)


def read_record(path: PathLike, kind: str) -> dict[str, Any]:
    if not Path(path).is_file():
        raise DataError(f"There is no file {path}.")
    foreign = DataError(
        f"{path} is not an infobound {kind}, or it is damaged. A pickled module or a bare state dict is not "
        "loaded. Audit a state dict as package.module:factory --weights FILE, or export the module with "
        "torch.export.save, or pass it to ib.audit in Python."
    )
    try:
        if not zipfile.is_zipfile(path):
            raise foreign
        with Path(path).open("rb") as file:
            record = torch.load(file, map_location="cpu", weights_only=True)
        if not isinstance(record, dict) or record.get("kind") != kind:
            raise foreign
        if record["format"] != FORMAT:
            raise DataError(f"{path} has format {record['format']}, not {FORMAT}. Upgrade infobound.")
        return record | {"about": json.loads(record["about"])}
    except (OSError, RuntimeError, EOFError, KeyError, json.JSONDecodeError, pickle.UnpicklingError) as error:
        raise foreign from error


def save_network(network: Network, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Write a network atomically. `inputs` are files that it must not replace."""
    weights = {name: values.cpu() for name, values in network.state_dict().items()}
    write_record(path, "network", {name: getattr(network, name) for name in ABOUT}, inputs, weights=weights)


def load_network(path: PathLike, module: nn.Module | None = None) -> Network:
    """Read what `train` wrote, on the CPU and in eval mode.

    The file holds no code, so weights that were trained in your own module are loaded into `module`.

    path: the `output` of `train`.

    Returns a torch module.

    >>> import torch
    >>> data = ib.Dataset([[0.0], [5.0], [1.0], [6.0]], [0, 1, 0, 1])
    >>> _ = ib.train(data, ib.Threat("l2", 1), "linear", output="network.pt")
    >>> ib.load_network("network.pt")(torch.tensor([[0.5], [5.5]])).argmax(dim=1).tolist()
    [0, 1]
    """
    record = read_record(path, "network")
    about = record["about"]
    try:
        body = about["architecture"] or module
        if body is None:
            raise DataError(
                f"{path} holds the weights of a module that is not built in. "
                "Load it in Python with ib.load_network(path, module)."
            )
        with torch.device("meta"):  # Sizes in a damaged file allocate nothing, and no random number is drawn.
            network = Network(
                body, about["input_shape"], about["classes"], about["activation"], about.get("pieces")
            )
        network.load_weights(record["weights"], assign=True)
        network.trained_with, network.directional = about["trained_with"], about.get("directional", False)
    except (KeyError, TypeError, RuntimeError) as error:
        raise DataError(f"The weights in {path} do not fit the network: {error}") from error
    return network.eval()
