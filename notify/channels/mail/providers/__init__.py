"""This package sends mail through providers' HTTP APIs."""
