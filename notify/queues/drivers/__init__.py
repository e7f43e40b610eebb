"""The brokers that come with the library."""
