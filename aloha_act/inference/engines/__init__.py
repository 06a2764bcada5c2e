"""Engines that run a model on one observation: torch, CUDA graphs and OpenVINO."""
