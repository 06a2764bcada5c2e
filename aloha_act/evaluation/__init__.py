"""Collection and evaluation in lockstep with the simulator, and the record of trials."""
