"""The policy types, their models and checkpoints, and importers of foreign checkpoints."""
