"""Proofs for torch networks that are piecewise linear, and training for such a proof. It needs torch."""
