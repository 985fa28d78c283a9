"""Classifiers whose loss under attack has a proof. Ceilings and audits know only `base` and `registry`."""
