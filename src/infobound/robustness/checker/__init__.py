"""The checker of certificates. It shares no code with the solvers: it is handed arrays, and trusts none."""
