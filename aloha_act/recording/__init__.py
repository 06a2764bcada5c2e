"""Records episodes from the rig's streams, as keys, gestures and the pedal direct."""
