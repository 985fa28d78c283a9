"""Floors from conflicts among three or more classes at once."""

from infobound.robustness.hyperedges.rounds import tighten

__all__ = ["tighten"]
