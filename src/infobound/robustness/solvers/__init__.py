"""The optimal probabilities of a conflict graph, with their dual weights."""
