"""The robot as data: its description, rig file, state, faults, kinematics and grippers."""
