"""The node base class, message conversion and transport."""
