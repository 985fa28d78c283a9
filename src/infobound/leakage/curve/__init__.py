"""How many profiling traces are enough."""
