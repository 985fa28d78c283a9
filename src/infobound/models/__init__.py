"""Models of the label given a trace."""
