"""One module for each process of the graph. Nodes translate messages and hold no logic."""
