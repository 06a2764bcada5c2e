"""When to request a chunk, and which of its actions to send on each tick."""
