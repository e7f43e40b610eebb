"""`notify preview`."""
