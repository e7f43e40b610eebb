"""Helpers that know nothing of notifications or jobs."""
