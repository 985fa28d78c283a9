"""Gaussian templates, and their leave-one-out scores."""
