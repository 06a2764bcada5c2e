"""Converts checkpoints of the original ACT and of LeRobot, running no code from them."""
