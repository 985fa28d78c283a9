"""The exact two-class solver, by maximum flow."""
