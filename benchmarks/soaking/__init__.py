"""The components of soak.py."""
