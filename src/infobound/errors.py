"""The errors that users see. Each message names the cause and the fix."""

import errno
import importlib
import os
from types import ModuleType

from infobound.interrupts import deferred


class InfoboundError(Exception):
    """The base of every error that the command line shows as one message."""


class DataError(InfoboundError, ValueError):
    """The data, or a setting applied to it, cannot be used."""


class MissingExtraError(InfoboundError, ImportError):
    """A feature needs an optional dependency."""


def cause_and_remedy(error: Exception) -> str:
    """Why a file could not be read. The file is blamed only where the system and our libraries are not at fault."""
    cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    # A damaged header can give an offset that is an invalid argument.
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.EOVERFLOW):
        return f"{os.strerror(error.errno or 0)}."
    if isinstance(error, MemoryError):
        return "it needs more memory than there is. Save it as .npy or HDF5, which are read in parts."
    if isinstance(error, NotImplementedError) or "encrypted" in cause:
        return f"{cause}. Unpack it, or save it again without that feature."
    return f"{cause}. The file may be damaged or cut short; copy or export it again."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        with deferred():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f'Install it with: pip install ".[{extra}]" (run in the infobound source folder).'
        ) from error
