"""This package sends mail through an SMTP server."""
