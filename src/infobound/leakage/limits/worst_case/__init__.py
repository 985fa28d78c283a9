"""The worst device that the profiling traces allow, and the optimal attack on it."""
