"""The attacks of an audit. Each offers its points to a `WorstCase`, which checks and scores them."""
