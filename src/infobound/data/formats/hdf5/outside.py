"""What an HDF5 file needs from outside itself. Each check gives the reason why an array cannot be read."""

import contextlib
import os
from pathlib import Path

import h5py

from infobound.errors import MissingExtraError, import_extra


def broken_link(group: h5py.Group, key: str) -> str | None:
    link = group.get(key, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        return f"is a link to '{link.path}' in {link.filename}, which is missing"
    return f"is a link to '{link.path}', which is missing" if isinstance(link, h5py.SoftLink) else None


def missing_filter(dataset: h5py.Dataset) -> str | None:
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if h5py.h5z.filter_avail(code):
            continue
        remedy = "which the 'formats' extra brings (hdf5plugin)"
        with contextlib.suppress(MissingExtraError):
            import_extra("hdf5plugin", "formats")  # Importing it registers its filters.
            remedy = "whose plug-in must be in HDF5_PLUGIN_PATH"
        if not h5py.h5z.filter_avail(code):
            title = name.decode(errors="replace").partition(";")[0][:40] or "unnamed"
            return f"is compressed with the HDF5 filter {code} ({title}), {remedy}"
    return None


def _located(dataset: h5py.Dataset, name: str) -> Path:
    """A virtual array's source, looked for where HDF5 looks."""
    home = Path(dataset.file.filename)
    if name == ".":
        return home
    written = Path(name.replace("%%", "%"))
    bare = written.name if written.is_absolute() else written
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(home.parent)).split(os.pathsep)
    places = [*(Path(prefix, bare) for prefix in prefixes if prefix), home.parent / bare, Path(bare)]
    return next((place for place in [written] * written.is_absolute() + places if place.is_file()), written)


def _virtual_sources(dataset: h5py.Dataset) -> list[tuple[Path, str]]:
    """Those named by a pattern only make the array as long as they are, so none can be missing."""
    properties = dataset.id.get_create_plist()
    count = properties.get_virtual_count() if dataset.is_virtual else 0
    listed = ((properties.get_virtual_filename(n), properties.get_virtual_dsetname(n)) for n in range(count))
    return [
        (_located(dataset, file), name) for file, name in dict.fromkeys(listed) if "%b" not in file + name
    ]


def sources(dataset: h5py.Dataset) -> list[Path]:
    return [file for file, _ in _virtual_sources(dataset)] + [
        Path(file) for file, *_ in dataset.external or ()
    ]


def missing_source(dataset: h5py.Dataset) -> str | None:
    """HDF5 would give the rows of a missing source as zeros."""
    if lost := [file for file in sources(dataset) if not file.is_file()]:
        return f"takes values from {lost[0]}, which is missing"
    for file, name in _virtual_sources(dataset):
        try:
            with h5py.File(file, "r") as source:
                if not isinstance(source.get(name), h5py.Dataset):
                    return f"takes values from '{name}' in {file}, which is missing"
        except OSError as error:
            return f"takes values from {file}, which cannot be opened ({error})"
    return None
