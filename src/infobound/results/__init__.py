"""Estimates, limits, and what every result has in common."""

from infobound.results.numbers import LN2, Estimate, Guarantee, Limit
from infobound.results.result import Result

__all__ = ["LN2", "Estimate", "Guarantee", "Limit", "Result"]
