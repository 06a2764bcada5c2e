"""From episodes to a checkpoint."""
