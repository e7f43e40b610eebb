"""This package holds events, and the bus that takes them to their listeners."""
