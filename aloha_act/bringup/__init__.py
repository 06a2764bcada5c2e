"""The launch plan, its preflight checks, and the two launchers."""
