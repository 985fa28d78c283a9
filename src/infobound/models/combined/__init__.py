"""Profiling several intermediates, and combining their evidence on the graph that their expressions form."""
