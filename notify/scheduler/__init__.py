"""The scheduler runs tasks by the clock."""
