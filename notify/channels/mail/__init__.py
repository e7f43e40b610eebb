"""This package renders and sends mail."""
