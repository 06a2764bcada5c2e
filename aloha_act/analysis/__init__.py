"""What a bag shows: its re-run, its report, and the episodes in it."""
