"""This package holds the drivers for the brokers that come with the library."""
