"""The supervisor and its parts: safety limits, fault detection, ramps and takeover."""
