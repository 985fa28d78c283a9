"""The empirical distribution on a grid."""
