"""Drivers for arms, cameras and the pedal. They convert to and from the package's units."""
