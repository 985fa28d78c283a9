"""The files of capture tools."""
