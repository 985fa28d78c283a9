"""Data that is already in Python, as the `Contents` that a file of it would have."""
