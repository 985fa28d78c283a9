"""The least loss that any classifier can have on a sample under attack."""
