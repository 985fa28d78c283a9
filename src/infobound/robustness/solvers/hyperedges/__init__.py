"""Floors from conflicts among three or more classes at once."""
