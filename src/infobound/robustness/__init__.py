"""The lowest loss of any classifier under attack (Bhagoji et al.)."""
