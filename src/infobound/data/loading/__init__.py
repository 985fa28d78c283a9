"""From files to a `Dataset`: which arrays are the values, the labels and the metadata."""
