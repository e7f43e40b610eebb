"""Events, and the bus that takes them to their listeners."""
