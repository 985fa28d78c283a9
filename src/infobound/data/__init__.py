"""Datasets, targets, priors and file formats."""
