"""Comparing a tile of pairs with the conflict rule."""
