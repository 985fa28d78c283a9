"""The theorems as a calculator."""
