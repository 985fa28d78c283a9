"""Finding and storing the pairs of points that an attacker can make equal."""
