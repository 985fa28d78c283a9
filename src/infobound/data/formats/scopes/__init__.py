"""Oscilloscopes' own files. Values are in volts, since the gain may change from one file to the next."""
