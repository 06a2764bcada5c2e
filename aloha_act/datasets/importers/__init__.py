"""Converts the datasets of other software to episode files."""
