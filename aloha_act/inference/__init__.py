"""Runs a policy: loading, scheduling of chunks, engines and remote servers."""
