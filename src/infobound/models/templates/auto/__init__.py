"""Pooled templates that tune themselves: their samples, mean basis, shrinkage, rank and calibration."""
