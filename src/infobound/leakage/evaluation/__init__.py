"""A whole evaluation: every leakage job that the data allows, and one page that sums them up."""
