"""The attack that needs no profiling: correlation power analysis."""
