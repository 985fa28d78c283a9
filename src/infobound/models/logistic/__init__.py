"""Logistic regression, and the certificate of its optimality."""
