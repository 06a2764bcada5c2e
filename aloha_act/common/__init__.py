"""Errors, time, images, YAML, filesystem and process utilities. Nothing here knows a robot."""
