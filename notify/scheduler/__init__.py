"""Runs tasks by the clock."""
