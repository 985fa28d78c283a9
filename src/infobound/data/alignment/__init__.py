"""Undoing the shift of each trace, as it is read."""
