"""Episodes in the layouts that other software trains on."""
