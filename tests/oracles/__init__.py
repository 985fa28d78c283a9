"""Slow, obvious versions of what the package computes. They import nothing from it."""
