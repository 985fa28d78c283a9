"""The one pass that sums the rows of each class."""
