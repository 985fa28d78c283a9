"""The least robust loss on two Gaussian classes."""
