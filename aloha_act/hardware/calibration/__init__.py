"""The measurements of `calibrate`, and how they are stored in the rig file."""
