"""The checks of `doctor`, and its udev rules."""
