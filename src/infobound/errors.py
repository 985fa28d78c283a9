"""The errors that users see. Each message names the cause and the fix."""

import importlib
from types import ModuleType


class InfoboundError(Exception):
    """The base of every error that the command line shows as one message."""


class DataError(InfoboundError, ValueError):
    """The data, or a setting applied to it, cannot be used."""


class MissingExtraError(InfoboundError, ImportError):
    """A feature needs an optional dependency."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f'Install it with: pip install ".[{extra}]" (run in the infobound source folder).'
        ) from error
