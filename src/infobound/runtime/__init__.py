"""Compilation, parallel work, progress and safe output."""
