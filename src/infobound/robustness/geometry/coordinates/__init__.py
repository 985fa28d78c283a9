"""Coordinates in which a threat's balls are those of a plain norm."""
