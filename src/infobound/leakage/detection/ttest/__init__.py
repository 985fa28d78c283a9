"""Whether two groups of traces differ, at any order."""
