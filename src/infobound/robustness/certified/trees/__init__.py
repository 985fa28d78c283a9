"""Ensembles of decision trees, whose worst case is an integer program."""
