"""The results behind a page, a figure or a sheet."""

from collections.abc import Iterable

from infobound.errors import DataError
from infobound.results import Result


def as_list(results: Result | Iterable[Result]) -> list[Result]:
    listed = list(results) if isinstance(results, Iterable) else [results]
    if not listed:
        raise DataError("There are no results to show. Give at least one.")
    for result in listed:
        if not isinstance(result, Result):
            raise DataError(f"A {type(result).__name__} is not a result. Read a saved one with load_result.")
    return listed


def input_files(results: list[Result]) -> list[str]:
    return [file for result in results for file in result.input_files()]
