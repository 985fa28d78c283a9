"""Whether three or more balls share a point."""
