"""The passes over the rows that every job shares: class sums, and scores."""
