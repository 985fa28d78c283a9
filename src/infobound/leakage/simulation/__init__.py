"""Traces whose mutual information is known."""
