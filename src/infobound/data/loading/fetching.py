"""The standard image sets, downloaded once and verified by their SHA-256."""

import hashlib
import os
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import platformdirs
import requests

from infobound.data.formats.images import CIFAR_NAME
from infobound.errors import DataError
from infobound.runtime.output import PathLike, atomic_output
from infobound.runtime.progress import track

TIMEOUT_SECONDS = 30
PIECE_BYTES = 1 << 16


@dataclass(frozen=True)
class Source:
    address: str
    checksums: Mapping[str, str]


SOURCES = {
    # The authors' own site is often down, so this is the copy that CVDF hosts with their permission.
    "mnist": Source(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        {
            "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        },
    ),
    "fashion-mnist": Source(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
}


def fetch(name: str, folder: PathLike | None = None, *, mirror: str | None = None) -> Path:
    """Download "mnist", "fashion-mnist" or "cifar10".

    name: which of the three.
    folder: where the files go; by default a folder of that name in the user's cache, or in INFOBOUND_CACHE.
    mirror: the address of another folder with the same files. The checksums still apply.
    Files that are there already are verified, and never replaced.

    Returns the folder, which `load` reads.

    >>> ib.load(ib.fetch("mnist")).x.shape
    (60000, 784)
    """
    known = {known.replace("-", ""): known for known in SOURCES}.get(
        name.lower().replace("-", "").replace("_", "")
    )
    if known is None:
        raise DataError(f"There is no data set '{name}'. Choose from: {', '.join(SOURCES)}.")
    cache = Path(os.environ.get("INFOBOUND_CACHE") or platformdirs.user_cache_dir("infobound"))
    place, source = cache / known if folder is None else Path(folder).expanduser(), SOURCES[known]
    try:
        place.mkdir(parents=True, exist_ok=True)
        missing = [file for file in source.checksums if not (place / file).exists()]
        for file in set(source.checksums) - set(missing):
            if _sha256(place / file) != source.checksums[file]:
                raise DataError(
                    f"{place / file} exists, but is not the file of {known}. "
                    "Remove it, or use another folder."
                )
        for file in missing:
            _download(
                f"{(mirror or source.address).rstrip('/')}/{file}", place / file, source.checksums[file]
            )
        for file in source.checksums:
            if file.endswith(".tar.gz"):
                _unpack_batches(place / file)
    except OSError as error:
        raise DataError(f"Cannot store {known} in {place}: {error.strerror or error}.") from error
    return place


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download(address: str, path: Path, checksum: str) -> None:
    with atomic_output(path) as draft:
        try:
            with (
                requests.get(address, stream=True, timeout=TIMEOUT_SECONDS) as response,
                draft.open("wb") as file,
            ):
                response.raise_for_status()
                pieces = -(-int(response.headers.get("content-length", 0)) // PIECE_BYTES)
                file.writelines(
                    track(response.iter_content(PIECE_BYTES), f"Downloading {path.name}", pieces or None)
                )
        except requests.RequestException as error:
            cause = (
                f"status {error.response.status_code}" if error.response is not None else type(error).__name__
            )
            raise DataError(
                f"Cannot download {address} ({cause}). Check the network, name a --mirror, "
                f"or put the file into {path.parent} yourself."
            ) from error
        if _sha256(draft) != checksum:
            raise DataError(
                f"{address} fails its checksum, and was discarded. Try again, or name a --mirror."
            )


def _unpack_batches(archive: Path) -> None:
    """Only the batches are taken, each by its bare name, so nothing is written outside the folder."""
    with tarfile.open(archive, "r|gz") as members:
        for member in members:
            path = archive.with_name(PurePosixPath(member.name).name or "_")
            if (
                member.isfile()
                and CIFAR_NAME.fullmatch(path.name)
                and (stream := members.extractfile(member))
            ):
                batch = stream.read()
                if not path.exists():
                    with atomic_output(path) as draft:
                        draft.write_bytes(batch)
                elif path.read_bytes() != batch:
                    raise DataError(
                        f"{path} exists, but is not the file of cifar10. Remove it, or use another folder."
                    )
